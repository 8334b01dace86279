"""Layers as ONNX files."""

import os
from collections.abc import Mapping, Sequence

from oarlock import _core
from oarlock._arguments import only
from oarlock._types import Path
from oarlock.nn._layer import Layer
from oarlock.static._program import Specs, spec_fields


def export(
    layer: Layer,
    path: Path,
    input_spec: Specs = None,
    opset_version: int = 17,
    *,
    output_names: str | Sequence[str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes the layer's eval graph, with its current weights. Free sizes stay free.

    Args:
        layer: Its mode does not change.
        path: Gets the ending `.onnx` unless it has it.
        input_spec: A loaded network needs none.
        opset_version: Only 17.
        output_names: By default a loaded network's own, or else `output`, or `output_0` and so on.
        metadata: Is added to a loaded network's own.
    """
    only("opset_version", opset_version, 17, "convert the file with ONNX's version converter")
    _core.onnx_export(
        layer, os.fspath(path), spec_fields(input_spec), output_names, dict(metadata or {})
    )
