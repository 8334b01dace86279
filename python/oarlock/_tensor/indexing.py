"""`variable[...]`, with NumPy's meaning."""

from typing import Any

import numpy as np

from oarlock import _core
from oarlock._variable import Variable


def index(x: Variable, key: Any) -> Variable:
    given = key if isinstance(key, tuple) else (key,)
    whole = result = _core.to_variable(x)
    arrays: dict[int, Variable] = {}
    axis = 0
    for item in _without_ellipsis(given, x.ndim):
        if _is_integer(item):
            result = _core.select(result, axis, item)
            continue
        if item is None:
            result = _core.unsqueeze(result, axis)
        elif not isinstance(item, slice):
            arrays[axis] = _positions(item, result.shape[axis])
        elif any(part is not None for part in (item.start, item.stop, item.step)):
            step = 1 if item.step is None else item.step
            result = _core.slice(result, axis, item.start, item.stop, step)
        axis += 1
    if arrays:
        return _take(result, arrays, _advanced_indices_adjacent(given))
    return _core.identity(whole) if result is whole else result


def _is_integer(item: object) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _without_ellipsis(items: tuple[Any, ...], rank: int) -> list[Any]:
    ellipses = [position for position, item in enumerate(items) if item is ...]
    used = sum(item is not None and item is not ... for item in items)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one '...'")
    if used > rank:
        raise IndexError(f"{used} indices are too many for a variable with {rank} axes")
    if not ellipses:
        return list(items)
    return [*items[: ellipses[0]], *[slice(None)] * (rank - used), *items[ellipses[0] + 1 :]]


def _positions(item: Any, size: int) -> Variable:
    """The indices, with the negative ones counted from the end."""
    indices = _core.to_variable(item)
    if indices.dtype.kind not in "iu":
        raise IndexError(
            f"indices must be integers, not {indices.dtype}; a mask would make the shape depend on "
            "the data, so use oarlock.where instead"
        )
    indices = indices.astype("int64")
    return _core.where(indices < 0, indices + size, indices)


def _advanced_indices_adjacent(items: tuple[Any, ...]) -> bool:
    """NumPy keeps adjacent advanced indices in place, and moves others to the front."""
    positions = [
        position
        for position, item in enumerate(items)
        if not (item is None or item is ... or isinstance(item, slice))
    ]
    return positions[-1] - positions[0] == len(positions) - 1


def _take(x: Variable, arrays: dict[int, Variable], adjacent: bool) -> Variable:
    axes = list(arrays)
    first = axes[0] if adjacent else 0
    if not adjacent:
        x = x.transpose(axes + [axis for axis in range(x.ndim) if axis not in arrays])
    if len(arrays) == 1:
        return _core.gather(x, arrays[axes[0]], first)
    flat: Any = 0
    for size, indices in zip(x.shape[first:], arrays.values(), strict=False):
        # The gather checks each index against its own axis, which the flat position would hide.
        flat = _core.gather(_core.arange(size, "int64"), indices, 0) + flat * size
    return _core.gather(x.flatten(first, first + len(axes) - 1), flat, first)
