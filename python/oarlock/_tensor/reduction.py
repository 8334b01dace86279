"""Reductions. `axis=None` means all axes, and gives a result of shape `()`."""

from oarlock import _core
from oarlock._types import Axes, DType
from oarlock._variable import Operand, Variable


def sum(
    x: Operand,
    axis: Axes = None,
    dtype: DType | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    """The sum. That of bool or of narrow integers is int64, unless `dtype` says otherwise."""
    return _core.label(
        _cast_if_given(_core.sum(_cast_if_given(x, dtype), axis, keepdim), dtype), name
    )


def mean(x: Operand, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Variable:
    """The mean."""
    return _core.label(_core.mean(x, axis, keepdim), name)


def max(x: Operand, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Variable:
    """The largest element. Tied elements share the gradient."""
    return _core.label(_core.amax(x, axis, keepdim), name)


def min(x: Operand, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Variable:
    """The smallest element. Tied elements share the gradient."""
    return _core.label(_core.amin(x, axis, keepdim), name)


def any(x: Operand, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Variable:
    """Whether any element is true."""
    return _core.label(_core.any(x, axis, keepdim), name)


def all(x: Operand, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Variable:
    """Whether every element is true."""
    return _core.label(_core.all(x, axis, keepdim), name)


def logsumexp(
    x: Operand, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    """log(sum(exp(x))), without overflow."""
    return _core.label(_core.logsumexp(x, axis, keepdim), name)


def var(
    x: Operand,
    axis: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    """The variance."""
    return _core.label(_core.variance(x, axis, unbiased, keepdim), name)


def std(
    x: Operand,
    axis: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    """The standard deviation. Where it is 0, so is its gradient."""
    variance = var(x, axis, unbiased, keepdim)
    # The outer `where` alone would multiply a zero gradient by an infinite slope.
    is_zero = _core.equal(variance, 0)
    root = _core.sqrt(_core.where(is_zero, 1, variance))
    return _core.label(_core.where(is_zero, 0, root), name)


def argmax(
    x: Operand,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: DType = "int64",
    name: str | None = None,
) -> Variable:
    """The first position of the largest element; with no axis, in the flattened variable."""
    return _core.label(_cast_if_given(_core.argmax(x, axis, keepdim), dtype), name)


def argmin(
    x: Operand,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: DType = "int64",
    name: str | None = None,
) -> Variable:
    """The first position of the smallest element; with no axis, in the flattened variable."""
    return _core.label(_cast_if_given(_core.argmin(x, axis, keepdim), dtype), name)


def cumsum(
    x: Operand, axis: int | None = None, dtype: DType | None = None, name: str | None = None
) -> Variable:
    """The running sum; with no axis, of the flattened variable."""
    if axis is None:
        x, axis = _core.reshape(x, [-1]), 0
    return _core.label(_cast_if_given(_core.cumsum(_cast_if_given(x, dtype), axis), dtype), name)


def topk(
    x: Operand,
    k: int,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """The `k` largest or smallest values along `axis` (the last), and their positions.

    They are always sorted, which `sorted=False` also allows.
    """
    values, indices = _core.topk(x, k, -1 if axis is None else axis, largest)
    return _core.label(values, name), indices


def _cast_if_given(x: Operand, dtype: DType | None) -> Variable:
    return _core.to_variable(x) if dtype is None else _core.cast(x, dtype)


amax = max
amin = min
