"""What the compiler may do, and what it did."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Self

from oarlock import _core
from oarlock.static.program import Program

_DEFAULTS = _core.default_strategy()
_PASS_ATTRS = ("nranks", "use_cuda", "mem_opt_skip_vars")


class BuildStrategy:
    """The compiler's switches. None changes a program's meaning, only its rounding.

    The defaults turn on each switch that pays. A name that is no switch is an error.
    """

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

    def __init__(self, **switches: bool | int | str) -> None:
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
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BuildStrategy) and vars(self) == vars(other)

    def __repr__(self) -> str:
        changed = (
            f"{key}={value!r}" for key, value in vars(self).items() if value != _DEFAULTS[key]
        )
        return f"BuildStrategy({', '.join(changed)})"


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
    """

    passes: list[PassReport]
    kernels: list[KernelReport]
    arena_bytes: int
    live_bytes: int
    state_bytes: int
    compile_ms: float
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
    are never fused away or overwritten.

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


def _switches(strategy: BuildStrategy) -> dict[str, Any]:
    if not isinstance(strategy, BuildStrategy):
        raise TypeError(f"expected a BuildStrategy, not {type(strategy).__name__}")
    return vars(strategy)
