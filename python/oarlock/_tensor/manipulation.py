"""Functions that move, cut, join and index variables."""

from collections.abc import Sequence

from oarlock import _core
from oarlock._arguments import axis_list
from oarlock._types import Axes, Ints
from oarlock._variable import Operand, Variable


def reshape(x: Operand, shape: Sequence[int], name: str | None = None) -> Variable:
    """One size may be -1, to be worked out. A 0 keeps the size of that axis of `x`."""
    return _core.label(_core.reshape(x, shape), name)


def flatten(
    x: Operand, start_axis: int = 0, stop_axis: int = -1, name: str | None = None
) -> Variable:
    """Merges the axes from `start_axis` to `stop_axis`."""
    return _core.label(_core.flatten(x, start_axis, stop_axis), name)


def transpose(x: Operand, perm: Sequence[int], name: str | None = None) -> Variable:
    """Axis i of the result is axis `perm[i]` of `x`."""
    return _core.label(_core.transpose(x, perm), name)


def moveaxis(x: Operand, source: int, destination: int, name: str | None = None) -> Variable:
    """Moves one axis, and keeps the order of the others."""
    return _core.label(_core.move_axis(x, source, destination), name)


def expand(x: Operand, shape: Sequence[int], name: str | None = None) -> Variable:
    """Broadcasts to `shape`. A plain -1 keeps the size of that axis of `x`."""
    return _core.label(_core.broadcast_to(x, shape), name)


def expand_as(x: Operand, y: Variable, name: str | None = None) -> Variable:
    """Broadcasts to the shape of `y`."""
    return _core.label(expand(x, y.shape), name)


def tile(x: Operand, repeat_times: Sequence[int], name: str | None = None) -> Variable:
    """Repeats the whole of `x` along each axis."""
    return _core.label(_core.tile(x, repeat_times), name)


def flip(x: Operand, axis: Ints, name: str | None = None) -> Variable:
    """Reverses the order along the axes."""
    return _core.label(_core.flip(x, axis), name)


def concat(x: Sequence[Operand], axis: int = 0, name: str | None = None) -> Variable:
    """Joins variables along an axis that they have."""
    return _core.label(_core.concat(x, axis), name)


def stack(x: Sequence[Operand], axis: int = 0, name: str | None = None) -> Variable:
    """Joins variables along a new axis."""
    return _core.label(_core.stack(x, axis), name)


def tril(x: Operand, diagonal: int = 0, name: str | None = None) -> Variable:
    """Zeroes what lies above the diagonal of the last two axes."""
    return _core.label(_core.tril(x, diagonal), name)


def triu(x: Operand, diagonal: int = 0, name: str | None = None) -> Variable:
    """Zeroes what lies below the diagonal of the last two axes."""
    return _core.label(_core.triu(x, diagonal), name)


def index_select(x: Operand, index: Operand, axis: int = 0, name: str | None = None) -> Variable:
    """The slices at `index` along `axis`. An index outside [0, size) stops the run."""
    return _core.label(_core.gather(x, index, axis), name)


def index_add(
    x: Operand, index: Operand, axis: int, value: Operand, name: str | None = None
) -> Variable:
    """`x` with `value` added to the slices at `index`. Repeated indices all count."""
    return _core.label(_core.scatter_add(x, index, value, axis), name)


def t(input: Operand, name: str | None = None) -> Variable:
    """The transpose of a matrix. A vector or a scalar stays as it is."""
    x = _core.to_variable(input)
    return _core.label(_core.identity(x), name) if x.ndim < 2 else transpose(x, [1, 0], name)


def squeeze(x: Operand, axis: Axes = None, name: str | None = None) -> Variable:
    """Drops the axes of size 1: all of them, or those among `axis`."""
    x = _core.to_variable(x)
    given = axis_list(axis)
    # An axis that does not exist stays in the list, for the library to refuse.
    chosen = [a for a in given if not -x.ndim <= a < x.ndim or x.shape[a] in (1, -1)]
    result = _core.identity(x) if given and not chosen else _core.squeeze(x, chosen)
    return _core.label(result, name)


def unsqueeze(x: Operand, axis: Ints, name: str | None = None) -> Variable:
    """Inserts an axis of size 1 at each position in turn."""
    for position in axis_list(axis):
        x = _core.unsqueeze(x, position)
    return _core.label(x, name)


def slice(
    input: Operand, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]
) -> Variable:
    """`start:end` on each of the axes."""
    return strided_slice(input, axes, starts, ends, [1] * len(axes))


def strided_slice(
    x: Operand,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
    name: str | None = None,
) -> Variable:
    """`start:end:stride` on each of the axes."""
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        x = _core.slice(x, axis, start, end, stride)
    return _core.label(x, name)


def split(
    x: Operand, num_or_sections: Ints, axis: int = 0, name: str | None = None
) -> list[Variable]:
    """Into that many equal parts, or into parts of these sizes, of which one may be -1."""
    if isinstance(num_or_sections, Sequence):
        return [_core.label(part, name) for part in _core.split(x, num_or_sections, axis)]
    return chunk(x, num_or_sections, axis, name)


def chunk(x: Operand, chunks: int, axis: int = 0, name: str | None = None) -> list[Variable]:
    """Into equal parts."""
    return [_core.label(part, name) for part in _core.chunk(x, chunks, axis)]


def unbind(input: Operand, axis: int = 0) -> list[Variable]:
    """Every slice along an axis of fixed size, without that axis."""
    x = _core.to_variable(input)
    return [_core.squeeze(part, axis) for part in chunk(x, x.shape[axis], axis)]


def gather(
    x: Operand, index: Operand, axis: int | None = None, name: str | None = None
) -> Variable:
    """`index_select`, where an index of shape [N, 1] counts as [N]."""
    index = _core.to_variable(index)
    if index.shape[1:] == (1,):
        index = _core.squeeze(index, 1)
    return index_select(x, index, axis or 0, name)


def take_along_axis(arr: Operand, indices: Operand, axis: int, broadcast: bool = True) -> Variable:
    """One element for each of `indices`, which has the rank of `arr`."""
    arr, indices = _core.to_variable(arr), _core.to_variable(indices)
    if broadcast and arr.ndim == indices.ndim and -arr.ndim <= axis < arr.ndim:
        pairs = zip(indices.shape, arr.shape, strict=True)
        shape = [full if own == 1 else own for own, full in pairs]
        shape[axis] = indices.shape[axis]
        indices = expand(indices, shape)
    return _core.take_along_axis(arr, indices, axis)


def shape(input: Operand) -> tuple[int, ...]:
    """`input.shape`, whose free sizes can stand in shapes and in arithmetic."""
    return _core.to_variable(input).shape


broadcast_to = expand
unstack = unbind
