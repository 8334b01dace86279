"""ONNX files as layers."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock import _core
from oarlock._bridge import ExactArray, to_array
from oarlock._types import Array, ArrayLike, Path
from oarlock.nn._layer import NativeLayer
from oarlock.static._program import InputSpec


@dataclass(frozen=True)
class Verdict:
    """What training does with one of a file's float values, and why.

    Attributes:
        name: Its name in its module, if the file shows that. Otherwise `stored_name`.
        stored_name: The name of its initializer.
        kind: "weight", "statistic", "buffer" or "constant". Only a weight is trained.
        reason: A clause, such as "it is a mask".
        doubtful: Whether the author's framework may well do otherwise.
    """

    name: str
    stored_name: str
    kind: str
    reason: str
    doubtful: bool


class Network(NativeLayer):
    """The graph of an ONNX file. Its weights and buffers have the names that `verdicts` gives.

    It takes its inputs in order or by name, and gives its only output, or a list of them.
    """

    @property
    def inputs(self) -> list[InputSpec]:
        """In the order that a call takes them."""
        return [InputSpec(*spec) for spec in _core.onnx_inputs(self)]

    @property
    def output_names(self) -> list[str]:
        """In the order that a call gives them."""
        return _core.onnx_output_names(self)

    @property
    def metadata(self) -> dict[str, str]:
        """The file's `metadata_props`."""
        return _core.onnx_metadata(self)

    @property
    def notes(self) -> list[str]:
        """What was assumed, such as a batch size that had to stay fixed, and why."""
        return _core.onnx_notes(self)

    @property
    def verdicts(self) -> list[Verdict]:
        """One for each float value of the file that the outputs need."""
        return [Verdict(*fields) for fields in _core.onnx_verdicts(self)]

    def value_names(self) -> list[str]:
        """Every value that the network can be cut at, in the order of computing."""
        return _core.onnx_value_names(self)

    def constant_names(self) -> list[str]:
        """The float initializers that were taken for constants, and so are not trained."""
        return _core.onnx_constant_names(self)

    def source_of(self, value: str) -> tuple[str, list[str]]:
        """The op that computes a value, and the names of its inputs. For others the op is ""."""
        return _core.onnx_source_of(self, value)

    def cut(self, outputs: str | Sequence[str]) -> Network:
        """A network that gives these values, and shares the weights that they need."""
        return Network(_core.onnx_cut(self, _names(outputs)))

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Builds the graph on variables, or runs it at once on NumPy arrays."""
        names = [str(spec.name) for spec in self.inputs]
        if named and sorted(named) != sorted(names[len(inputs) :]):
            raise TypeError(f"the inputs are {names}, but got {len(inputs)} and {list(named)}")
        given = [*inputs, *(named[name] for name in names if name in named)]
        for index, (value, spec) in enumerate(zip(given, self.inputs, strict=False)):
            if isinstance(value, np.ndarray) and spec.dtype == np.float64:
                given[index] = value.view(ExactArray)
        constants = {}
        for index in map(names.index, _core.onnx_shape_inputs(self)):
            if index < len(given) and isinstance(given[index], np.ndarray):
                constants[index] = _Constant(given[index])
        return super().__call__(*given, constants=constants)

    def forward(self, *inputs: Any, constants: Mapping[int, _Constant] | None = None) -> Any:
        """Adds the graph's ops to the current program."""
        operands = list(inputs)
        for index, constant in (constants or {}).items():
            operands[index] = constant.array
        outputs = _core.layer_call(self, operands)
        return outputs[0] if len(outputs) == 1 else outputs


@dataclass
class _Constant:
    """Keeps an array that decides a shape from becoming a feed."""

    array: Array


def _names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def load(
    model: Path | bytes,
    outputs: str | Sequence[str] | None = None,
    *,
    update_statistics: bool = False,
    free_batch: bool = True,
    fixed_inputs: Mapping[str, ArrayLike] | None = None,
    trainable: str | Sequence[str] | None = None,
) -> Network:
    """Reads an ONNX file, or the bytes of one, as a layer.

    Args:
        model: A path, or the file's contents.
        outputs: The values to give instead of the file's outputs.
        update_statistics: In training, batch norm uses each batch's statistics and updates the
            stored ones.
        free_batch: Makes a batch size that the exporter fixed a free one.
        fixed_inputs: Inputs to fix to these values, such as one that holds a shape.
        trainable: Values to train whatever their verdict, by either of their names.
    """
    options = {
        "outputs": _names(outputs),
        "update_statistics": update_statistics,
        "free_batch": free_batch,
        "fixed_inputs": {name: to_array(value) for name, value in (fixed_inputs or {}).items()},
        "trainable": _names(trainable),
    }
    source = model if isinstance(model, bytes) else os.fspath(model)
    return Network(_core.onnx_load(source, options))


def supported_ops() -> dict[str, str]:
    """Each op that can be imported, with its limits or ""."""
    return _core.onnx_supported_ops()
