"""The strategies that configure the compiler and the replicas."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from enum import IntEnum
from typing import Any, Self, cast

from oarlock import _core
from oarlock._program import Program

_DEFAULTS = _core.default_strategy()
_LAUNCHER_SWITCHES = ("num_trainers", "trainer_id")
_PASS_ATTRS = ("nranks", "use_cuda", "mem_opt_skip_vars")


class _FromLauncher:
    """A switch that asks the launcher only when it is read, since that may start MPI or fail."""

    def __init__(self, ask: Callable[[], int]) -> None:
        self._ask = ask

    def __get__(self, strategy: object, owner: type | None = None) -> Any:
        return self if strategy is None else self._ask()


class BuildStrategy:
    """The compiler's switches. None changes a program's meaning, only its rounding.

    The defaults turn on each switch that saves time or memory. An unknown name is an error.

    Attributes:
        sync_batch_norm: Replicas take a batch norm's statistics over all their samples. This
            switch and `gradient_scale_strategy` do change the meaning.
        num_trainers: Like `trainer_id`, it comes from the launcher, and must agree with it.
    """

    class ReduceStrategy(IntEnum):
        """Under Reduce each parameter has one owner, which alone keeps its optimizer state."""

        AllReduce = 0
        Reduce = 1

    class GradientScaleStrategy(IntEnum):
        """The loss's own gradient: 1, the number of replicas, or the feed `<loss>@GRAD`."""

        CoeffNumDevice = 0
        One = 1
        Customized = 2

    fuse_relu_depthwise_conv: bool
    fuse_resunit: bool
    fuse_bn_act_ops: bool
    fuse_bn_add_act_ops: bool
    enable_auto_fusion: bool
    fuse_gemm_epilogue: bool
    fuse_dot_product_attention: bool
    fuse_elewise_add_act_ops: bool
    fuse_all_optimizer_ops: bool
    cache_runtime_context: bool
    enable_inplace: bool
    memory_optimize: bool
    recognize_composites: bool
    recompute_cheap_activations: bool
    recompute: bool
    recompute_budget_bytes: int
    winograd: bool
    prepack_weights: bool
    int16_products: bool
    debug_graphviz_path: str
    debug_checks: bool

    # These have an effect only in a data-parallel program.
    reduce_strategy: ReduceStrategy
    gradient_scale_strategy: GradientScaleStrategy
    fuse_all_reduce_ops: bool
    sync_batch_norm: bool
    num_trainers = cast("int", _FromLauncher(_core.get_world_size))
    trainer_id = cast("int", _FromLauncher(_core.get_rank))
    trainers_endpoints: list[str]

    def __init__(self, **switches: bool | int | str | list[str]) -> None:
        for name, value in (_DEFAULTS | switches).items():
            if value is not None or name not in _LAUNCHER_SWITCHES:
                setattr(self, name, value)

    @classmethod
    def none(cls) -> Self:
        """A strategy with every optimisation off."""
        return cls(**_core.empty_strategy())

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _DEFAULTS:
            hint = "".join(
                f"; did you mean {close}?" for close in get_close_matches(name, _DEFAULTS, 1)
            )
            raise AttributeError(f"BuildStrategy has no switch '{name}'{hint}")
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        expected = int if name in _LAUNCHER_SWITCHES else type(_DEFAULTS[name])
        if not isinstance(value, expected):
            raise TypeError(f"BuildStrategy.{name} must be {expected.__name__}, not {value!r}")
        convert: dict[str, Any] = {
            "reduce_strategy": self.ReduceStrategy,
            "gradient_scale_strategy": self.GradientScaleStrategy,
            "trainers_endpoints": list,
        }
        super().__setattr__(name, convert[name](value) if name in convert else value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BuildStrategy) and vars(self) == vars(other)

    def __repr__(self) -> str:
        changed = (
            f"{key}={value!r}" for key, value in vars(self).items() if value != _DEFAULTS[key]
        )
        return f"BuildStrategy({', '.join(changed)})"


@dataclass(slots=True)
class ExecutionStrategy:
    """How the replicas of a data-parallel program run.

    Attributes:
        num_threads: What this process's replicas divide, with at least one each. 0 takes the
            executor's.
        num_iteration_per_run: Each run makes this many steps on its feed, and returns the last
            one's fetches.
        num_iteration_per_drop_scope: Has nothing to do: a step tree_leaves nothing behind.
        use_cuda: True is an error, as `CUDAPlace` is.
    """

    num_threads: int = 0
    num_iteration_per_run: int = 1
    num_iteration_per_drop_scope: int = 100
    use_cuda: bool = False


def switches_of(strategy: BuildStrategy) -> dict[str, Any]:
    """Converts a strategy to the dict that the extension takes."""
    if not isinstance(strategy, BuildStrategy):
        raise TypeError(f"expected a BuildStrategy, not {type(strategy).__name__}")
    return vars(strategy)


def apply_build_strategy(
    main_program: Program,
    startup_program: Program,
    build_strategy: BuildStrategy,
    pass_attrs: Mapping[str, Any] | None = None,
) -> BuildStrategy:
    """Applies the strategy's graph passes to `main_program` in place.

    `pass_attrs` may have `nranks`, `use_cuda` and `mem_opt_skip_vars`: the names of variables that
    are never fused away or overwritten. With more than one rank, fusion is left to the compiler,
    which has to shard the program first.

    Returns:
        A copy of the strategy with the switches of those passes off.
    """
    attrs = dict(pass_attrs or {})
    if unknown := sorted(attrs.keys() - _PASS_ATTRS):
        raise _core.Error(f"pass_attrs can have {', '.join(_PASS_ATTRS)}, but not {unknown}")
    switches = switches_of(build_strategy)
    return BuildStrategy(
        **_core.apply_build_strategy(main_program, startup_program, switches, attrs)
    )
