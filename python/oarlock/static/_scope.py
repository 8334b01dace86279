"""Where the values of parameters and other state live."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np

from oarlock import _core
from oarlock._bridge import guarded
from oarlock._types import Array, ArrayLike, DType


class Scope:
    """The values of parameters and other state, by name."""

    def __init__(self) -> None:
        self._handle = _core.new_scope()

    def find_var(self, name: str) -> "StoredValue | None":
        """None if nothing of this name has a value here."""
        return self.var(name) if _core.scope_has(self, name) else None

    def var(self, name: str) -> "StoredValue":
        """The entry of this name, which need not have a value yet."""
        return StoredValue(self, name)

    def local_var_names(self) -> list[str]:
        """The names that have a value."""
        return _core.scope_names(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scope) and _core.scope_equal(self, other)

    def __hash__(self) -> int:
        return 0  # Equal scopes may be different objects, and there are too few to need more.

    def __repr__(self) -> str:
        return f"Scope({len(self.local_var_names())} values)"


@dataclass(frozen=True)
class StoredValue:
    """An entry of a scope. `np.array(entry)` copies the value that it has at that moment."""

    scope: Scope
    name: str

    def get_tensor(self) -> Self:
        """Returns itself. Paddle has separate objects for a variable and its tensor."""
        return self

    def set(self, array: ArrayLike, place: object = None) -> None:
        """Stores a copy, for every place. A value that is there fixes the shape and the dtype."""
        _core.scope_set(self.scope, self.name, array)

    def shape(self) -> list[int]:
        """The sizes of the value."""
        return list(np.shape(self))

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.asarray(_core.scope_get(self.scope, self.name), dtype)


def global_scope() -> Scope:
    """The innermost guard's scope on this thread, or else the process's own."""
    scope = Scope.__new__(Scope)
    scope._handle = _core.global_scope()
    return scope


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Makes `scope` this thread's global scope."""
    with guarded(_core.enter_scope(scope)):
        yield


def gather_state(scope: Scope | None = None) -> None:
    """Makes state that is spread over several processes readable in each, until the next step.

    That is optimizer state under the Reduce strategy, and merged gradients. Every process must
    call it. With one process there is no need to.
    """
    _core.gather_state(scope)
