"""Programs as ONNX files."""

import os
from collections.abc import Sequence
from typing import Any

from oarlock import _core
from oarlock._program import Program
from oarlock._types import Path
from oarlock._variable import Variable
from oarlock.static._executor import Executor


def save_inference_model(
    path_prefix: Path,
    feed_vars: Variable | Sequence[Variable],
    fetch_vars: Variable | Sequence[Variable],
    executor: Executor | None = None,
    *,
    program: Program | None = None,
    clip_extra: bool = True,
) -> None:
    """Writes `<path_prefix>.onnx`: the eval graph from the feeds to the fetches.

    Args:
        path_prefix: Its folder is made if need be.
        feed_vars: The model's inputs, under their names. The graph is cut at one that is no data.
        fetch_vars: The model's outputs, under their names.
        executor: Not needed, since the weights are those of `global_scope()`.
        program: By default that of the fetches.
        clip_extra: The file has no settings of training either way.
    """
    _core.save_inference_model(os.fspath(path_prefix), feed_vars, fetch_vars, program)


def load_inference_model(path_prefix: Path, executor: Executor | None = None) -> list[Any]:
    """Reads `<path_prefix>.onnx`, and returns `[program, feed_names, fetch_vars]`.

    The program has its weights, so any executor can run it in any scope.
    """
    return list(_core.load_inference_model(os.fspath(path_prefix)))
