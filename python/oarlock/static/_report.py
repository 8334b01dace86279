"""What the compiler did."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class PassReport:
    """One pass. `declined` counts each reason for leaving a candidate alone."""

    name: str
    enabled: bool
    rewrites: int
    declined: dict[str, int]


@dataclass(frozen=True)
class KernelReport:
    """One kernel. With `fallback` it runs as a plain loop, because no tuned kernel exists."""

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


def report_of(fields: tuple[Any, ...]) -> CompileReport:
    """A report from the extension's fields."""
    passes, kernels, *rest = fields
    return CompileReport(
        [PassReport(*row) for row in passes], [KernelReport(*row) for row in kernels], *rest
    )
