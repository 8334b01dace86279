"""Learning-rate schedules.

Only `step()` advances one: call it once per update or once per epoch. The new rate reaches the next
run of every program, with no recompile.
"""

from collections.abc import Callable, Mapping, Sequence

from oarlock import _core

__all__ = [
    "CosineAnnealingDecay",
    "ExponentialDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearWarmup",
    "MultiStepDecay",
    "PiecewiseDecay",
    "PolynomialDecay",
    "StepDecay",
]


class LRScheduler:
    """The base of all schedules.

    For one of your own, override `get_lr`, and work the rate out from `self.last_epoch` and
    `self.base_lr`. Set your attributes before you call `super().__init__`.
    """

    _handle: _core.Handle
    _asked_epoch: int | None = None

    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._formula = self._rate_at  # The library holds it only weakly.
        self._start(_core.new_schedule(self._formula), learning_rate, last_epoch, verbose)

    def _start(self, handle: _core.Handle, base_lr: float, last_epoch: int, verbose: bool) -> None:
        self._handle = handle
        self.base_lr = base_lr
        self.verbose = verbose
        self.step(last_epoch + 1)

    def _rate_at(self, epoch: int) -> float:
        self._asked_epoch = epoch
        try:
            return self.get_lr()
        finally:
            self._asked_epoch = None

    def get_lr(self) -> float:
        """The rate at `self.last_epoch`."""
        if self._asked_epoch is not None:
            raise NotImplementedError(f"{type(self).__name__} must override get_lr")
        return _core.schedule_rate_at(self, self.last_epoch)

    @property
    def last_epoch(self) -> int:
        """How many steps it has taken."""
        return _core.schedule_last_epoch(self) if self._asked_epoch is None else self._asked_epoch

    @property
    def last_lr(self) -> float:
        """The current learning rate."""
        return _core.schedule_last_lr(self)

    def __call__(self) -> float:
        """The current learning rate."""
        return self.last_lr

    def step(self, epoch: int | None = None) -> None:
        """Advances by one, or goes to `epoch`."""
        _core.schedule_step(self, epoch)
        if self.verbose:
            print(f"{type(self).__name__}: step {self.last_epoch} has the rate {self.last_lr}")

    def state_dict(self) -> dict[str, float]:
        """`last_epoch` and `last_lr`."""
        return {"last_epoch": self.last_epoch, "last_lr": self.last_lr}

    def set_state_dict(self, state_dict: Mapping[str, float]) -> None:
        """Moves to the `last_epoch` of a state dict."""
        self.step(int(state_dict["last_epoch"]))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(last_epoch={self.last_epoch}, last_lr={self.last_lr})"


class _BuiltIn(LRScheduler):
    def __init_subclass__(cls) -> None:
        if "get_lr" in vars(cls):
            raise TypeError("a built-in schedule never calls get_lr; derive from LRScheduler")


class StepDecay(_BuiltIn):
    """Multiplies by `gamma` every `step_size` steps."""

    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        handle = _core.step_decay(learning_rate, step_size, gamma)
        self._start(handle, learning_rate, last_epoch, verbose)


class MultiStepDecay(_BuiltIn):
    """Multiplies by `gamma` at each milestone."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        handle = _core.multi_step_decay(learning_rate, milestones, gamma)
        self._start(handle, learning_rate, last_epoch, verbose)


class PiecewiseDecay(_BuiltIn):
    """`values[i]` until `boundaries[i]` is reached, and the last value from then on."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._start(_core.piecewise_decay(boundaries, values), values[0], last_epoch, verbose)


class ExponentialDecay(_BuiltIn):
    """Multiplies by `gamma` at each step."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._start(
            _core.exponential_decay(learning_rate, gamma), learning_rate, last_epoch, verbose
        )


class CosineAnnealingDecay(_BuiltIn):
    """Half a cosine wave down to `eta_min` in `T_max` steps; then it rises again."""

    def __init__(
        self,
        learning_rate: float,
        T_max: int,  # noqa: N803
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        handle = _core.cosine_annealing_decay(learning_rate, T_max, eta_min)
        self._start(handle, learning_rate, last_epoch, verbose)


class LinearWarmup(_BuiltIn):
    """A line from `start_lr` toward `end_lr`; then `learning_rate`, whose count starts there."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.learning_rate = learning_rate
        handle = _core.linear_warmup(learning_rate, warmup_steps, start_lr, end_lr)
        self._start(handle, start_lr, last_epoch, verbose)


class PolynomialDecay(_BuiltIn):
    """(learning_rate - end_lr) * (1 - epoch / decay_steps) ** power + end_lr.

    With `cycle`, `decay_steps` grows to its next multiple whenever it is passed.
    """

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        handle = _core.polynomial_decay(learning_rate, decay_steps, end_lr, power, cycle)
        self._start(handle, learning_rate, last_epoch, verbose)


class LambdaDecay(_BuiltIn):
    """learning_rate * lr_lambda(epoch)."""

    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._formula = lambda epoch: float(lr_lambda(epoch))  # The library holds it only weakly.
        self._start(
            _core.lambda_decay(learning_rate, self._formula), learning_rate, last_epoch, verbose
        )
