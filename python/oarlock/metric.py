"""Metrics that accumulate over many batches, for `Model.prepare`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock import _core
from oarlock._arguments import only
from oarlock._types import Array, ArrayLike
from oarlock._variable import Variable
from oarlock.nn._calling import call
from oarlock.static._metric import accuracy

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]


class Metric(ABC):
    """The base of all metrics. `compute` runs inside the program, and `update` on its results."""

    @abstractmethod
    def name(self) -> str | list[str]:
        """A name for each value that `accumulate` returns."""

    def compute(self, *args: Any) -> Any:
        """Takes the outputs and then the labels, and adds the ops that feed `update`."""
        return args

    @abstractmethod
    def update(self, *args: Any) -> Any:
        """Takes the results of `compute` for one batch, as arrays."""

    @abstractmethod
    def accumulate(self) -> float | list[float]:
        """The result over the batches since `reset`."""

    @abstractmethod
    def reset(self) -> None:
        """Forgets all batches."""

    def state_dict(self) -> Mapping[str, ArrayLike]:
        """The accumulated counts, for a run that resumes in the middle of an epoch."""
        return {}

    def set_state_dict(self, state_dict: Mapping[str, Array]) -> None:  # noqa: B027
        """Restores what `state_dict` returned."""

    def _compute(self, outputs: list[Variable], labels: list[Variable]) -> Any:
        return self.compute(*outputs, *labels)

    def _update(self, computed: list[Array]) -> None:
        self.update(*computed)


class _Ready(Metric):
    _handle: _core.Handle

    def name(self) -> str | list[str]:
        names = _core.metric_names(self)
        return names[0] if len(names) == 1 else names

    def compute(self, pred: Any, label: Any, *args: Any) -> Any:
        def build(*given: Any) -> Any:
            results = _core.metric_compute(self, *given)
            return results[0] if len(results) == 1 else results

        return call(build, (pred, label), {})

    def update(self, *args: Any) -> Any:
        _core.metric_update(self, args)

    def accumulate(self) -> float | list[float]:
        values = _core.metric_accumulate(self)
        return values[0] if len(values) == 1 else values

    def reset(self) -> None:
        _core.metric_reset(self)

    def state_dict(self) -> Mapping[str, ArrayLike]:
        return _core.metric_state(self)

    def set_state_dict(self, state_dict: Mapping[str, Array]) -> None:
        _core.metric_set_state(self, dict(state_dict))


class Accuracy(_Ready):
    """The share of labels among the k highest scores, for each k. Negative labels are skipped."""

    def __init__(self, topk: int | Sequence[int] = (1,), name: str | None = None) -> None:
        self._handle = _core.new_accuracy(topk, name or "acc")


class Precision(_Ready):
    """Of the samples with a probability above 0.5, the share with label 1."""

    def __init__(self, name: str = "precision") -> None:
        self._handle = _core.new_precision(name)


class Recall(_Ready):
    """Of the samples with label 1, the share with a probability above 0.5."""

    def __init__(self, name: str = "recall") -> None:
        self._handle = _core.new_recall(name)


class Auc(_Ready):
    """The area under the ROC curve, from the probability of class 1, or those of both classes."""

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        only("curve", curve, "ROC")
        self._handle = _core.new_auc(num_thresholds, name)
