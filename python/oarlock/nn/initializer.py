"""First values of parameters. A matrix is [fan_in, fan_out], and a filter [out, in, kernel...].

Any function of a shape and a dtype that returns a variable is an initializer too.
"""

from collections.abc import Sequence

from oarlock import _core
from oarlock._bridge import to_array
from oarlock._types import ArrayLike, DType
from oarlock._variable import Variable

__all__ = [
    "Assign",
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
]


class Initializer:
    """The base of the built-in initializers."""

    _handle: _core.Handle

    def __call__(self, shape: Sequence[int], dtype: DType) -> Variable:
        """Adds the ops that make such a value to the current program."""
        return _core.initialize(self, shape, dtype)


class Constant(Initializer):
    """`value` everywhere."""

    def __init__(self, value: float = 0.0) -> None:
        self._handle = _core.init_constant(value)


class Uniform(Initializer):
    """Uniform on [low, high)."""

    def __init__(self, low: float = -1.0, high: float = 1.0) -> None:
        self._handle = _core.init_uniform(low, high)


class Normal(Initializer):
    """A normal distribution."""

    def __init__(self, mean: float = 0.0, std: float = 1.0) -> None:
        self._handle = _core.init_normal(mean, std)


class TruncatedNormal(Initializer):
    """A normal distribution, cut off at two `std` from the mean."""

    def __init__(self, mean: float = 0.0, std: float = 1.0) -> None:
        self._handle = _core.init_truncated_normal(mean, std)


class Assign(Initializer):
    """A copy of `value`, which must have the parameter's shape."""

    def __init__(self, value: ArrayLike) -> None:
        self._handle = _core.init_assign(
            value.numpy() if isinstance(value, Variable) else to_array(value)
        )


class XavierUniform(Initializer):
    """Uniform with variance 2 / (fan_in + fan_out), which by default come from the shape."""

    def __init__(self, fan_in: float | None = None, fan_out: float | None = None) -> None:
        self._handle = _core.init_xavier(True, fan_in, fan_out)


class XavierNormal(Initializer):
    """Normal with variance 2 / (fan_in + fan_out), which by default come from the shape."""

    def __init__(self, fan_in: float | None = None, fan_out: float | None = None) -> None:
        self._handle = _core.init_xavier(False, fan_in, fan_out)


class KaimingUniform(Initializer):
    """Uniform with variance gain² / fan_in."""

    def __init__(
        self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu"
    ) -> None:
        self._handle = _core.init_kaiming(True, fan_in, negative_slope, nonlinearity)


class KaimingNormal(Initializer):
    """Normal with variance gain² / fan_in."""

    def __init__(
        self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu"
    ) -> None:
        self._handle = _core.init_kaiming(False, fan_in, negative_slope, nonlinearity)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The gain that keeps the variance through an activation. `param` is leaky ReLU's slope."""
    return _core.calculate_gain(nonlinearity, 0.01 if param is None else param)
