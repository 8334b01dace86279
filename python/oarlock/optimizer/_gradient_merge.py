"""Gradient accumulation: several small batches make one update."""

from oarlock import _core
from oarlock._program import Program
from oarlock.optimizer._optimizers import Optimizer


class GradientMerge(Optimizer):
    """Updates once in `k_steps` runs, as if their batches had been one.

    A loss that is summed over the batch adds its gradients up. One that is averaged weights them by
    its denominator, such as the number of valid labels. Any other loss is refused.
    Clipping and weight decay act on the merged gradient.
    """

    def __init__(self, inner_optimizer: Optimizer, k_steps: int = 1) -> None:
        self.inner_optimizer = inner_optimizer
        self._merge = _core.gradient_merge(inner_optimizer, k_steps)
        self._handle = _core.merge_as_optimizer(self._merge)
        self._learning_rate, self._options = (
            inner_optimizer._learning_rate,
            inner_optimizer._options,
        )

    def set_k_steps(self, k_steps: int) -> None:
        """Applies from the next run, with no recompile. With 1, that run makes the update."""
        _core.merge_set_k_steps(self._merge, k_steps)

    def pending(self) -> int:
        """The runs since the last update, in `static.global_scope()`."""
        return _core.merge_pending(self._merge)

    def flush_program(self) -> Program:
        """A program without feeds that applies a last, partial group, if there is one."""
        return _core.merge_flush_program(self._merge)
