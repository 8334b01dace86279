"""Cuts a data set into batches."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from oarlock import _core
from oarlock._arguments import only
from oarlock._bridge import to_default_float
from oarlock._types import Array
from oarlock.io._dataset import Dataset, NativeDataset, checksum_of
from oarlock.io._generators import remember_generators

atexit.register(_core.let_workers_finish)


class _Source:
    """A data set as the library reads it: a flat list of arrays for each sample or batch."""

    def __init__(self, dataset: Any, collate_fn: Callable[[list[Any]], Any] | None = None) -> None:
        if isinstance(dataset, str | os.PathLike):
            raise TypeError(f"a path is not a data set; use io.open_data({os.fspath(dataset)!r})")
        kind = type(dataset)
        if not (hasattr(kind, "__getitem__") and hasattr(kind, "__len__")):
            raise TypeError(f"a data set needs __getitem__ and __len__, unlike {kind.__name__}")
        self.dataset = dataset
        self.collate_fn = collate_fn
        is_native = (
            kind.__getitem__ is NativeDataset.__getitem__ and kind.__len__ is NativeDataset.__len__
        )
        self.native = dataset._handle if is_native and collate_fn is None else None
        self._keys: list[Any] | None = None
        self._single = False

    def __len__(self) -> int:
        return len(self.dataset)

    def checksum(self) -> int | None:
        return checksum_of(self.dataset)

    def remember_generators(self) -> Callable[[], None]:
        return remember_generators(self.dataset, self.collate_fn)

    def sample(self, index: int) -> list[Any]:
        return self._flatten(self.dataset[index])

    def collate(self, samples: list[Any]) -> list[Any]:
        assert self.collate_fn is not None
        return self._flatten(self.collate_fn(samples))

    def _flatten(self, value: Any) -> list[Any]:
        if isinstance(value, Mapping):
            keys = self._keys = self._keys or list(value)
            if set(keys) != set(value):
                raise _core.Error(f"one sample has the keys {keys}, but another {list(value)}")
            value = [value[key] for key in keys]
        elif not isinstance(value, tuple | list):
            self._single = True
            value = [value]
        return [field if hasattr(field, "dtype") else to_default_float(field) for field in value]

    def restore(self, fields: list[Array]) -> Any:
        """Gives a batch the structure that its samples had."""
        if self._keys is not None:
            return dict(zip(self._keys, fields, strict=True))
        return fields[0] if self._single else fields


class DataLoader:
    """Batches of NumPy arrays. Each iteration over it is the next epoch.

    A batch depends on `seed`, the epoch and its number alone; `seed` defaults to that of the latest
    `oarlock.seed`. `num_workers` threads make batches ahead, each at most `prefetch_factor`.
    With `return_list=False`, a batch is a dict by the names in `feed_list`, ready to feed.
    `batch_sampler` is an iterable of lists of indices, with a length.

    The workers are threads on the CPU, so `places`, `use_buffer_reader`, `use_shared_memory` and
    `persistent_workers` have no effect.
    """

    def __init__(
        self,
        dataset: Dataset | Sequence[Any],
        feed_list: Sequence[Any] | None = None,
        places: object = None,
        return_list: bool = True,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: None = None,
        persistent_workers: bool = False,
        *,
        seed: int | None = None,
    ) -> None:
        only("timeout", timeout, 0, "a thread cannot be stopped from outside")
        only("worker_init_fn", worker_init_fn, None, "draw from oarlock.io.sample_rng()")
        if not return_list and not feed_list:
            raise _core.Error("return_list=False needs a feed_list to name the fields")
        self._source = _Source(dataset, collate_fn)
        self._names = None if return_list else [getattr(x, "name", x) for x in feed_list or ()]
        self._next_epoch = 0
        self.dataset = dataset
        options = {
            "batch_size": batch_size,
            "shuffle": shuffle,
            "drop_last": drop_last,
            "num_workers": num_workers,
            "prefetch_factor": prefetch_factor,
            "seed": seed,
        }
        self._handle = _core.new_loader(self._source, batch_sampler, options)

    def __len__(self) -> int:
        return _core.loader_size(self)

    def __iter__(self) -> Iterator[Any]:
        self._next_epoch += 1
        return self.epoch(self._next_epoch - 1)

    def __call__(self) -> Iterator[Any]:
        """The next epoch."""
        return iter(self)

    def epoch(self, epoch: int, first_batch: int = 0) -> Iterator[Any]:
        """One epoch's batches. Those before `first_batch` are skipped without being read."""
        batches = _core.start_epoch(self, epoch, first_batch)
        while (fields := _core.next_batch(batches)) is not None:
            if self._names is None:
                yield self._source.restore(fields)
            elif len(self._names) == len(fields):
                yield dict(zip(self._names, fields, strict=True))
            else:
                raise _core.Error(f"a batch has {len(fields)} field(s) to feed to {self._names}")
