"""What the extension calls to read Python's objects, and to make them."""

import threading
from collections.abc import Iterator, Set, ValuesView
from contextlib import contextmanager
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np

from oarlock import _core
from oarlock._size import Size
from oarlock._types import Array, ArrayLike, DType

_classes: dict[str, type["Interned"]] = {}
_objects: WeakValueDictionary[tuple[str, int, int], "Interned"] = WeakValueDictionary()
_objects_lock = threading.RLock()
#: The arrays that layers with weights returned when they were called on arrays, by `id`.
layer_results: WeakValueDictionary[int, Array] = WeakValueDictionary()
_WIDENED_TO_INT64 = ("int8", "int16", "uint16", "uint32", "uint64")


class Interned:
    """Wraps a C++ object. There is at most one wrapper for each, so `is` compares them."""

    _handle: _core.Handle

    def __init_subclass__(cls) -> None:
        _classes.setdefault(cls.__name__, cls)

    def __copy__(self) -> Self:
        return self


def wrap(kind: str, handle: _core.Handle, owner: int, number: int) -> Interned:
    with _objects_lock:
        known = _objects.get((kind, owner, number))
        if known is None:
            known = object.__new__(_classes[kind])
            known._handle = handle
            _objects[kind, owner, number] = known
        return known


def wrap_size(handle: _core.Handle) -> Size:
    size = Size(-1)
    size._handle = handle
    return size


@contextmanager
def guarded(guard: _core.Handle) -> Iterator[None]:
    """Releases one of the library's scope guards when the `with` block ends."""
    try:
        yield
    finally:
        _core.leave(guard)


def is_sequence(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, range | Set | ValuesView | Iterator)


def dtype_name(dtype: DType | None) -> str:
    if dtype is None:
        raise TypeError("expected a dtype, not None")
    try:
        return np.dtype(dtype).name
    except TypeError:
        return str(dtype)  # The library then raises an error that lists its dtypes.


def to_array(value: ArrayLike) -> Array:
    """A dense array, in a dtype of the library's if one holds the values exactly."""
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        value = np.from_dlpack(value)
    array: Array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise _core.Error(f"expected numbers, not a {type(value).__name__} of {array.dtype}")
    if array.dtype.name == "uint64" and array.size and array.max() > np.iinfo(np.int64).max:
        raise _core.Error(f"the uint64 value {array.max()} cannot be held exactly by int64")
    name = array.dtype.name
    return np.require(array, np.dtype("int64" if name in _WIDENED_TO_INT64 else name), ["C", "A"])


class ExactArray(np.ndarray[Any, np.dtype[Any]]):
    """An array for an input that is declared as float64, which must not be rounded."""


def to_default_float(value: ArrayLike) -> Array:
    """float64 becomes float32, so that a stray array does not promote a whole network."""
    array = to_array(value)
    stray = array.dtype == np.float64 and not isinstance(value, ExactArray)
    return array.astype(np.float32) if stray else array


def _is_symbolic(value: object) -> bool:
    """Whether it is a variable without a value. A parameter has one, so it does not count."""
    return type(value) is _classes["Variable"]


def to_constant(value: Any) -> object:
    if not (isinstance(value, np.ndarray | list | tuple) or hasattr(value, "__dlpack__")):
        raise TypeError(f"expected a variable, a number or an array, not {type(value).__name__}")
    if isinstance(value, list | tuple) and any(map(_is_symbolic, value)):
        raise _core.Error(
            f"expected one variable, not a {type(value).__name__} of {len(value)}; choose one, "
            "such as [0] of what an LSTM or a GRU gives, or join variables with oarlock.stack"
        )
    if id(value) in layer_results or id(getattr(value, "base", None)) in layer_results:
        raise _core.Error(
            "this array came from calling a layer on NumPy arrays, so no gradient would reach that "
            "layer; call it on oarlock.to_tensor(array), or copy() the result to use a constant"
        )
    return _core.constant(to_default_float(value))
