"""The counters behind names such as `linear_0.w_0`."""

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock import _core
from oarlock._bridge import guarded

__all__ = ["generate", "guard"]


def generate(key: str) -> str:
    """`<key>_0`, then `<key>_1`, and so on."""
    return _core.unique_name(key)


@contextmanager
def guard() -> Iterator[None]:
    """Counts from zero again, so that two programs built by the same code share their weights."""
    with guarded(_core.enter_unique_names()):
        yield
