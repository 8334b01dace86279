"""Mixed precision. docs/mixed-precision.md says exactly what is rounded, and when."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock import _core
from oarlock._arguments import only
from oarlock._bridge import dtype_name
from oarlock._program import Program
from oarlock._types import DType
from oarlock._variable import Parameter
from oarlock.optimizer._optimizers import Optimizer
from oarlock.static._scope import Scope, global_scope

__all__ = ["AutoMixedPrecisionLists", "CustomOpLists", "OptimizerWithMixedPrecision", "decorate"]


@dataclass
class AutoMixedPrecisionLists:
    """Ops to make 16-bit, ops to keep in float32, and variables whose ops stay in float32."""

    custom_white_list: Iterable[str] | None = None
    custom_black_list: Iterable[str] | None = None
    custom_black_varnames: Iterable[str] | None = None
    dtype: DType | None = None


CustomOpLists = AutoMixedPrecisionLists


def _setting(key: str, value: Any) -> object:
    if key == "dtype":
        return dtype_name(value)
    if isinstance(value, np.generic):
        return value.item()
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value


def _to_config(amp_configs: str | Mapping[str, Any]) -> _core.Handle:
    """The library's form of a level, or of a dict in which None stands for a default."""
    given = {"level": amp_configs} if isinstance(amp_configs, str) else amp_configs
    return _core.amp_config({k: _setting(k, v) for k, v in given.items() if v is not None})


class OptimizerWithMixedPrecision(Optimizer):
    """What `decorate` returns. The gradients that it gives back are those of the scaled loss."""

    def __init__(self, optimizer: Optimizer, amp_configs: str | Mapping[str, Any]) -> None:
        self._decorated = _core.amp_decorate(optimizer, _to_config(amp_configs))
        self._handle = _core.amp_optimizer(self._decorated)
        self._learning_rate, self._options = optimizer._learning_rate, optimizer._options

    def amp_init(
        self,
        place: object = None,
        scope: Scope | None = None,
        test_program: Program | None = None,
        use_fp16_test: bool = False,
    ) -> None:
        """Under O2, stores the 16-bit weights. Call it after `minimize` and the startup program.

        The parameters themselves stay float32: they are the master weights.

        Args:
            place: Every place keeps its weights in the host's memory, so any will do.
            scope: Where the weights are; by default `global_scope()`.
            test_program: A program cloned before `minimize`, to get the same casts.
            use_fp16_test: Must be False without a `test_program`, which always gets the casts.
        """
        if use_fp16_test and test_program is None:
            raise _core.Error("amp_init: use_fp16_test needs a test_program")
        _core.amp_init(self._decorated, global_scope() if scope is None else scope, test_program)

    def get_loss_scaling(self) -> Parameter | None:
        """The scale, which can be fetched. None before `minimize`, or if the loss is not scaled."""
        return _core.amp_loss_scaling(self._decorated)


def _single_choice(what: str, *choices: str | None) -> str | None:
    given = sorted({choice for choice in choices if choice is not None})
    if len(given) > 1:
        raise _core.Error(f"decorate: the arguments ask for the {what} {' and '.join(given)}")
    return given[0] if given else None


def decorate(
    optimizer: Optimizer,
    amp_lists: AutoMixedPrecisionLists | None = None,
    init_loss_scaling: float | None = None,
    incr_every_n_steps: int | None = None,
    decr_every_n_nan_or_inf: int | None = None,
    incr_ratio: float | None = None,
    decr_ratio: float | None = None,
    use_dynamic_loss_scaling: bool | None = None,
    use_pure_fp16: bool = False,
    use_fp16_guard: bool | None = None,
    use_bf16: bool = False,
    *,
    level: str | None = None,
    dtype: DType | None = None,
) -> OptimizerWithMixedPrecision:
    """An optimizer whose `minimize` adds the casts and the loss scaling.

    Args:
        optimizer: It shares its rate and its moments with the result.
        amp_lists: Changes to the choice of 16-bit ops.
        init_loss_scaling: The first scale (32768).
        incr_every_n_steps: The good updates in a row that raise the scale (1000).
        decr_every_n_nan_or_inf: The overflows in a row that lower it (2).
        incr_ratio: What it is raised by (2).
        decr_ratio: What it is lowered by (0.8).
        use_dynamic_loss_scaling: By default on for float16, and for bfloat16 only if one of the
            five arguments above is given.
        use_pure_fp16: Level O2, in float16 unless another dtype is given.
        use_fp16_guard: Not supported; use `amp_lists`.
        use_bf16: The dtype bfloat16.
        level: "O0", "O1" (the default) or "O2".
        dtype: "bfloat16" (the default) or "float16".
    """
    only("use_fp16_guard", bool(use_fp16_guard), False, "name the float32 ops in amp_lists")
    lists = amp_lists or AutoMixedPrecisionLists()
    names = [dtype_name(given) for given in (dtype, lists.dtype) if given is not None]
    chosen = _single_choice("dtypes", *names, "bfloat16" if use_bf16 else None)
    amp_configs = vars(lists) | {
        "level": _single_choice("levels", level, "O2" if use_pure_fp16 else None),
        "dtype": chosen or ("float16" if use_pure_fp16 else None),
        "init_loss_scaling": init_loss_scaling,
        "incr_every_n_steps": incr_every_n_steps,
        "decr_every_n_nan_or_inf": decr_every_n_nan_or_inf,
        "incr_ratio": incr_ratio,
        "decr_ratio": decr_ratio,
        "use_dynamic_loss_scaling": use_dynamic_loss_scaling,
    }
    return OptimizerWithMixedPrecision(optimizer, amp_configs)
