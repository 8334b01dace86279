"""Functions that make a layer's parameters and add its ops in one call."""

import math
from collections.abc import Sequence

from oarlock import _core, nn
from oarlock._arguments import only
from oarlock._parameters import Attr, create_layer_parameter
from oarlock._types import DType, Ints, Padding
from oarlock._variable import Variable
from oarlock.nn import functional as F
from oarlock.nn._by_name import activation_by_name

__all__ = ["batch_norm", "conv2d", "embedding", "fc", "layer_norm"]


def _apply_activation(x: Variable, activation: str | None, name: str | None = None) -> Variable:
    return _core.label(x if activation is None else activation_by_name(activation)(x), name)


def _fixed_sizes(x: Variable, axes: slice) -> list[int]:
    if -1 in x.shape[axes]:
        raise _core.Error(f"the parameters' shapes would depend on a free size of {x}")
    return list(x.shape[axes])


def fc(
    x: Variable | Sequence[Variable],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: Attr | Sequence[Attr] = None,
    bias_attr: Attr = None,
    activation: str | None = None,
    name: str | None = None,
) -> Variable:
    """A fully connected layer over the axes from `num_flatten_dims` on.

    Each of several inputs has a weight of its own, and their products are added.
    """
    inputs = [x] if isinstance(x, Variable) else list(x)
    listed = isinstance(weight_attr, list | tuple)
    attrs: Sequence[Attr] = weight_attr if listed else [weight_attr] * len(inputs)  # type: ignore[assignment, list-item]
    owner = name or _core.unique_name("fc")
    products = []
    for one, attr in zip(inputs, attrs, strict=True):
        rows = math.prod(_fixed_sizes(one, slice(num_flatten_dims, None)))
        weight = create_layer_parameter(owner, [rows, size], one.dtype, attr)
        products.append(one.flatten(num_flatten_dims) @ weight)
    result = _core.add_n(products)
    if bias_attr is not False:
        result += create_layer_parameter(owner, [size], result.dtype, bias_attr, is_bias=True)
    return _apply_activation(result, activation)


def conv2d(
    input: Variable,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: Attr = None,
    bias_attr: Attr = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """An `nn.Conv2D` on `input`. As in Paddle, `use_cudnn` means nothing on a CPU."""
    layer = nn.Conv2D(
        input.shape[1],
        num_filters,
        filter_size,
        stride,
        padding,
        dilation,
        1 if groups is None else groups,
        weight_attr=param_attr,
        bias_attr=bias_attr,
        data_format=data_format,
    )
    return _apply_activation(layer(input), act, name)


def batch_norm(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    param_attr: Attr = None,
    bias_attr: Attr = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Variable:
    """Batch norm over every axis but 1."""
    only("in_place", in_place, False, "the memory planner reuses buffers by itself")
    owner, shape, dtype = name or _core.unique_name("batch_norm"), input.shape[1:2], input.dtype
    weight = create_layer_parameter(
        owner, shape, dtype, param_attr, False, nn.initializer.Constant(1)
    )
    bias = create_layer_parameter(owner, shape, dtype, bias_attr, is_bias=True)
    mean, variance = (
        _core.create_state(shape, dtype, value, given or _core.unique_name(owner + ".w"))
        for value, given in ((0, moving_mean_name), (1, moving_variance_name))
    )
    fixed = True if use_global_stats else None
    result = F.batch_norm(
        input, mean, variance, weight, bias, not is_test, momentum, epsilon, data_layout, fixed
    )
    return _apply_activation(result, act)


def layer_norm(
    input: Variable,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: Attr = None,
    bias_attr: Attr = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """An `nn.LayerNorm` over the axes from `begin_norm_axis` on."""
    shape = _fixed_sizes(input, slice(begin_norm_axis, None))
    layer = nn.LayerNorm(
        shape, epsilon, param_attr if scale else False, bias_attr if shift else False
    )
    return _apply_activation(layer(input), act, name)


def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Attr = None,
    dtype: DType = "float32",
) -> Variable:
    """Looks `input` up in a new table of `size`: [rows, width]. Its gradient is always dense."""
    only("is_distributed", is_distributed, False)
    weight = create_layer_parameter(_core.unique_name("embedding"), size, dtype, param_attr)
    return F.embedding(input, weight, padding_idx)
