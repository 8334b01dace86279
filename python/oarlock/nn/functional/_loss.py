"""Losses. `reduction` is "mean", "sum" or "none".

But for class labels, input and label must have one shape: [N, 1] against [N] is an error.
"""

from oarlock import _core
from oarlock._arguments import only
from oarlock._variable import Operand, Variable


def cross_entropy(
    input: Operand,
    label: Operand,
    weight: Operand | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Variable:
    """Softmax and cross-entropy, from logits.

    Integer labels have the shape of `input` with the class axis dropped or of size 1. Soft labels
    are probabilities in the shape of `input`. The mean is over the weights of the labels that
    count, and is 0 if there are none.
    """
    label = _core.to_variable(label)
    if (label.dtype.kind == "f") != bool(soft_label) and (soft_label or not label_smoothing):
        needed = "float" if soft_label else "integer"
        raise _core.Error(
            f"cross_entropy: soft_label={soft_label} needs {needed} labels, not {label}"
        )
    options = {
        "ignore_index": ignore_index,
        "reduction": reduction,
        "axis": axis,
        "label_smoothing": label_smoothing,
    }
    only("use_softmax", use_softmax, True, "pass the logits, or use nll_loss on a logarithm")
    return _core.label(_core.cross_entropy(input, label, weight, options), name)


def linear_cross_entropy(
    input: Operand,
    weight: Operand,
    label: Operand,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """The cross-entropy of input @ weight.T, with the logits of only a few rows held at a time.

    `weight` is [classes, depth]. `label` has the shape of `input` without its last axis, and is
    -100 where there is none.
    """
    return _core.label(_core.linear_cross_entropy(input, weight, label, reduction), name)


def softmax_with_cross_entropy(
    logits: Operand,
    label: Operand,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Variable | tuple[Variable, Variable]:
    """`cross_entropy` for each sample, with a class axis of size 1. It is always stable."""
    logits = _core.to_variable(logits)
    loss = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    if loss.ndim < logits.ndim:
        loss = loss.unsqueeze(axis)
    return (loss, _core.softmax(logits, axis)) if return_softmax else loss


def nll_loss(
    input: Operand,
    label: Operand,
    weight: Operand | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    """`input` holds log-probabilities, [N, C, ...], and `label` is [N, ...]."""
    return _core.label(_core.nll_loss(input, label, weight, ignore_index, reduction), name)


def mse_loss(
    input: Operand, label: Operand, reduction: str = "mean", name: str | None = None
) -> Variable:
    """The squared error."""
    return _core.label(_core.mse_loss(input, label, reduction), name)


def square_error_cost(input: Operand, label: Operand) -> Variable:
    """The squared error of each element."""
    return mse_loss(input, label, "none")


def l1_loss(
    input: Operand, label: Operand, reduction: str = "mean", name: str | None = None
) -> Variable:
    """The absolute error."""
    return _core.label(_core.l1_loss(input, label, reduction), name)


def smooth_l1_loss(
    input: Operand,
    label: Operand,
    reduction: str = "mean",
    delta: float = 1.0,
    name: str | None = None,
) -> Variable:
    """Huber's loss: d² / 2 up to |d| = delta, and delta * (|d| - delta / 2) beyond."""
    return _core.label(_core.smooth_l1_loss(input, label, reduction, delta), name)


def binary_cross_entropy_with_logits(
    logit: Operand,
    label: Operand,
    weight: Operand | None = None,
    reduction: str = "mean",
    pos_weight: Operand | None = None,
    name: str | None = None,
) -> Variable:
    """`weight` scales each element's loss, and `pos_weight` its positive term. Both broadcast."""
    loss = _core.binary_cross_entropy_with_logits(logit, label, weight, reduction, pos_weight)
    return _core.label(loss, name)
