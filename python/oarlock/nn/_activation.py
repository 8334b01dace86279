"""Activation layers."""

from functools import partial

from oarlock import _core
from oarlock._arguments import channels_first
from oarlock._parameters import Attr, to_param_attr
from oarlock.nn import functional as F
from oarlock.nn._layer import Lambda, NativeLayer


class ReLU(Lambda):
    """max(x, 0)."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(partial(F.relu, name=name))


class ReLU6(Lambda):
    """x limited to [0, 6]."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(partial(F.relu6, name=name))


class GELU(Lambda):
    """x times the normal distribution function, or its tanh approximation."""

    def __init__(self, approximate: bool = False, name: str | None = None) -> None:
        super().__init__(partial(F.gelu, approximate=approximate, name=name))


class LeakyReLU(Lambda):
    """x where it is positive, and negative_slope * x elsewhere."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(partial(F.leaky_relu, negative_slope=negative_slope, name=name))


class ELU(Lambda):
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(partial(F.elu, alpha=alpha, name=name))


class SELU(Lambda):
    """scale * elu(x, alpha)."""

    def __init__(
        self,
        scale: float = 1.0507009873554805,
        alpha: float = 1.6732632423543772,
        name: str | None = None,
    ) -> None:
        super().__init__(partial(F.selu, scale=scale, alpha=alpha, name=name))


class Silu(Lambda):
    """x * sigmoid(x)."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(partial(F.silu, name=name))


class Mish(Lambda):
    """x * tanh(softplus(x))."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(partial(F.mish, name=name))


class Softplus(Lambda):
    """log(1 + exp(beta * x)) / beta, or x where beta * x is above `threshold`."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(partial(F.softplus, beta=beta, threshold=threshold, name=name))


class Softsign(Lambda):
    """x / (1 + |x|)."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(partial(F.softsign, name=name))


class Hardtanh(Lambda):
    """x limited to [min, max]."""

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(partial(F.hardtanh, min=min, max=max, name=name))


class Hardswish(Lambda):
    """x * relu6(x + 3) / 6."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(partial(F.hardswish, name=name))


class LogSigmoid(Lambda):
    """log(sigmoid(x)), without overflow."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(partial(F.log_sigmoid, name=name))


class GLU(Lambda):
    """The first half of `axis`, times the sigmoid of the second."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(partial(F.glu, axis=axis, name=name))


class Swish(Lambda):
    """Another name for `Silu`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(partial(F.swish, name=name))


class Sigmoid(Lambda):
    """1 / (1 + exp(-x))."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(partial(F.sigmoid, name=name))


class Tanh(Lambda):
    """The hyperbolic tangent."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(partial(F.tanh, name=name))


class Hardsigmoid(Lambda):
    """x / 6 + 0.5, limited to [0, 1]."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(partial(F.hardsigmoid, name=name))


class Softmax(Lambda):
    """exp(x) / sum(exp(x)) along `axis`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(partial(F.softmax, axis=axis, name=name))


class LogSoftmax(Lambda):
    """log(softmax(x)), without underflow."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(partial(F.log_softmax, axis=axis, name=name))


class PReLU(NativeLayer):
    """`LeakyReLU` with learned slopes, which are the parameter `_weight`."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        channels_first(data_format)
        super().__init__(_core.new_prelu(num_parameters, init, to_param_attr(weight_attr)), name)
