"""Samples that can be read in any order."""

import operator
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock import _core
from oarlock._types import Array, ArrayLike


class Dataset:
    """Subclass it, and define `__getitem__` and `__len__`.

    A sample is an array or a number, or a tuple or dict of them: the inputs, then the labels.
    With `num_workers` above 1, several threads call `__getitem__` at once.
    """

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def checksum(self) -> int | None:
        """32 bits that change with anything that the samples are made from.

        Checkpoints and ranks recognise their data by it. Without one, they compare only the size
        and up to 256 samples.
        """
        return None


def checksum_of(dataset: object) -> int | None:
    """The checksum of a `Dataset`. Any other sequence of samples has none."""
    # A subclass may use the name for a value of its own.
    return (
        dataset.checksum() if isinstance(dataset, Dataset) and callable(dataset.checksum) else None
    )


class NativeDataset(Dataset):
    """A data set of the library's own, whose batches are made without the GIL."""

    def __init__(self, handle: _core.Handle) -> None:
        self._handle = handle

    def __getitem__(self, idx: int) -> tuple[Array, ...]:
        index = range(_core.dataset_size(self._handle))[operator.index(idx)]
        return tuple(_core.dataset_sample(self._handle, index))

    def __len__(self) -> int:
        return _core.dataset_size(self._handle)

    def checksum(self) -> int | None:
        return _core.dataset_checksum(self._handle)


class TensorDataset(NativeDataset):
    """Sample i is row i of each array. Dense arrays are shared, not copied."""

    def __init__(self, tensors: Sequence[ArrayLike]) -> None:
        if isinstance(tensors, np.ndarray):
            raise TypeError("TensorDataset takes a list of arrays, not one array")
        self.tensors = list(tensors)
        super().__init__(_core.tensor_dataset(self.tensors))


class Subset(Dataset):
    """Some samples of another data set."""

    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, idx: int) -> Any:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)

    def checksum(self) -> int | None:
        indices = np.asarray(self.indices, dtype="<i8")
        return zlib.crc32(indices.tobytes(), checksum_of(self.dataset) or 0)


class Transformed(Dataset):
    """Another data set, with `transform` applied to the first field of each sample."""

    def __init__(self, dataset: Dataset, transform: Callable[[Array], Array]) -> None:
        self.dataset = dataset
        self.transform = transform

    def __getitem__(self, idx: int) -> Any:
        sample = self.dataset[idx]
        if isinstance(sample, tuple | list):
            return (self.transform(sample[0]), *sample[1:])
        return self.transform(sample)

    def __len__(self) -> int:
        return len(self.dataset)

    def checksum(self) -> int | None:
        return checksum_of(self.dataset)


def sample_rng() -> np.random.Generator:
    """A generator for augmentation, to use in `__getitem__` in place of `np.random`.

    Under a DataLoader it depends on the loader's seed, the epoch and the sample alone, so a run
    repeats and resumes exactly with any number of workers.
    """
    return np.random.default_rng(_core.random_bits())
