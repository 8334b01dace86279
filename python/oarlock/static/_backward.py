"""Gradients."""

from collections.abc import Sequence

from oarlock import _core
from oarlock._arguments import only
from oarlock._program import VariablesOrNames, program_guard, resolve_variables
from oarlock._variable import Parameter, Variable


def append_backward(
    loss: Variable,
    parameter_list: VariablesOrNames = None,
    no_grad_set: VariablesOrNames = None,
    callbacks: None = None,
    checkpoints: None = None,
) -> list[tuple[Parameter, Variable]]:
    """Adds the gradient of `loss`, which has one element, to its program.

    Returns:
        Each trainable parameter that the loss depends on, with its gradient, named `<name>@GRAD`.
    """
    only("callbacks", callbacks, None)
    only("checkpoints", checkpoints, None, "set BuildStrategy.recompute instead")
    with program_guard(_core.variable_program(loss)):
        parameters, no_grad = (
            resolve_variables(parameter_list, loss),
            resolve_variables(no_grad_set, loss),
        )
        return _core.append_backward(loss, parameters, no_grad)


def gradients(
    targets: Variable | Sequence[Variable],
    inputs: Variable | Sequence[Variable],
    target_gradients: Variable | Sequence[Variable | None] | None = None,
    no_grad_set: VariablesOrNames = None,
) -> list[Variable | None]:
    """The gradient of the sum of `targets` by each of `inputs`; None where none reaches it.

    `target_gradients` weight the targets. The results can be differentiated again.
    """
    first = targets if isinstance(targets, Variable) else targets[0]
    with program_guard(_core.variable_program(first)):
        return _core.gradients(
            targets, inputs, target_gradients, resolve_variables(no_grad_set, first)
        )
