"""Activations by name."""

from collections.abc import Callable

from oarlock._core import Error
from oarlock._variable import Variable
from oarlock.nn import functional


def activation_by_name(name: str) -> Callable[[Variable], Variable]:
    if name not in functional.__all__:
        raise Error(f"nn.functional has no activation called {name!r}")
    function: Callable[[Variable], Variable] = getattr(functional, name)
    return function
