"""Reads and writes files. `docs/data.md` describes the formats."""

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from oarlock import _core
from oarlock._types import Array, ArrayLike, Path
from oarlock.io._dataset import NativeDataset
from oarlock.io._text import PaddingSide, TokenField, Tokenizer

# In the order of the library's enum.
_LABELS = ("classes", "binary", "values", "none")


class DataWarning(UserWarning):
    """Something was skipped or assumed while data was read."""


class Data(NativeDataset):
    """Samples from `open_data`: the inputs, then the label.

    `schema` is text that records the columns, classes and scaling. Save it with the model, and open
    later data with it. `sample_names` has the file of each image.
    """

    def __init__(
        self, handle: _core.Handle, num_classes: int, schema: str, sample_names: list[str]
    ) -> None:
        super().__init__(handle)
        self.num_classes = num_classes
        self.schema = schema
        self.sample_names = sample_names
        described = json.loads(schema)
        self.columns: list[str] = described["columns"]
        self.classes: list[str] = described["classes"]


class DataOptions(TypedDict, total=False):
    """The keywords of `open_data` and `read_table`."""

    labels: Literal["classes", "binary", "values", "none"]
    label: str
    inputs: Sequence[str]
    schema: str | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    split: Literal["train", "test"]
    image_shape: Sequence[int]
    crop_images: bool
    as_images: bool
    channels_last: bool | None
    text_length: int
    standardize: bool
    tokenizer: Tokenizer
    fields: Sequence[TokenField]
    max_length: int | None
    fixed_length: bool
    padding_side: PaddingSide | None
    delimiter: str | None
    decimal: str | None
    header: bool | None
    encoding: str


def _open(reader: Callable[[dict[str, Any]], tuple[Any, ...]], options: DataOptions) -> Data:
    if unknown := options.keys() - DataOptions.__annotations__.keys():
        raise TypeError(f"unknown option(s): {', '.join(sorted(unknown))}")
    labels, split = options.get("labels", "classes"), options.get("split", "train")
    if labels not in _LABELS:
        raise _core.Error(f"labels must be one of {_LABELS}, not {labels!r}")
    if split not in ("train", "test"):
        raise _core.Error(f"split must be 'train' or 'test', not {split!r}")
    handle, classes, schema, names, notes = reader(
        {**options, "labels": _LABELS.index(labels), "test": split == "test"}
    )
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=3)
    return Data(handle, classes, schema, names)


def open_data(path: Path, **options: Unpack[DataOptions]) -> Data:
    """A folder of IDX files or of images, an .npz, a table or a text file, as a data set."""
    return _open(partial(_core.open_data, os.fspath(path), False), options)


def read_table(path: Path, **options: Unpack[DataOptions]) -> Data:
    """A CSV or TSV file of any name."""
    return _open(partial(_core.open_data, os.fspath(path), True), options)


def read_idx(path: Path) -> Array:
    """One IDX file, plain or gzip."""
    return _core.read_idx(os.fspath(path))


def read_npy(path: Path) -> Array:
    """One array, in a dtype of the library's. A large file is mapped."""
    return _core.read_npy(os.fspath(path))


def read_npz(path: Path, names: Sequence[str] = ()) -> dict[str, Array]:
    """The arrays called `names`, or all of them."""
    return dict(_core.read_npz(os.fspath(path), names))


def read_image(path: Path, channels: int | None = None) -> Array:
    """An image file as uint8 [C, H, W], with 1 or 3 channels."""
    return _core.read_image(os.fspath(path), channels or 0)


def write_npy(path: Path, array: ArrayLike) -> None:
    """Replaces `path` only once the new file is whole."""
    _core.write_npy(os.fspath(path), array)


def write_npz(path: Path, arrays: Mapping[str, ArrayLike]) -> None:
    """Replaces `path` only once the new file is whole."""
    _core.write_npz(os.fspath(path), list(arrays), list(arrays.values()))


def write_csv(path: Path, columns: Mapping[str, ArrayLike]) -> None:
    """Each column is numbers or strings. No string is left to run as a spreadsheet's formula."""
    arrays = [np.asarray(column) for column in columns.values()]
    values = [array.tolist() if array.dtype.kind in "UOT" else array for array in arrays]
    _core.write_csv(os.fspath(path), list(columns), values)
