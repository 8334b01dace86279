"""What the package's functions accept."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:
    from oarlock._variable import Variable

Array: TypeAlias = npt.NDArray[Any]
#: An array, nested lists, or any object that speaks DLPack.
ArrayLike: TypeAlias = Any
DType: TypeAlias = npt.DTypeLike
#: Numbers take on the dtype of the variables beside them, and arrays become constants.
Operand: TypeAlias = Union["Variable", float, np.generic, Array, Sequence[Any]]
#: One number for every axis, or one for each.
Ints: TypeAlias = int | Sequence[int]
#: None means all axes.
Axes: TypeAlias = Ints | None
Path: TypeAlias = str | os.PathLike[str]
Padding: TypeAlias = str | Ints | Sequence[Sequence[int]]
