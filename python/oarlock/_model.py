"""Trains, evaluates and runs a network."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oarlock import _core
from oarlock._checkpoint import Layout, Rename, rename_function
from oarlock._framework import CPUPlace, ReferencePlace
from oarlock._types import Array, ArrayLike, DType, Path
from oarlock._variable import Parameter
from oarlock.io import DataLoader
from oarlock.metric import Metric
from oarlock.nn._layer import Lambda, Layer
from oarlock.nn._loss import LabelledLoss
from oarlock.onnx import Network, export
from oarlock.optimizer import GradientMerge, Optimizer
from oarlock.static._executor import Executor
from oarlock.static._program import InputSpec, Specs, spec_fields
from oarlock.static._report import CompileReport, report_of
from oarlock.static._strategy import BuildStrategy, switches_of
from oarlock.static.amp import _to_config

Loss: TypeAlias = Callable[..., Any]
#: The metrics by name, and `loss` as a list of one number.
Logs: TypeAlias = dict[str, Any]
#: The losses; or with metrics, the losses and each metric's result.
BatchResult: TypeAlias = list[float] | tuple[list[float], list[Any]]


class CallbackBase:
    """What a Model needs of a callback. `callbacks.Callback` adds the hooks."""

    model: "Model"

    def set_model(self, model: "Model") -> None:
        """Called before each run."""
        self.model = model


Callbacks: TypeAlias = CallbackBase | Sequence[CallbackBase] | None


def to_logs(values: Mapping[str, float]) -> Logs:
    """The library's results in Paddle's form."""
    return {name: [value] if name == "loss" else value for name, value in values.items()}


@dataclass(frozen=True)
class FitResult:
    """The updates of the whole run, whether `save_and_stop` ended it, and the latest results."""

    updates: int
    interrupted: bool
    train: Logs
    eval: Logs


def _listed(items: Any, kind: type = object) -> list[Any]:
    found = [] if items is None else list(items) if isinstance(items, list | tuple) else [items]
    for item in found:
        if isinstance(item, type):
            raise TypeError(f"{item.__name__} is a class; make one with {item.__name__}(...)")
        if not isinstance(item, kind):
            raise TypeError(f"expected a {kind.__name__}, not {type(item).__name__}")
    return found


def _loader(data: Any, labelled: bool = False, **options: Any) -> DataLoader | None:
    # Without labels, an array or a list of arrays is a data set whose samples have one field.
    if isinstance(data, (tuple, list, np.ndarray) if labelled else tuple) and len(data):
        is_numbers = isinstance(data, np.ndarray) and data.dtype.kind in "biuf"
        if is_numbers or all(isinstance(item, np.ndarray) for item in data):
            raise TypeError("arrays are not yet a data set; use io.TensorDataset([x, y])")
    return data if data is None or isinstance(data, DataLoader) else DataLoader(data, **options)


class Model:
    """A network with its train, eval and test programs, each compiled at its first use.

    Specs that are left out are taken from the batches; with neither, the last field is the label.
    Other Python threads run during its steps, and Ctrl-C ends a run.

    Under `mpirun` or `srun`, give every process all of the data: each takes its share, and
    `batch_size` is for one process. Rank 0 alone logs and saves.
    """

    def __init__(self, network: Layer, inputs: Specs = None, labels: Specs = None) -> None:
        self._handle = _core.new_model(network, spec_fields(inputs), spec_fields(labels))
        # The library refers to Python's objects only weakly, so they are kept alive here.
        self._network = network
        self._inputs = _listed(inputs)
        self._optimizer: Optimizer | None = None
        self._losses: list[Layer] = []
        self._metrics: list[Metric] = []
        self._stopping = False

    @property
    def network(self) -> Layer:
        """The layer that the model was made from."""
        return self._network

    def parameters(self) -> list[Parameter]:
        """The network's weights."""
        return self._network.parameters()

    def prepare(
        self,
        optimizer: Optimizer | None = None,
        loss: Loss | Sequence[Loss] | None = None,
        metrics: Metric | Sequence[Metric] | None = None,
        amp_configs: str | Mapping[str, Any] | None = None,
        *,
        build_strategy: BuildStrategy | None = None,
        place: CPUPlace | ReferencePlace | None = None,
        replicas: int = 1,
    ) -> None:
        """Sets what the programs are built from. It discards earlier programs, but no weight.

        Args:
            optimizer: Needed for training.
            loss: A layer or a function, which takes all outputs and then all labels; or a list,
                whose members take the output and the label at their position. All are summed.
            metrics: They take all outputs and then all labels.
            amp_configs: "O1", "O2", or a dict with `level` and the other settings.
            build_strategy: The compiler's switches.
            place: Where the programs run.
            replicas: Replicas in this process, which share each training batch and the threads.
        """
        if isinstance(optimizer, GradientMerge):
            raise _core.Error(
                "a Model merges gradients itself: give it the inner optimizer, and give fit "
                "accumulate_grad_batches"
            )
        losses = [item if isinstance(item, Layer) else Lambda(item) for item in _listed(loss)]
        options = {
            "metrics": _listed(metrics, Metric),
            "build_strategy": {} if build_strategy is None else switches_of(build_strategy),
            "replicas": replicas,
        }
        amp = None if amp_configs is None else _to_config(amp_configs)
        _core.model_prepare(self, optimizer, losses, amp, Executor(place), options)
        self._optimizer, self._losses, self._metrics = optimizer, losses, _listed(metrics)

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: Path | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
        *,
        checkpoint_dir: Path | None = None,
        checkpoint_every: int = 0,
        resume: bool | Path = False,
        allow_new_data: bool = False,
        eval_split: float | None = None,
    ) -> FitResult:
        """Trains on a data set or a DataLoader. A loss that is not finite is an error.

        `checkpoint_dir`, by default `save_dir`, holds `last.safetensors`: it is replaced after each
        epoch, and every `checkpoint_every` updates. `resume` is True or that folder; the run then
        goes on bit for bit as an unbroken one would, or starts afresh if there is no checkpoint. It
        refuses other training data, unless `allow_new_data` is set. Without `resume`, a folder that
        holds another run is refused.

        `eval_split` evaluates on that share of `train_data`, drawn at random, and trains on the
        rest. An option that the others leave without effect is an error.
        """
        if isinstance(resume, str | os.PathLike):
            if checkpoint_dir is not None:
                raise _core.Error("give the folder as resume or as checkpoint_dir, not as both")
            checkpoint_dir = resume
        options = locals() | {
            "save_dir": os.fspath(save_dir or ""),
            "checkpoint_dir": os.fspath(checkpoint_dir or ""),
            "resume": bool(resume),
            "callbacks": self._attach_callbacks(callbacks),
        }
        loading: dict[str, Any] = {"batch_size": batch_size, "num_workers": num_workers}
        loading["labelled"] = self._needs_labels()
        train = _loader(train_data, shuffle=shuffle, drop_last=drop_last, **loading)
        self._stopping = False
        updates, interrupted, *logs = _core.model_fit(
            self, train, _loader(eval_data, **loading), options
        )
        return FitResult(updates, interrupted, *map(to_logs, logs))

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        num_iters: int | None = None,
    ) -> Logs:
        """The loss and the metrics of the whole data set, whatever the batch size."""
        options = locals() | {"callbacks": self._attach_callbacks(callbacks)}
        data = _loader(
            eval_data, self._needs_labels(), batch_size=batch_size, num_workers=num_workers
        )
        return to_logs(_core.model_evaluate(self, data, options))

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Callbacks = None,
    ) -> list[Any]:
        """For each output, a list of its batches; or with `stack_outputs`, one array."""
        options = locals() | {"callbacks": self._attach_callbacks(callbacks)}
        data = _loader(test_data, batch_size=batch_size, num_workers=num_workers)
        outputs = _core.model_predict(self, data, options)
        return [batches[0] if stack_outputs else batches for batches in outputs]

    def train_batch(
        self, inputs: ArrayLike, labels: ArrayLike = None, update: bool = True
    ) -> BatchResult:
        """One step. Without `update` the gradients are kept, and join those of the next call."""
        return self._result(
            *_core.model_train_batch(self, _listed(inputs), _listed(labels), update)
        )

    def eval_batch(self, inputs: ArrayLike, labels: ArrayLike = None) -> BatchResult:
        """The losses and the metrics of one batch."""
        return self._result(*_core.model_eval_batch(self, _listed(inputs), _listed(labels)))

    def predict_batch(self, inputs: ArrayLike) -> list[Array]:
        """The outputs for one batch."""
        return _core.model_predict_batch(self, _listed(inputs))

    @property
    def stop_training(self) -> bool:
        """A callback sets it to end `fit`, as finished, after the next update."""
        return self._stopping

    @stop_training.setter
    def stop_training(self, stop: bool) -> None:
        self._stopping = self._stopping or stop
        if stop:
            _core.model_stop(self, False)

    def save_and_stop(self) -> None:
        """Has `fit` write its checkpoint and return. For callbacks, threads and signal handlers."""
        _core.model_stop(self, True)

    def save(self, path: Path, training: bool = True) -> None:
        """Writes the weights and the optimizer to `<path>.safetensors`.

        Without `training` it exports the network for inference, as `<path>.onnx`.
        """
        if not training and isinstance(self._network, Network):
            return export(self._network, path, self._inputs)
        _core.model_save(self, os.fspath(path), training)

    def load(
        self,
        path: Path,
        skip_mismatch: bool = False,
        reset_optimizer: bool = False,
        *,
        layout: Layout | None = None,
        rename: Rename | None = None,
    ) -> None:
        """Reads such a file, but never its position in the data. It warns of what it skips.

        `layout` and `rename` are for a file of another program, as in `load_weights`.
        """
        options = locals() | {"rename": rename_function(rename)}
        if skipped := _core.model_load(self, os.fspath(path), options):
            warnings.warn(f"load skipped {skipped}", stacklevel=2)

    def summary(self, input_size: Any = None, dtype: DType | None = None) -> dict[str, Any]:
        """Prints the layers, the FLOPs and the planned memory, and returns the totals.

        `input_size` is a shape or an InputSpec, or a list of them; by default the model's specs,
        with 1 for each free size. Nothing runs, so lazy parameters get no storage.
        """
        sizes = _listed(input_size)
        if sizes and not isinstance(sizes[0], list | tuple | InputSpec):
            sizes = [sizes]
        dtypes = [spec.dtype for spec in self._inputs] + ["float32"] * len(sizes)
        specs = [
            size if isinstance(size, InputSpec) else InputSpec(size, dtype or declared)
            for size, declared in zip(sizes, dtypes, strict=False)
        ]
        text, *totals = _core.model_summary(self, spec_fields(specs))
        print(text, end="")
        names = ("total_params", "trainable_params", "flops", "arena_bytes", "train_arena_bytes")
        return dict(zip(names, totals, strict=True))

    def train_report(self) -> CompileReport:
        """The passes, kernels and memory of the latest training step."""
        return report_of(_core.model_train_report(self))

    def _needs_labels(self) -> bool:
        return any(isinstance(loss, LabelledLoss) for loss in self._losses)

    def _attach_callbacks(self, callbacks: Callbacks) -> list[CallbackBase]:
        found = _listed(callbacks)
        for callback in found:
            if not isinstance(callback, CallbackBase):
                raise TypeError(f"expected a Callback, not {type(callback).__name__}")
            callback.set_model(self)
        return found

    def _result(self, losses: list[float], logs: dict[str, float]) -> BatchResult:
        names = [metric.name() for metric in self._metrics]
        values = [logs[own] if isinstance(own, str) else [logs[n] for n in own] for own in names]
        return (losses, values) if values else losses
