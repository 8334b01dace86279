"""Restores random generators after samples were read only to fingerprint a data set."""

import gc
import random
import sys
from collections.abc import Callable, Collection, Iterator
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

# A longer collection holds the samples, and walking it would take as long as an epoch.
_MAX_ITEMS = 1000


def _references(value: Any) -> list[Any]:
    """What code that has `value` can reach in one step, short of importing."""
    kind = type(value)
    if kind is FunctionType:
        names = value.__globals__.keys() & value.__code__.co_names
        used = [value.__globals__[name] for name in names]
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, *used]
    if issubclass(kind, ModuleType):
        return []
    if kind in (list, tuple, dict, set) and len(value) > _MAX_ITEMS:
        return []
    return gc.get_referents(value)


def _reachable(roots: Collection[Any]) -> Iterator[Any]:
    seen: dict[int, Any] = {}
    stack = list(roots)
    while stack:
        value = stack.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            stack += _references(value)


def remember_generators(*roots: Any) -> Callable[[], None]:
    """Returns a function that puts generators back to their present state.

    Those are the global ones of `random`, NumPy and PyTorch, and those that `roots` refer to.
    """
    undo: list[Callable[[], object]] = [
        partial(random.setstate, random.getstate()),
        partial(np.random.set_state, np.random.get_state(legacy=False)),
    ]
    torch = sys.modules.get("torch")
    for value in _reachable([*roots, getattr(torch, "default_generator", None)]):
        # Unlike isinstance, this never runs a proxy object's `__class__` property.
        kind = type(value)
        if issubclass(kind, np.random.Generator):
            bits = value.bit_generator
            undo.append(partial(setattr, bits, "state", bits.state))
        elif issubclass(kind, np.random.RandomState):
            undo.append(partial(value.set_state, value.get_state(legacy=False)))
        elif issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
            undo.append(partial(value.setstate, value.getstate()))
        elif torch and issubclass(kind, torch.Generator):
            undo.append(partial(value.set_state, value.get_state()))

    def rewind() -> None:
        for step in undo:
            step()

    return rewind
