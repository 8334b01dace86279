"""This process among those that `mpirun` or `srun` started. docs/distributed.md is the manual."""

from oarlock import _core
from oarlock.distributed import fleet

__all__ = ["barrier", "fleet", "get_rank", "get_timeout", "get_world_size", "set_timeout"]


def get_rank() -> int:
    """From 0; 0 without a launcher."""
    return _core.get_rank()


def get_world_size() -> int:
    """The number of processes; 1 without a launcher."""
    return _core.get_world_size()


def get_timeout() -> float:
    """The seconds that a rank waits for another: at first `OARLOCK_TIMEOUT`, or else 600."""
    return _core.get_timeout()


def set_timeout(seconds: float) -> None:
    """A rank that has waited this long for another raises an error."""
    _core.set_timeout(seconds)


def barrier() -> None:
    """Returns once every rank has called it."""
    _core.barrier()
