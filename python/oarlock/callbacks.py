"""What `Model.fit`, `evaluate` and `predict` call as they go."""

import os
from collections.abc import Mapping

from oarlock import _core
from oarlock._model import CallbackBase, Logs, to_logs
from oarlock._types import Array, ArrayLike, Path

__all__ = [
    "Callback",
    "EarlyStopping",
    "HtmlReport",
    "JsonLog",
    "LRScheduler",
    "ModelCheckpoint",
    "ProgBarLogger",
    "ReduceLROnPlateau",
    "TensorBoard",
]

# These are in the order of the library's Event enum.
_EVENTS = [
    f"{stage}_{edge}"
    for stage in ("train", "epoch", "train_batch", "eval", "eval_batch", "predict", "predict_batch")
    for edge in ("begin", "end")
]


class Callback(CallbackBase):
    """The base of all callbacks. Epochs and steps count from 0, and steps restart each epoch.

    Attributes:
        model: Set `model.stop_training = True` to end `fit`, or call `model.save_and_stop()`.
        params: `epochs`, `steps`, `verbose`, `log_freq`, and the run's current `epoch`, `updates`
            and `batch_size`.
    """

    params: dict[str, int]

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """Before `fit`. In a resumed run, `set_state_dict` follows."""
        self._default_hook("train_begin", 0, logs)

    def on_train_end(self, logs: Logs | None = None) -> None:
        """After `fit`. If that fails, only where the weights are sound, and never after Ctrl-C.

        That is when a checkpoint or an evaluation fails, or in a single process when a training
        sample cannot be read after the first update.
        """
        self._default_hook("train_end", 0, logs)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Before an epoch."""
        self._default_hook("epoch_begin", epoch, logs)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """After an epoch and before its evaluation, with its mean loss and its metrics."""
        self._default_hook("epoch_end", epoch, logs)

    def on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """Before a training batch."""
        self._default_hook("train_batch_begin", step, logs)

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """After a training batch, with its loss and the epoch's metrics so far."""
        self._default_hook("train_batch_end", step, logs)

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        """Before an evaluation."""
        self._default_hook("eval_begin", 0, logs)

    def on_eval_end(self, logs: Logs | None = None) -> None:
        """After an evaluation, with its results."""
        self._default_hook("eval_end", 0, logs)

    def on_eval_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """Before an evaluation's batch."""
        self._default_hook("eval_batch_begin", step, logs)

    def on_eval_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """After an evaluation's batch, with the results so far."""
        self._default_hook("eval_batch_end", step, logs)

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        """Before `predict`."""
        self._default_hook("predict_begin", 0, logs)

    def on_predict_end(self, logs: Logs | None = None) -> None:
        """After `predict`."""
        self._default_hook("predict_end", 0, logs)

    def on_predict_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """Before a prediction's batch."""
        self._default_hook("predict_batch_begin", step, logs)

    def on_predict_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """After a prediction's batch."""
        self._default_hook("predict_batch_end", step, logs)

    def state_dict(self) -> Mapping[str, ArrayLike]:
        """The numbers and arrays that a checkpoint keeps for it, under the name of its class."""
        return {}

    def set_state_dict(self, state_dict: Mapping[str, Array]) -> None:
        """Restores what `state_dict` returned."""

    def _default_hook(self, event: str, index: int, logs: Logs | None) -> None:
        pass

    def _on(self, number: int, index: int, values: Logs, params: dict[str, int]) -> None:
        self.params = params
        event = _EVENTS[number]
        counted = "batch" in event or "epoch" in event
        getattr(self, f"on_{event}")(*([index] if counted else []), to_logs(values))


class _Ready(Callback):
    _handle: _core.Handle

    def state_dict(self) -> Mapping[str, ArrayLike]:
        return _core.callback_state(self)

    def set_state_dict(self, state_dict: Mapping[str, Array]) -> None:
        _core.callback_set_state(self, dict(state_dict))

    def _default_hook(self, event: str, index: int, logs: Logs | None) -> None:
        values = {k: v[0] if isinstance(v, list) else v for k, v in (logs or {}).items()}
        _core.callback_on(self, _EVENTS.index(event), index, values)


class ProgBarLogger(_Ready):
    """Progress on standard error. `verbose` 1 is a bar, and 2 a line every `log_freq` batches."""

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        self._handle = _core.new_progress(log_freq, verbose)


class ModelCheckpoint(_Ready):
    """Saves `<save_dir>/<epoch>` after every `save_freq` epochs, and `<save_dir>/final`."""

    def __init__(self, save_freq: int = 1, save_dir: Path | None = None) -> None:
        self._handle = _core.new_model_checkpoint(save_freq, os.fspath(save_dir or ""))


class LRScheduler(_Ready):
    """Says when the schedule advances: after each update (as without it), each epoch, or never."""

    def __init__(self, by_step: bool | None = None, by_epoch: bool = False) -> None:
        if by_step and by_epoch:
            raise _core.Error("a schedule advances by step or by epoch, not by both")
        unit = "epoch" if by_epoch else "update" if by_step in (None, True) else "never"
        self._handle = _core.new_schedule_callback(unit)


class EarlyStopping(_Ready):
    """Ends `fit` after `patience` evaluations in a row, and at least one, without improvement.

    `save_best_model` writes `<save_dir>/best_model`, if `fit` has a `save_dir`.
    `restore_best_weights` ends the run with the weights of the best evaluation.
    """

    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
        *,
        restore_best_weights: bool = False,
    ) -> None:
        self._handle = _core.new_early_stopping(locals() | {"verbose": verbose > 0})

    @property
    def best_value(self) -> float:
        """The best result of the latest run."""
        return _core.early_stopping_outcome(self)[0]

    @property
    def stopped_epoch(self) -> int | None:
        """The epoch after which it stopped the latest run."""
        epoch = _core.early_stopping_outcome(self)[1]
        return None if epoch < 0 else epoch


class ReduceLROnPlateau(_Ready):
    """Multiplies the rate by `factor` after `patience` evaluations without improvement."""

    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        self._handle = _core.new_plateau(locals() | {"verbose": verbose > 0})


class JsonLog(_Ready):
    """Writes a line of JSON for each update and each evaluation."""

    def __init__(self, path: Path) -> None:
        self._handle = _core.new_json_log(os.fspath(path))


class TensorBoard(_Ready):
    """Writes an event file with the scalars `train/<name>` and `eval/<name>`, by update."""

    def __init__(self, log_dir: Path) -> None:
        self._handle = _core.new_tensorboard(os.fspath(log_dir))


class HtmlReport(_Ready):
    """When `fit` ends, writes one page with the curves, the memory plan and the passes.

    The title is by default the kind of the network. An unfinished run replaces no finished page:
    for `r.html`, it writes `r.unfinished.html`.
    """

    def __init__(self, path: Path, title: str = "") -> None:
        self._handle = _core.new_html_report(os.fspath(path), title)
