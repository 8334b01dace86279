"""Type aliases for the arguments of the package's functions."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
#: An array, nested lists, or any object that speaks DLPack.
ArrayLike: TypeAlias = Any
DType: TypeAlias = npt.DTypeLike
#: One number for every axis, or one for each.
Ints: TypeAlias = int | Sequence[int]
#: None means all axes.
Axes: TypeAlias = Ints | None
Path: TypeAlias = str | os.PathLike[str]
Padding: TypeAlias = str | Ints | Sequence[Sequence[int]]
