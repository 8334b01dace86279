"""Activations."""

from oarlock import _core
from oarlock._arguments import channels_first
from oarlock._types import DType
from oarlock._variable import Operand, Variable


def relu(x: Operand, name: str | None = None) -> Variable:
    """max(x, 0)."""
    return _core.label(_core.relu(x), name)


def relu6(x: Operand, name: str | None = None) -> Variable:
    """x limited to [0, 6]."""
    return _core.label(_core.relu6(x), name)


def gelu(x: Operand, approximate: bool = False, name: str | None = None) -> Variable:
    """x times the normal distribution function, or its tanh approximation."""
    return _core.label(_core.gelu(x, approximate), name)


def leaky_relu(x: Operand, negative_slope: float = 0.01, name: str | None = None) -> Variable:
    """x where it is positive, and negative_slope * x elsewhere."""
    return _core.label(_core.leaky_relu(x, negative_slope), name)


def elu(x: Operand, alpha: float = 1.0, name: str | None = None) -> Variable:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return _core.label(_core.elu(x, alpha), name)


def selu(
    x: Operand,
    scale: float = 1.0507009873554805,
    alpha: float = 1.6732632423543772,
    name: str | None = None,
) -> Variable:
    """scale * elu(x, alpha)."""
    return _core.label(_core.selu(x, scale, alpha), name)


def silu(x: Operand, name: str | None = None) -> Variable:
    """x * sigmoid(x)."""
    return _core.label(_core.silu(x), name)


def mish(x: Operand, name: str | None = None) -> Variable:
    """x * tanh(softplus(x))."""
    return _core.label(_core.mish(x), name)


def softplus(
    x: Operand, beta: float = 1, threshold: float = 20, name: str | None = None
) -> Variable:
    """log(1 + exp(beta * x)) / beta, or x where beta * x is above `threshold`."""
    return _core.label(_core.softplus(x, beta, threshold), name)


def softsign(x: Operand, name: str | None = None) -> Variable:
    """x / (1 + |x|)."""
    return _core.label(_core.softsign(x), name)


def hardtanh(x: Operand, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Variable:
    """x limited to [min, max]."""
    return _core.label(_core.hardtanh(x, min, max), name)


def hardswish(x: Operand, name: str | None = None) -> Variable:
    """x * relu6(x + 3) / 6."""
    return _core.label(_core.hardswish(x), name)


def log_sigmoid(x: Operand, name: str | None = None) -> Variable:
    """log(sigmoid(x)), without overflow."""
    return _core.label(_core.log_sigmoid(x), name)


def glu(x: Operand, axis: int = -1, name: str | None = None) -> Variable:
    """The first half of `axis`, times the sigmoid of the second."""
    return _core.label(_core.glu(x, axis), name)


def hardsigmoid(
    x: Operand, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Variable:
    """slope * x + offset, limited to [0, 1]."""
    return _core.label(_core.hardsigmoid(x, slope, offset), name)


def softmax(
    x: Operand, axis: int = -1, dtype: DType | None = None, name: str | None = None
) -> Variable:
    """exp(x) / sum(exp(x)) along `axis`."""
    return _core.label(_core.softmax(x if dtype is None else _core.cast(x, dtype), axis), name)


def log_softmax(
    x: Operand, axis: int = -1, dtype: DType | None = None, name: str | None = None
) -> Variable:
    """log(softmax(x)), without underflow."""
    return _core.label(_core.log_softmax(x if dtype is None else _core.cast(x, dtype), axis), name)


def prelu(
    x: Operand, weight: Operand, data_format: str = "NCHW", name: str | None = None
) -> Variable:
    """`leaky_relu` with one learned slope, or one for each channel."""
    channels_first(data_format)
    return _core.label(_core.prelu(x, weight), name)


swish = silu
