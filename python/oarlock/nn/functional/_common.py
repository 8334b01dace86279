"""Linear maps, look-ups, dropout, padding, resizing and attention."""

from collections.abc import Sequence

from oarlock import _core
from oarlock._arguments import channels_first, only
from oarlock._types import Axes, Ints
from oarlock._variable import Operand, Variable


def linear(
    x: Operand, weight: Operand, bias: Operand | None = None, name: str | None = None
) -> Variable:
    """x @ weight + bias, where `weight` is [in, out]."""
    return _core.label(_core.linear(x, weight, bias), name)


def embedding(
    x: Operand,
    weight: Operand,
    padding_idx: int | None = None,
    sparse: bool = False,
    name: str | None = None,
) -> Variable:
    """The rows of `weight` at `x`. The row `padding_idx` reads as zeros and gets no gradient.

    The gradient is dense whatever `sparse` says, and has the same numbers.
    """
    return _core.label(_core.embedding(x, weight, padding_idx), name)


def one_hot(x: Operand, num_classes: int, name: str | None = None) -> Variable:
    """float32, with a new last axis. An index outside [0, num_classes) stops the run."""
    return _core.label(_core.one_hot(x, num_classes), name)


def dropout(
    x: Operand,
    p: float = 0.5,
    axis: Axes = None,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Variable:
    """Zeroes a share `p` of the elements and scales the rest up.

    With `axis`, the mask varies along those axes only.
    """
    only("mode", mode, "upscale_in_train")
    return _core.label(_core.dropout(x, p, training, axis), name)


def dropout2d(
    x: Operand,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Drops whole channels."""
    channels_first(data_format)
    return dropout(x, p, [0, 1], training, name=name)


def pad(
    x: Operand,
    pad: Sequence[int],
    mode: str = "constant",
    value: float = 0.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Pads in the mode "constant", "reflect", "replicate" or "circular".

    `pad` has (before, after) for the last axis, then for the one before it, and so on. As in
    Paddle, constant padding with a pair for every axis starts from the first axis instead.
    """
    channels_first(data_format)
    return _core.label(_core.pad(x, pad, mode, value), name)


def interpolate(
    x: Operand,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Resizes the axes after the first two, in the mode "nearest", "linear" or "bilinear".

    `align_corners` maps the first and last elements onto each other. Without it, `align_mode` 0
    samples at the centres of elements, and 1 at their starts.
    """
    channels_first(data_format)
    options = {
        "size": size,
        "scale_factor": scale_factor,
        "mode": mode.lower(),
        "align_corners": align_corners,
        "align_mode": align_mode,
    }
    return _core.label(_core.interpolate(x, options), name)


def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    name: str | None = None,
) -> Variable:
    """softmax(query · keyᵀ / sqrt(depth) + mask) · value, over [batch, length, heads, depth].

    The mask broadcasts to [batch, heads, queries, keys]. A bool one is true where attention is
    allowed. A query that may see no key gives zeros.
    """
    query, key, value = (_core.swap_axes(x, 1, 2) for x in (query, key, value))
    options = {"causal": is_causal, "dropout": dropout_p, "training": training}
    mixed = _core.attention(query, key, value, attn_mask, options)
    return _core.label(_core.swap_axes(mixed, 1, 2), name)


def causal_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    *,
    query_indices: Operand | None = None,
    key_ends: Operand | None = None,
    positions: Operand | None = None,
    window: int = 0,
    dropout_p: float = 0.0,
    training: bool = True,
    scale: float | None = None,
    name: str | None = None,
) -> Variable:
    """Attention to a query's own key and earlier ones, over [batch, heads, length, depth].

    `key` and `value` may have fewer heads; each then serves a group of neighbouring heads. The
    query whose index is i sees key j if j <= i < key_ends[j] and, with a window, if
    positions[i] - positions[j] < window. `query_indices` is [batch, queries], and the other two
    lists are [batch, keys]. By default a token's index and position are its place in the row.
    """
    lists = {"query_indices": query_indices, "key_ends": key_ends, "positions": positions}
    options = {
        **{kind: _core.to_variable(given) for kind, given in lists.items() if given is not None},
        "window": window,
        "dropout": dropout_p,
        "training": training,
        "scale": scale,
    }
    return _core.label(_core.causal_attention(query, key, value, options), name)


def rotary(x: Operand, cos: Operand, sin: Operand, name: str | None = None) -> Variable:
    """Turns each pair (x[i], x[i + depth / 2]) of [batch, heads, length, depth] by an angle.

    `cos` and `sin` are [batch, length, depth / 2], and their batch may be 1.
    """
    return _core.label(_core.rotary(x, cos, sin), name)


upsample = interpolate
