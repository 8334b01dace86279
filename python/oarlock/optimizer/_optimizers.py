"""The optimizers.

`parameters` is a list of parameters, or of groups: dicts with `params`, and perhaps `weight_decay`
and a `learning_rate` that multiplies the optimizer's. By default it is all that the loss depends
on. The weights are float32 or wider, so `multi_precision` always holds.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from oarlock import _core
from oarlock._arguments import only, raise_missing_attribute
from oarlock._program import Operator, Program, VariablesOrNames, program_guard, resolve_variables
from oarlock._types import Array, ArrayLike
from oarlock._variable import Parameter, Variable
from oarlock.nn._clip import is_built_in
from oarlock.optimizer.lr import LRScheduler
from oarlock.regularizer import WeightDecayRegularizer

Rate: TypeAlias = float | LRScheduler
Parameters: TypeAlias = Iterable[Parameter] | Iterable[dict[str, Any]] | None
Decay: TypeAlias = float | WeightDecayRegularizer | None
Clip: TypeAlias = Callable[[list[Variable]], list[Variable]] | None
Gradients: TypeAlias = list[tuple[Parameter, Variable]]

_GROUP_KEYS = ("params", "learning_rate", "weight_decay")
_FUSE_INSTEAD = "set BuildStrategy.fuse_all_optimizer_ops instead"


def _groups(parameters: Parameters) -> list[dict[str, Any]] | None:
    if parameters is None:
        return None
    if isinstance(parameters, Variable | dict):
        raise TypeError("parameters must be a list of parameters or of groups")
    items: list[Any] = list(parameters)
    if not items or not all(isinstance(item, dict) for item in items):
        return [{"params": items}]
    for group in items:
        if "params" not in group or group.keys() - _GROUP_KEYS:
            raise _core.Error(
                f"a parameter group needs 'params' and can have {_GROUP_KEYS}, not {list(group)}"
            )
    return items


class Optimizer:
    """Adds parameter updates to programs. A parameter's moments are shared by all of them."""

    def __init__(
        self,
        make: Callable[[Rate, dict[str, Any]], _core.Handle],
        learning_rate: Rate,
        parameters: Parameters,
        weight_decay: Decay,
        grad_clip: Clip,
        **options: Any,
    ) -> None:
        options |= {
            "groups": _groups(parameters),
            "weight_decay": weight_decay,
            "grad_clip": grad_clip,
            "ready_clip": grad_clip if is_built_in(grad_clip) else None,
        }
        self._handle = make(learning_rate, options)
        # The library refers to Python's functions only weakly, so they are kept alive here.
        self._learning_rate, self._options = learning_rate, options

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameters: VariablesOrNames = None,
        no_grad_set: VariablesOrNames = None,
    ) -> tuple[list[Operator], Gradients]:
        """Adds the gradients and the updates to the program of `loss`.

        Returns:
            The new update ops, and each parameter with its gradient as it is before clipping.
        """
        gradients = self.backward(loss, startup_program, parameters, no_grad_set)
        return self._apply(gradients, startup_program), gradients

    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameters: VariablesOrNames = None,
        no_grad_set: VariablesOrNames = None,
    ) -> Gradients:
        """The first half of `minimize`: `append_backward` for this optimizer's parameters."""
        with program_guard(_core.variable_program(loss), startup_program):
            chosen, no_grad = (
                resolve_variables(parameters, loss),
                resolve_variables(no_grad_set, loss),
            )
            return _core.optimizer_backward(self, loss, chosen, no_grad)

    def apply_gradients(self, params_grads: Sequence[tuple[Parameter, Variable]]) -> list[Operator]:
        """The second half of `minimize`: clipping, weight decay and the updates."""
        return self._apply(list(params_grads), None)

    def _apply(self, gradients: Gradients, startup: Program | None) -> list[Operator]:
        blocks = [gradient.block for _, gradient in gradients if gradient is not None][:1]
        earlier = sum(len(block.ops) for block in blocks)
        _core.optimizer_apply_gradients(self, gradients, startup)
        return blocks[0].ops[earlier:]

    def get_lr(self) -> float:
        """The current learning rate."""
        return _core.optimizer_get_lr(self)

    def set_lr(self, value: float) -> None:
        """Applies from the next run, with no recompile. An error if a schedule sets the rate."""
        _core.optimizer_set_lr(self, value)

    def state_of(self, parameter: Parameter) -> dict[str, Parameter]:
        """What it keeps for a parameter: `velocity`, or `moment1`, `moment2` and `step`."""
        return dict(_core.optimizer_state_of(self, parameter))

    def state_dict(self) -> dict[str, Array]:
        """Copies of that state as `<parameter>.<state>`, and `last_epoch` or `learning_rate`."""
        return _core.optimizer_state_dict(self)

    def set_state_dict(self, state_dict: Mapping[str, ArrayLike]) -> None:
        """Call it after `minimize` and the startup program. After an error nothing has changed."""
        _core.optimizer_set_state_dict(self, dict(state_dict))

    # A type checker that saw this method would accept every misspelt attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise_missing_attribute(self, name, ("step", "clear_grad", "zero_grad"))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(learning_rate={self.get_lr()})"


class SGD(Optimizer):
    """Plain gradient descent. A number as `weight_decay` means L2 decay."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
    ) -> None:
        super().__init__(_core.sgd, learning_rate, parameters, weight_decay, grad_clip)


class Momentum(Optimizer):
    """velocity = momentum * velocity + gradient, and the step follows the velocity."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
    ) -> None:
        only("rescale_grad", rescale_grad, 1.0, "scale the loss instead")
        only("use_multi_tensor", use_multi_tensor, False, _FUSE_INSTEAD)
        options = {"momentum": momentum, "use_nesterov": use_nesterov}
        super().__init__(
            _core.momentum, learning_rate, parameters, weight_decay, grad_clip, **options
        )


class Adam(Optimizer):
    """Adam, with `weight_decay` added to the gradient."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
    ) -> None:
        only("lazy_mode", lazy_mode, False)
        only("use_multi_tensor", use_multi_tensor, False, _FUSE_INSTEAD)
        options = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(_core.adam, learning_rate, parameters, weight_decay, grad_clip, **options)


class AdamW(Optimizer):
    """Adam, with `weight_decay` shrinking the weights directly.

    `apply_decay_param_fun` takes a parameter's name, and says whether it decays.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: float = 0.01,
        lr_ratio: None = None,
        apply_decay_param_fun: Callable[[str], object] | None = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
    ) -> None:
        only("lr_ratio", lr_ratio, None, "use parameter groups or ParamAttr(learning_rate=...)")
        only("lazy_mode", lazy_mode, False)
        options: dict[str, Any] = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        if apply_decay_param_fun is not None:
            options["apply_decay_param_fun"] = lambda name: bool(apply_decay_param_fun(name))
        super().__init__(_core.adamw, learning_rate, parameters, weight_decay, grad_clip, **options)
