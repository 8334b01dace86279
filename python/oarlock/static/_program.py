"""Declaring the inputs of a program or a network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from oarlock import _core
from oarlock._arguments import only
from oarlock._types import Array, DType
from oarlock._variable import Variable


def data(
    name: str, shape: Sequence[int | str | None], dtype: DType | None = None, lod_level: int = 0
) -> Variable:
    """Declares a feed, by default of float32.

    None or -1 is a free size. So is a name such as "batch", which several feeds can share.
    """
    only("lod_level", lod_level, 0, "pad the sequences and feed a mask")
    return _core.data(name, shape, "float32" if dtype is None else dtype)


class InputSpec:
    """The shape, dtype and name of an input. None or -1 is a free size."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DType = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        self.shape = tuple(-1 if size is None else size for size in shape)
        self.dtype = np.dtype(dtype)
        self.name = name
        self.stop_gradient = stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Variable, name: str | None = None) -> Self:
        """Describes a variable."""
        return cls(tensor.shape, tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: Array, name: str | None = None) -> Self:
        """Describes an array."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"InputSpec(shape={self.shape}, dtype={self.dtype}, name={self.name})"


Specs: TypeAlias = InputSpec | Variable | Sequence[InputSpec | Variable] | None


def spec_fields(specs: Specs) -> list[dict[str, Any]]:
    """Converts specs or variables to the dicts that the extension takes."""
    fields = []
    for spec in [] if specs is None else specs if isinstance(specs, list | tuple) else [specs]:
        if not isinstance(spec, InputSpec | Variable):
            raise TypeError(f"expected an InputSpec, not {type(spec).__name__}")
        fields.append({"name": spec.name or "", "shape": spec.shape, "dtype": spec.dtype})
    return fields
