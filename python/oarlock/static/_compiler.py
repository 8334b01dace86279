"""What the compiler may do, and what it did."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Self

from oarlock import _core
from oarlock._framework import CPUPlace, ReferencePlace
from oarlock.static._program import Program

if TYPE_CHECKING:
    from oarlock.inference import Config

_DEFAULTS = _core.default_strategy()
_PASS_ATTRS = ("nranks", "use_cuda", "mem_opt_skip_vars")


class BuildStrategy:
    """The compiler's switches. None changes a program's meaning, only its rounding.

    The defaults turn on each switch that pays. A name that is no switch is an error.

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
    debug_graphviz_path: str
    debug_checks: bool

    # These count only in a data-parallel program.
    reduce_strategy: ReduceStrategy
    gradient_scale_strategy: GradientScaleStrategy
    fuse_all_reduce_ops: bool
    sync_batch_norm: bool
    num_trainers: int
    trainer_id: int
    trainers_endpoints: list[str]

    def __init__(self, **switches: bool | int | str | list[str]) -> None:
        for name, value in (_DEFAULTS | switches).items():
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
        expected = type(_DEFAULTS[name])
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
        num_iteration_per_drop_scope: Has nothing to do: a step leaves nothing behind.
        use_cuda: True is an error, as `CUDAPlace` is.
    """

    num_threads: int = 0
    num_iteration_per_run: int = 1
    num_iteration_per_drop_scope: int = 100
    use_cuda: bool = False


@dataclass(frozen=True)
class PassReport:
    """One pass. `declined` counts each reason for leaving a candidate alone."""

    name: str
    enabled: bool
    rewrites: int
    declined: dict[str, int]


@dataclass(frozen=True)
class KernelReport:
    """One kernel. With `fallback` it runs as a plain loop, for want of a tuned one."""

    name: str
    value: str
    flops: float
    fallback: bool
    live_bytes: int


@dataclass(frozen=True, repr=False)
class CompileReport:
    """What the compiler did, for one fetch list and one set of feed shapes. It prints as a table.

    Attributes:
        kernels: In the order they run.
        live_bytes: The most that is alive at one time: no arena for this order can be smaller.
        state_bytes: Parameters, optimizer moments and other state, which lie outside the arena.
        replicas: Over all processes. The other figures are those of one replica.
        notes: What a reader should know, such as a setting that has nothing to do.
    """

    passes: list[PassReport]
    kernels: list[KernelReport]
    arena_bytes: int
    live_bytes: int
    state_bytes: int
    compile_ms: float
    replicas: int
    notes: list[str]
    _text: str

    def __repr__(self) -> str:
        return self._text


class CompiledProgram:
    """A program with a strategy, which is copied here.

    It compiles at its first run, and from then on belongs to that run's scope and place.
    """

    def __init__(
        self, program_or_graph: Program, build_strategy: BuildStrategy | None = None
    ) -> None:
        switches = {} if build_strategy is None else _switches(build_strategy)
        self._handle = _core.new_compiled_program(program_or_graph, switches)

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        share_vars_from: "CompiledProgram | None" = None,
        places: Sequence[CPUPlace | ReferencePlace | str] | CPUPlace | None = None,
    ) -> Self:
        """Runs it on several replicas, which give the result of one on the whole batch.

        Call it once, before the first run.

        Args:
            loss_name: Needed by a gradient scale strategy other than the default.
            build_strategy: Replaces the one that this program was made with.
            exec_strategy: Threads, and steps for each run.
            share_vars_from: A data-parallel program that has run by the time this one does. This
                one then uses its scope, and by default as many replicas.
            places: One for each replica in this process. By default `cpu_places()`.
        """
        if not isinstance(exec_strategy, ExecutionStrategy | None):
            raise TypeError(f"expected an ExecutionStrategy, not {type(exec_strategy).__name__}")
        if not isinstance(share_vars_from, CompiledProgram | None):
            raise TypeError("share_vars_from must be a data-parallel CompiledProgram")
        options = asdict(exec_strategy or ExecutionStrategy()) | {
            "loss_name": "" if loss_name is None else loss_name,
            "build_strategy": None if build_strategy is None else _switches(build_strategy),
            "share_vars_from": share_vars_from,
        }
        _core.with_data_parallel(self, options, _threads_of(places))
        return self

    def with_inference_optimize(self, config: "Config") -> Self:
        """Compiles the eval graph as a predictor would, with the weights of its first run."""
        if not isinstance(getattr(config, "_fields", None), dict):
            raise TypeError(f"expected an inference.Config, not {type(config).__name__}")
        _core.with_inference_optimize(self, config._fields)
        return self

    def report(self) -> CompileReport:
        """The passes, kernels and memory of the latest run."""
        return report_of(_core.report(self))


def report_of(fields: tuple[Any, ...]) -> CompileReport:
    """A report from the extension's fields."""
    passes, kernels, *rest = fields
    return CompileReport(
        [PassReport(*row) for row in passes], [KernelReport(*row) for row in kernels], *rest
    )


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
    switches = _switches(build_strategy)
    return BuildStrategy(
        **_core.apply_build_strategy(main_program, startup_program, switches, attrs)
    )


def _threads_of(places: object) -> list[int | None]:
    if places is None:
        return []
    listed = list(places) if isinstance(places, list | tuple) else [places]
    if not listed:
        raise _core.Error("places cannot be empty")
    listed = [CPUPlace() if place == "cpu" else place for place in listed]
    for place in listed:
        if not isinstance(place, CPUPlace | ReferencePlace):
            raise _core.Error(f"Oarlock cannot run on {place!r}; use CPUPlace()")
    return [place.threads if isinstance(place, CPUPlace) else None for place in listed]


def _switches(strategy: BuildStrategy) -> dict[str, Any]:
    if not isinstance(strategy, BuildStrategy):
        raise TypeError(f"expected a BuildStrategy, not {type(strategy).__name__}")
    return vars(strategy)
