"""Convolution and pooling. Images are [N, C, H, W], and signals [N, C, L]."""

from collections.abc import Sequence
from typing import Any

from oarlock import _core
from oarlock._arguments import channels_first, only, padding_options
from oarlock._types import Ints, Padding
from oarlock._variable import Operand, Variable


def conv1d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Variable:
    """`weight` is [out, in / groups, length]."""
    options = _options(1, padding, stride=stride, dilation=dilation, groups=groups)
    return _core.label(_core.conv(_input(x, 1, data_format), weight, bias, options), name)


def conv1d_transpose(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: None = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Variable:
    """`weight` is [in, out / groups, length]."""
    only("output_size", output_size, None, "use output_padding")
    options = _options(
        1, padding, stride=stride, dilation=dilation, groups=groups, output_padding=output_padding
    )
    return _core.label(_core.conv_transpose(_input(x, 1, data_format), weight, bias, options), name)


def max_pool1d(
    x: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Variable:
    """The largest element of each window. The stride defaults to the kernel's size."""
    only("return_mask", return_mask, False)
    options = _options(1, padding, kernel_size=kernel_size, stride=stride, ceil_mode=ceil_mode)
    return _core.label(_core.max_pool(_input(x, 1), options), name)


def avg_pool1d(
    x: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Variable:
    """The mean of each window. With `exclusive`, padding does not count."""
    options = _options(
        1, padding, kernel_size=kernel_size, stride=stride, ceil_mode=ceil_mode, exclusive=exclusive
    )
    return _core.label(_core.avg_pool(_input(x, 1), options), name)


def adaptive_max_pool1d(
    x: Operand,
    output_size: int | Sequence[int | None],
    return_mask: bool = False,
    name: str | None = None,
) -> Variable:
    """Max pooling to a given size. None keeps the size of that axis."""
    only("return_mask", return_mask, False)
    x = _input(x, 1)
    return _core.label(_core.adaptive_max_pool(x, _output_size(x, output_size)), name)


def adaptive_avg_pool1d(
    x: Operand, output_size: int | Sequence[int | None], name: str | None = None
) -> Variable:
    """Average pooling to a given size. None keeps the size of that axis."""
    x = _input(x, 1)
    return _core.label(_core.adaptive_avg_pool(x, _output_size(x, output_size)), name)


def conv2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """`weight` is [out, in / groups, height, width]."""
    options = _options(2, padding, stride=stride, dilation=dilation, groups=groups)
    return _core.label(_core.conv(_input(x, 2, data_format), weight, bias, options), name)


def conv2d_transpose(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    output_size: None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """`weight` is [in, out / groups, height, width]."""
    only("output_size", output_size, None, "use output_padding")
    options = _options(
        2, padding, stride=stride, dilation=dilation, groups=groups, output_padding=output_padding
    )
    return _core.label(_core.conv_transpose(_input(x, 2, data_format), weight, bias, options), name)


def max_pool2d(
    x: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """The largest element of each window. The stride defaults to the kernel's size."""
    only("return_mask", return_mask, False)
    options = _options(2, padding, kernel_size=kernel_size, stride=stride, ceil_mode=ceil_mode)
    return _core.label(_core.max_pool(_input(x, 2, data_format), options), name)


def avg_pool2d(
    x: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """The mean of each window. With `exclusive`, padding does not count."""
    only("divisor_override", divisor_override, None)
    options = _options(
        2, padding, kernel_size=kernel_size, stride=stride, ceil_mode=ceil_mode, exclusive=exclusive
    )
    return _core.label(_core.avg_pool(_input(x, 2, data_format), options), name)


def adaptive_max_pool2d(
    x: Operand,
    output_size: int | Sequence[int | None],
    return_mask: bool = False,
    name: str | None = None,
) -> Variable:
    """Max pooling to a given size. None keeps the size of that axis."""
    only("return_mask", return_mask, False)
    x = _input(x, 2)
    return _core.label(_core.adaptive_max_pool(x, _output_size(x, output_size)), name)


def adaptive_avg_pool2d(
    x: Operand,
    output_size: int | Sequence[int | None],
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Average pooling to a given size. None keeps the size of that axis."""
    x = _input(x, 2, data_format)
    return _core.label(_core.adaptive_avg_pool(x, _output_size(x, output_size)), name)


def _input(x: Operand, spatial_axes: int, data_format: str = "NCHW") -> Variable:
    channels_first(data_format)
    x = _core.to_variable(x)
    if x.ndim != spatial_axes + 2:
        layout = "[N, C, L]" if spatial_axes == 1 else "[N, C, H, W]"
        raise _core.Error(f"a {spatial_axes}-D window needs {layout}, but got {x}")
    return x


def _options(spatial_axes: int, padding: Padding, **others: object) -> dict[str, Any]:
    return others | padding_options(padding, spatial_axes)


def _output_size(x: Variable, size: int | Sequence[int | None]) -> list[int]:
    if not isinstance(size, Sequence):
        return [size] * (x.ndim - 2)
    pairs = zip(size, x.shape[2:], strict=True)
    return [own if given is None else given for given, own in pairs]
