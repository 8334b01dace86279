"""Arithmetic. Operands broadcast as in NumPy, and are promoted to a common dtype."""

from collections.abc import Sequence

from oarlock import _core
from oarlock._arguments import only
from oarlock._types import DType
from oarlock._variable import Operand, Variable


def add(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x + y."""
    return _core.label(_core.add(x, y), name)


def subtract(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x - y."""
    return _core.label(_core.subtract(x, y), name)


def multiply(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x * y."""
    return _core.label(_core.multiply(x, y), name)


def divide(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x / y. Integers give float32."""
    return _core.label(_core.divide(x, y), name)


def floor_divide(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x // y, rounded down. An integer divided by zero gives zero."""
    return _core.label(_core.floor_divide(x, y), name)


def remainder(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x % y, with the sign of `y`."""
    return _core.label(_core.remainder(x, y), name)


def pow(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x to the power of y."""
    return _core.label(_core.pow(x, y), name)


def maximum(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """The larger of each pair of elements."""
    return _core.label(_core.maximum(x, y), name)


def minimum(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """The smaller of each pair of elements."""
    return _core.label(_core.minimum(x, y), name)


def neg(x: Operand, name: str | None = None) -> Variable:
    """-x."""
    return _core.label(_core.neg(x), name)


def abs(x: Operand, name: str | None = None) -> Variable:
    """The absolute value."""
    return _core.label(_core.abs(x), name)


def sign(x: Operand, name: str | None = None) -> Variable:
    """-1, 0 or 1."""
    return _core.label(_core.sign(x), name)


def square(x: Operand, name: str | None = None) -> Variable:
    """x * x."""
    return _core.label(_core.square(x), name)


def reciprocal(x: Operand, name: str | None = None) -> Variable:
    """1 / x."""
    return _core.label(_core.reciprocal(x), name)


def sqrt(x: Operand, name: str | None = None) -> Variable:
    """The square root."""
    return _core.label(_core.sqrt(x), name)


def rsqrt(x: Operand, name: str | None = None) -> Variable:
    """1 / sqrt(x)."""
    return _core.label(_core.rsqrt(x), name)


def exp(x: Operand, name: str | None = None) -> Variable:
    """e to the power of x."""
    return _core.label(_core.exp(x), name)


def log(x: Operand, name: str | None = None) -> Variable:
    """The natural logarithm."""
    return _core.label(_core.log(x), name)


def log1p(x: Operand, name: str | None = None) -> Variable:
    """log(1 + x), accurate near zero."""
    return _core.label(_core.log1p(x), name)


def tanh(x: Operand, name: str | None = None) -> Variable:
    """The hyperbolic tangent."""
    return _core.label(_core.tanh(x), name)


def sigmoid(x: Operand, name: str | None = None) -> Variable:
    """1 / (1 + exp(-x))."""
    return _core.label(_core.sigmoid(x), name)


def erf(x: Operand, name: str | None = None) -> Variable:
    """The error function."""
    return _core.label(_core.erf(x), name)


def sin(x: Operand, name: str | None = None) -> Variable:
    """The sine."""
    return _core.label(_core.sin(x), name)


def cos(x: Operand, name: str | None = None) -> Variable:
    """The cosine."""
    return _core.label(_core.cos(x), name)


def floor(x: Operand, name: str | None = None) -> Variable:
    """Rounds down."""
    return _core.label(_core.floor(x), name)


def ceil(x: Operand, name: str | None = None) -> Variable:
    """Rounds up."""
    return _core.label(_core.ceil(x), name)


def round(x: Operand, name: str | None = None) -> Variable:
    """Rounds to the nearest integer, and halves to the even one."""
    return _core.label(_core.round(x), name)


def add_n(inputs: Variable | Sequence[Variable], name: str | None = None) -> Variable:
    """The sum of several variables."""
    return _core.label(_core.add_n(inputs), name)


def matmul(
    x: Operand,
    y: Operand,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Variable:
    """NumPy's matmul: leading axes are batches, and broadcast."""
    return _core.label(_core.matmul(x, y, transpose_x, transpose_y), name)


def mm(input: Operand, mat2: Operand, name: str | None = None) -> Variable:
    """Another name for `matmul`."""
    return _core.label(matmul(input, mat2), name)


def bmm(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """Another name for `matmul`."""
    return _core.label(matmul(x, y), name)


def dot(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """The sum of products along the last axis."""
    return _core.label(_core.sum(_core.multiply(x, y), -1, False), name)


def clip(
    x: Operand, min: float | None = None, max: float | None = None, name: str | None = None
) -> Variable:
    """Limits x to [min, max]. The gradient passes strictly between the bounds."""
    return _core.label(_core.clip(x, min, max), name)


def scale(
    x: Operand,
    scale: Operand = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: None = None,
    name: str | None = None,
) -> Variable:
    """x * scale + bias, or (x + bias) * scale, in the dtype of `x`."""
    only("act", act, None, "apply the activation to the result")
    x = _core.to_variable(x)
    result = x * scale + bias if bias_after_scale else (x + bias) * scale
    return _core.label(cast(result, x.dtype), name)


def cast(x: Operand, dtype: DType) -> Variable:
    """Converts the dtype. A float becomes an integer by dropping its fraction."""
    return _core.cast(x, dtype)


mod = remainder
floor_mod = remainder
