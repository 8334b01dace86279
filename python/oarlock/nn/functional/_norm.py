"""Normalisation."""

from oarlock import _core
from oarlock._arguments import axis_list, channels_first, only
from oarlock._types import Ints
from oarlock._variable import Operand, Parameter, Variable


def normalize(
    x: Operand, p: float = 2, axis: int = 1, epsilon: float = 1e-12, name: str | None = None
) -> Variable:
    """`x` over its p-norm along `axis`, or over `epsilon` where that is larger."""
    return _core.label(_core.normalize(x, p, axis, epsilon), name)


def batch_norm(
    x: Operand,
    running_mean: Parameter,
    running_var: Parameter,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Variable:
    """Normalises over every axis but 1. In training, it updates the running statistics."""
    channels_first(data_format)
    options = {
        "training": training,
        "momentum": momentum,
        "epsilon": epsilon,
        "use_global_stats": use_global_stats,
    }
    return _core.label(_core.batch_norm(x, running_mean, running_var, weight, bias, options), name)


def layer_norm(
    x: Operand,
    normalized_shape: Ints,
    weight: Operand | None = None,
    bias: Operand | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Variable:
    """Normalises over the last axes, which have `normalized_shape`."""
    x, sizes = _core.to_variable(x), axis_list(normalized_shape)
    if any(own not in (-1, size) for own, size in zip(x.shape[::-1], sizes[::-1], strict=False)):
        raise _core.Error(f"layer_norm: the last axes of {x} must be {sizes}")
    return _core.label(_core.layer_norm(x, len(sizes), weight, bias, epsilon), name)


def rms_norm(
    x: Operand, weight: Operand | None = None, epsilon: float = 1e-6, name: str | None = None
) -> Variable:
    """Divides by the root mean square of the last axis."""
    return _core.label(_core.rms_norm(x, 1, weight, epsilon), name)


def group_norm(
    x: Operand,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Operand | None = None,
    bias: Operand | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Normalises each group of channels of each sample."""
    channels_first(data_format)
    return _core.label(_core.group_norm(x, num_groups, weight, bias, epsilon), name)


def instance_norm(
    x: Operand,
    running_mean: None = None,
    running_var: None = None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Normalises each channel of each sample. It keeps no running statistics."""
    channels_first(data_format)
    only("running_mean", running_mean, None)
    only("running_var", running_var, None)
    only("use_input_stats", use_input_stats, True)
    only("momentum", momentum, 0.9)
    return _core.label(_core.instance_norm(x, weight, bias, eps), name)
