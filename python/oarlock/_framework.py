"""Places, and the settings of the whole process."""

from dataclasses import dataclass
from typing import NoReturn

from oarlock import _core


@dataclass(frozen=True)
class CPUPlace:
    """The tuned backend. 0 threads means the usable cores, or OMP_NUM_THREADS."""

    threads: int = 0


@dataclass(frozen=True)
class ReferencePlace:
    """Plain loops in double precision: slow, and the oracle for the tuned backend."""


def to_place(place: object) -> CPUPlace | ReferencePlace:
    if place == "cpu":
        return CPUPlace()
    if not isinstance(place, CPUPlace | ReferencePlace):
        raise _core.Error(f"Oarlock cannot run on {place!r}; use CPUPlace()")
    return place


def CUDAPlace(device: int = 0) -> NoReturn:  # noqa: N802
    """An error: there is no CUDA backend."""
    _core.cuda_place(device)


def is_compiled_with_cuda() -> bool:
    """False: there is no CUDA backend."""
    return False


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """A place for each replica: by default as many as CPU_NUM says, or else the usable cores.

    Under a launcher, which has divided the cores already, it is one without CPU_NUM.
    """
    return [CPUPlace()] * _core.count_places(device_count)


def enable_static() -> None:
    """Treats all code as if it stood under a guard of the default programs.

    Ops always go into a program. This only makes new parameters wait for the startup program.
    """
    _core.enable_static(True)


def disable_static() -> None:
    """Undoes `enable_static`: parameters made outside a guard have their values at once."""
    _core.enable_static(False)


def seed(seed: int) -> None:
    """Restarts the random streams: what is built from here on draws the same numbers each time."""
    _core.seed(seed)
