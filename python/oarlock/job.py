"""What `oarlock train`, `eval` and `predict` do, with the same defaults and the same results.

Each keyword means what the flag of its name does in `docs/command-line.md`. None is no value.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from oarlock import _core
from oarlock._checkpoint import Layout
from oarlock._framework import CPUPlace, ReferencePlace
from oarlock._model import Logs, Model, _listed
from oarlock._scorecard import ClassScore, Score, Scorecard, scorecard_of
from oarlock._types import Array, Path
from oarlock.callbacks import Callback, ProgBarLogger
from oarlock.nn._layer import NativeLayer
from oarlock.static._executor import Executor
from oarlock.static._strategy import BuildStrategy, switches_of
from oarlock.static.amp import _to_config

__all__ = [
    "ClassScore",
    "Evaluation",
    "ModelOptions",
    "Options",
    "Predictions",
    "Score",
    "Scorecard",
    "TrainOptions",
    "TrainResult",
    "evaluate",
    "export",
    "predict",
    "train",
]


class ModelOptions(TypedDict, total=False):
    """The keywords that open a model."""

    weights: Path | None
    layout: Layout | None
    loss: Literal["cross_entropy", "mse", "bce", "contrastive"] | None
    batch_size: int | None
    place: CPUPlace | ReferencePlace | None
    output: str | None
    pool: Literal["mean", "first"] | None
    classes: int | None
    tokenizer: Path | None
    max_length: int | None
    update_statistics: bool
    trainable: Sequence[str]
    lora: int | None
    lora_alpha: float | None
    lora_dropout: float | None
    lora_targets: str | None
    rslora: bool
    adapter: Path | None
    quantize: Literal["int8", "int4"] | None


class Options(ModelOptions, total=False):
    """The keywords of every job."""

    label: str | None
    columns: Sequence[str]
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    standardize: bool
    encoding: str | None
    #: Above 0, which is the default, progress and notes go to standard error.
    verbose: int
    #: Takes each note of what was assumed, skipped or changed, instead of standard error.
    on_note: Callable[[str], object] | None


class TrainOptions(Options, total=False):
    """The keywords of `train`."""

    #: Without it, the job chooses each option that is not given.
    epochs: int | None
    eval_data: Path | None
    eval_split: float | None
    stratify: bool | None
    patience: int | None
    keep_best: bool | None
    head_epochs: int | None
    augment: bool | None
    optimizer: Literal["sgd", "momentum", "adam", "adamw"] | None
    learning_rate: float | None
    weight_decay: float | None
    clip: float | None
    schedule: Literal["constant", "cosine", "linear", "step", "exponential"] | None
    warmup: int
    amp: str | Mapping[str, Any] | None
    build_strategy: BuildStrategy | None
    accumulate: int
    replicas: int
    shuffle: bool
    seed: int | None
    freeze: str | Sequence[str] | None
    checkpoint_dir: Path | None
    checkpoint_every: int
    resume: bool
    allow_new_data: bool
    log: Path | None
    report: Path | None
    out: Path | None
    callbacks: Callback | Sequence[Callback] | None


@dataclass(frozen=True)
class TrainResult:
    """The updates of the whole run, and the results of its latest epoch and evaluation.

    `saved` is the file that holds the weights, if any. `interruption` says how far a run came that
    was interrupted, and how to go on.
    """

    updates: int
    interrupted: bool
    train: dict[str, float]
    eval: dict[str, float]
    saved: str
    interruption: str
    #: What the job chose, as the command's flags, or "".
    recipe: str
    #: With `keep_best`: the epoch whose weights were kept, from 1. 0 is before the first.
    best_epoch: int | None
    scorecard: Scorecard


@dataclass(frozen=True)
class Evaluation:
    """`results` has "loss", and "acc" for cross_entropy."""

    samples: int
    results: dict[str, float]
    scorecard: Scorecard
    #: Of a language model, whose results have "perplexity": the tokens that count in the loss.
    tokens: int = 0


@dataclass(frozen=True)
class Predictions:
    """What a model says about each sample.

    Attributes:
        outputs: The trained output comes first.
        files: Each sample's file, where it has one.
        classes: The likeliest class of each sample, where the output scores classes.
        probabilities: For such scores, [samples, classes], in the order of `class_names`.
        ids: A table's columns of ids and names.
        problems: Why a sample has no prediction, by its index. Its outputs are NaN.
    """

    outputs: dict[str, Array]
    files: list[str]
    classes: list[str]
    probabilities: Array | None
    class_names: list[str]
    ids: dict[str, list[str]]
    problems: dict[int, str]


class _JobModel(Model):
    """The model that a job has made, for its callbacks."""

    def __init__(self, handle: _core.Handle, network: _core.Handle) -> None:
        super().__init__(NativeLayer(network))
        self._handle = handle


class _EpochLines(ProgBarLogger):
    """The bar, and one line an epoch that has the results of its evaluation too."""

    # Without this, the library would call the native logger directly.
    _has_own_hooks = True
    _line = ""

    def _print(self, end: str = "") -> None:
        if self._line and _core.get_rank() == 0:
            print(self._line + end, file=sys.stderr)
        self._line = ""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._print()
        super().on_epoch_begin(epoch, logs)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        # At the end of training the logger removes its bar, and prints nothing.
        super().on_train_end(logs)
        self._line = f"epoch {epoch + 1}/{self.params['epochs']}  train{_described(logs)}"

    def on_eval_end(self, logs: Logs | None = None) -> None:
        super().on_train_end(logs)
        self._print(f"  eval{_described(logs)}")

    def on_train_end(self, logs: Logs | None = None) -> None:
        super().on_train_end(logs)
        self._print()


def _described(logs: Logs | None) -> str:
    results = sorted((logs or {}).items(), key=lambda result: result[0] != "loss")
    return "".join(f"  {name} {np.ravel(value)[0]:.4f}" for name, value in results)


def _plain(name: str, value: Any) -> Any:
    if name == "classes" and value == 0:
        raise _core.Error("classes must be positive, not 0; None keeps the model's own head")
    if name == "freeze" and value == "":
        raise _core.Error('freeze="" matches no name; None freezes nothing')
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if name in ("mean", "std"):
        return np.ravel(value).tolist()
    if name == "freeze" and not isinstance(value, str):
        return "|".join(value)
    if name == "amp":
        return _to_config(value)
    return switches_of(value) if name == "build_strategy" else value


def _model_call(model: Path, options: Mapping[str, Any], known: type) -> dict[str, Any]:
    """The library's form of a model and of keywords, which the TypedDict `known` must have."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unknown option(s): {', '.join(sorted(unknown))}")
    call = {name: _plain(name, value) for name, value in options.items() if value is not None}
    return call | {"model": os.fspath(model), "executor": Executor(call.get("place"))}


