"""Normalisation layers. `weight` starts at one and `bias` at zero; False tree_leaves either out."""

from typing import Any

from oarlock import _core
from oarlock._arguments import channels_first, only
from oarlock._parameters import Attr, attr_options, to_param_attr
from oarlock._types import Ints
from oarlock.nn._layer import Layer, NativeLayer


def _options(epsilon: float, weight_attr: Attr, bias_attr: Attr) -> dict[str, Any]:
    return attr_options(weight_attr, bias_attr, optional_weight=True) | {"epsilon": epsilon}


class BatchNorm2D(NativeLayer):
    """Normalises over every axis but 1, and keeps the running `_mean` and `_variance`.

    running = momentum * running + (1 - momentum) * batch, so PyTorch's 0.1 is 0.9 here.
    `use_global_stats` decides between running and batch statistics, in training and eval alike.
    """

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        channels_first(data_format)
        options = _options(epsilon, weight_attr, bias_attr)
        options |= {"momentum": momentum, "use_global_stats": use_global_stats}
        super().__init__(_core.new_batch_norm(num_features, options), name)


class BatchNorm1D(BatchNorm2D):
    """The same layer as `BatchNorm2D`, for [N, C] and [N, C, L]."""


class LayerNorm(NativeLayer):
    """Normalises over the last axes, which have `normalized_shape`. The parameters are flat."""

    def __init__(
        self,
        normalized_shape: Ints,
        epsilon: float = 1e-5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        options = _options(epsilon, weight_attr, bias_attr)
        super().__init__(_core.new_layer_norm(normalized_shape, options), name)


class RMSNorm(NativeLayer):
    """Divides by the root mean square of the last axis, with no mean taken off and no bias."""

    def __init__(
        self, size: int, epsilon: float = 1e-6, weight_attr: Attr = None, name: str | None = None
    ) -> None:
        super().__init__(_core.new_rms_norm(size, epsilon, to_param_attr(weight_attr)), name)


class GroupNorm(NativeLayer):
    """Normalises each group of channels of each sample."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        channels_first(data_format)
        options = _options(epsilon, weight_attr, bias_attr)
        super().__init__(_core.new_group_norm(num_groups, num_channels, options), name)


class InstanceNorm2D(NativeLayer):
    """Normalises each channel of each sample. Its weight is called `scale`."""

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        channels_first(data_format)
        only("momentum", momentum, 0.9, "instance norm keeps no running statistics")
        options = _options(epsilon, weight_attr, bias_attr)
        super().__init__(_core.new_instance_norm(num_features, options), name)


class InstanceNorm1D(InstanceNorm2D):
    """The same layer as `InstanceNorm2D`, for [N, C, L]."""


Layer._classes.update(BatchNorm=BatchNorm2D, InstanceNorm=InstanceNorm2D)
