"""Convolution and pooling layers. Images are [N, C, H, W], and signals [N, C, L]."""

from collections.abc import Sequence
from typing import Any

from oarlock import _core
from oarlock._arguments import channels_first, padding_options
from oarlock._parameters import Attr, attr_options
from oarlock._types import Ints, Padding
from oarlock.nn import functional as F
from oarlock.nn._layer import Lambda, NativeLayer


class _Conv(NativeLayer):
    def __init__(
        self,
        axes: int,
        channels: tuple[int, int],
        kernel_size: Ints,
        padding: Padding,
        attrs: tuple[Attr, Attr],
        data_format: str,
        **options: Any,
    ) -> None:
        channels_first(data_format)
        options |= padding_options(padding, axes) | attr_options(*attrs)
        if options.get("padding_mode") == "zeros":
            del options["padding_mode"]
        transposed = "output_padding" in options
        super().__init__(_core.new_conv(axes, transposed, *channels, kernel_size, options))


class Conv1D(_Conv):
    """`weight` is [out, in / groups, length], and starts normal with variance 2 / fan-in."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCL",
    ) -> None:
        options = {"stride": stride, "dilation": dilation, "groups": groups}
        channels, attrs = (in_channels, out_channels), (weight_attr, bias_attr)
        super().__init__(
            1,
            channels,
            kernel_size,
            padding,
            attrs,
            data_format,
            padding_mode=padding_mode,
            **options,
        )


class Conv1DTranspose(_Conv):
    """`weight` is [in, out / groups, length], and starts Xavier-uniform."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCL",
    ) -> None:
        options = {
            "stride": stride,
            "dilation": dilation,
            "groups": groups,
            "output_padding": output_padding,
        }
        channels, attrs = (in_channels, out_channels), (weight_attr, bias_attr)
        super().__init__(1, channels, kernel_size, padding, attrs, data_format, **options)


class MaxPool1D(Lambda):
    """The largest element of each window. The stride defaults to the kernel's size."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            lambda x: F.max_pool1d(x, kernel_size, stride, padding, return_mask, ceil_mode, name)
        )


class AvgPool1D(Lambda):
    """The mean of each window. With `exclusive`, padding does not count."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            lambda x: F.avg_pool1d(x, kernel_size, stride, padding, exclusive, ceil_mode, name)
        )


class AdaptiveMaxPool1D(Lambda):
    """Max pooling to a given size. None keeps the size of that axis."""

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        return_mask: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(lambda x: F.adaptive_max_pool1d(x, output_size, return_mask, name))


class AdaptiveAvgPool1D(Lambda):
    """Average pooling to a given size. None keeps the size of that axis."""

    def __init__(self, output_size: int | Sequence[int | None], name: str | None = None) -> None:
        super().__init__(lambda x: F.adaptive_avg_pool1d(x, output_size, name))


class Conv2D(_Conv):
    """`weight` is [out, in / groups, height, width], and starts normal with variance 2 / fan-in."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
    ) -> None:
        options = {"stride": stride, "dilation": dilation, "groups": groups}
        channels, attrs = (in_channels, out_channels), (weight_attr, bias_attr)
        super().__init__(
            2,
            channels,
            kernel_size,
            padding,
            attrs,
            data_format,
            padding_mode=padding_mode,
            **options,
        )


class Conv2DTranspose(_Conv):
    """`weight` is [in, out / groups, height, width], and starts Xavier-uniform."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
    ) -> None:
        options = {
            "stride": stride,
            "dilation": dilation,
            "groups": groups,
            "output_padding": output_padding,
        }
        channels, attrs = (in_channels, out_channels), (weight_attr, bias_attr)
        super().__init__(2, channels, kernel_size, padding, attrs, data_format, **options)


class MaxPool2D(Lambda):
    """The largest element of each window. The stride defaults to the kernel's size."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        channels_first(data_format)
        super().__init__(
            lambda x: F.max_pool2d(
                x, kernel_size, stride, padding, return_mask, ceil_mode, data_format, name
            )
        )


class AvgPool2D(Lambda):
    """The mean of each window. With `exclusive`, padding does not count."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        channels_first(data_format)
        super().__init__(
            lambda x: F.avg_pool2d(
                x,
                kernel_size,
                stride,
                padding,
                ceil_mode,
                exclusive,
                divisor_override,
                data_format,
                name,
            )
        )


class AdaptiveMaxPool2D(Lambda):
    """Max pooling to a given size. None keeps the size of that axis."""

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        return_mask: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(lambda x: F.adaptive_max_pool2d(x, output_size, return_mask, name))


class AdaptiveAvgPool2D(Lambda):
    """Average pooling to a given size. None keeps the size of that axis."""

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        channels_first(data_format)
        super().__init__(lambda x: F.adaptive_avg_pool2d(x, output_size, data_format, name))