def _call(model: Path, data: Path, options: Mapping[str, Any], known: type) -> dict[str, Any]:
    call = _model_call(model, options, known)
    verbose = call.get("verbose", 1)
    callbacks = _listed(call.get("callbacks"), Callback)
    if verbose and not any(isinstance(callback, ProgBarLogger) for callback in callbacks):
        logger = _EpochLines if known is TrainOptions else ProgBarLogger
        callbacks.insert(0, logger(verbose=verbose))
    call.setdefault("on_note", lambda note: print(note, file=sys.stderr) if verbose else None)
    return call | {"data": os.fspath(data), "callbacks": callbacks}


@contextmanager
def _saving_on_interrupt(running: list[Model]) -> Iterator[None]:
    """The first Ctrl-C has the model save and stop, and is raised once it has."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interrupted = False

    def stop(_signal: int, _frame: FrameType | None) -> None:
        nonlocal interrupted
        if interrupted or not running:
            raise KeyboardInterrupt
        interrupted = True
        running[0].save_and_stop()

    signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted:
        raise KeyboardInterrupt


def train(model: Path, data: Path, **options: Unpack[TrainOptions]) -> TrainResult:
    """Trains an ONNX file or a ready network, such as "lenet". It calls `oarlock.seed`.

    Ctrl-C saves as the command does, and then raises `KeyboardInterrupt`. After a failure the job
    saves what it can, and the error says where.
    """
    call = _call(model, data, options, TrainOptions)
    running: list[Model] = []

    def start(handle: _core.Handle, network: _core.Handle) -> None:
        running.append(_JobModel(handle, network))
        for callback in call["callbacks"]:
            callback.set_model(running[0])

    with _saving_on_interrupt(running):
        *fields, card = _core.job_train(call | {"on_start": start})
        result = TrainResult(*fields, scorecard=scorecard_of(*card))  # type: ignore[misc]
        if call.get("verbose", 1):
            print(result.scorecard, end="", file=sys.stderr)
        if result.interruption:
            call["on_note"](result.interruption)
    return result


def evaluate(model: Path, data: Path, **options: Unpack[Options]) -> Evaluation:
    """The mean loss and the accuracy. Of a folder, it reads the test split."""
    samples, results, card, tokens = _core.job_evaluate(_call(model, data, options, Options))
    return Evaluation(samples, results, scorecard_of(*card), tokens)


def export(model: Path, out: Path, dtype: str = "", **options: Unpack[ModelOptions]) -> None:
    """Writes the model with its adapter merged in: as a folder, a .gguf or an .onnx file."""
    call = _model_call(model, options, ModelOptions)
    call["on_note"] = lambda note: print(note, file=sys.stderr)
    _core.job_export(call, os.fspath(out), dtype)


def predict(
    model: Path, data: Path, out: Path | None = None, **options: Unpack[Options]
) -> Predictions:
    """The model's outputs for all samples. It also writes them to `out`, a .csv or an .npz."""
    call = _call(model, data, options, Options)
    outputs, *rest = _core.job_predict(call, os.fspath(out or ""))
    return Predictions(dict(outputs), *rest)
