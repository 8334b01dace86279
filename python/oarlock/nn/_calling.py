"""Calls a layer's `forward`: on variables it adds ops, and on arrays it runs eagerly."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from oarlock import _core
from oarlock._bridge import guarded, layer_results, to_default_float
from oarlock._types import Array
from oarlock._variable import Variable

# Inside a forward, an array is a constant of the program that is being built.
_building = ContextVar("building", default=False)


def call(forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = (args, kwargs)
    run_eagerly = (
        not _building.get() and tree_leaves(given, np.ndarray) and not tree_leaves(given, Variable)
    )
    token = _building.set(True)
    try:
        return _run(forward, given) if run_eagerly else forward(*args, **kwargs)
    finally:
        _building.reset(token)


def _run(forward: Callable[..., Any], given: Any) -> Any:
    program = _core.new_program()
    feed: dict[str, Array] = {}

    def declare(array: Array) -> Variable:
        name = f"input_{len(feed)}"
        feed[name] = to_default_float(array)
        return _core.data(name, feed[name].shape, feed[name].dtype)

    with guarded(_core.enter_program(program, _core.new_program())):
        args, kwargs = _tree_map(given, np.ndarray, declare)
        outputs = forward(*args, **kwargs)
    executor = _core.new_executor(False, 0)
    results = _core.run(executor, program, feed, tree_leaves(outputs, Variable), None)
    if program.all_parameters():
        layer_results.update({id(array): array for array in results})
    return _tree_map(outputs, Variable, lambda _: results.pop(0))


def _tree_map(tree: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Nested lists, tuples and dicts, with each leaf of the given kind replaced."""
    if isinstance(tree, kind):
        return replace(tree)
    if type(tree) is dict:
        return {key: _tree_map(item, kind, replace) for key, item in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(_tree_map(item, kind, replace) for item in tree)
    return tree


def tree_leaves(tree: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    _tree_map(tree, kind, found.append)
    return found
