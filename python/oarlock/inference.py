"""Running a trained model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any

from oarlock import _core
from oarlock._arguments import only
from oarlock._types import Array, ArrayLike, DType, Path
from oarlock.static._program import Specs, spec_fields
from oarlock.static._report import CompileReport, report_of

if TYPE_CHECKING:
    from oarlock.nn._layer import Layer

__all__ = [
    "AnalysisConfig",
    "Config",
    "NativeConfig",
    "PrecisionType",
    "Predictor",
    "Tensor",
    "create_predictor",
]


class PrecisionType(Enum):
    """The dtype that weight matrices and filters are rounded to."""

    Float32 = "float32"
    Half = "float16"
    Bfloat16 = "bfloat16"


class Config:
    """What a predictor runs, and how. Every pass starts on."""

    def __init__(self, model: Path | None = None) -> None:
        self._fields: dict[str, Any] = {
            "model": "",
            "model_bytes": b"",
            "threads": 0,
            "optimize": True,
            "passes": {},
            "precision": "float32",
        }
        if model is not None:
            self.set_model(model)

    def _set(self, **changes: object) -> None:
        _core.check_config(self._fields | changes | {"model_bytes": b""})
        self._fields |= changes

    def set_model(self, model: Path) -> None:
        """An ONNX file, or the prefix that it was saved under."""
        self._set(model=os.fspath(model), model_bytes=b"")

    def set_model_buffer(self, content: bytes | bytearray | memoryview) -> None:
        """The bytes of an ONNX file."""
        self._set(model="", model_bytes=bytes(memoryview(content)))

    def set_cpu_math_library_num_threads(self, threads: int) -> None:
        """For each predictor and each clone. 0 is the usable cores, or OMP_NUM_THREADS."""
        self._set(threads=threads)

    def cpu_math_library_num_threads(self) -> int:
        """What was set."""
        return int(self._fields["threads"])

    def switch_ir_optim(self, on: bool = True) -> None:
        """Switches the passes that were not switched by name."""
        self._set(optimize=on)

    def ir_optim(self) -> bool:
        """Whether those passes are on."""
        return bool(self._fields["optimize"])

    def all_passes(self) -> dict[str, bool]:
        """The passes that can be switched, and whether each is on."""
        named = self._fields["passes"]
        return {name: named.get(name, self.ir_optim()) for name in _core.inference_passes()}

    def delete_pass(self, name: str) -> None:
        """Turns a pass off. An unknown name is an error."""
        self._set(passes=self._fields["passes"] | {name: False})

    def enable_pass(self, name: str) -> None:
        """Turns a pass on. An unknown name is an error."""
        self._set(passes=self._fields["passes"] | {name: True})

    def enable_memory_optim(self, on: bool = True) -> None:
        """Switches `memory_optimize_pass`."""
        self._set(passes=self._fields["passes"] | {"memory_optimize_pass": on})

    def set_precision(self, precision: PrecisionType | DType) -> None:
        """float32, bfloat16 or float16. Rounds weight matrices and filters, and nothing else."""
        self._set(precision=precision.value if isinstance(precision, PrecisionType) else precision)

    def enable_use_gpu(self, memory_pool_init_size_mb: int = 0, device_id: int = 0) -> None:
        """An error: there is no CUDA backend."""
        _core.cuda_place(device_id)

    def disable_gpu(self) -> None:
        """A predictor runs on the CPU either way."""

    def switch_use_feed_fetch_ops(self, on: bool = True) -> None:
        """Only False is accepted, as Paddle's handles need it."""
        only("use_feed_fetch_ops", on, False, "use the handles, or pass the inputs to run")


AnalysisConfig = Config


class NativeConfig(Config):
    """A Config in which every pass starts off."""

    def __init__(self, model: Path | None = None) -> None:
        super().__init__(model)
        self.switch_ir_optim(False)


class Tensor:
    """One input or output of a predictor."""

    def __init__(self, handle: _core.Handle) -> None:
        self._handle = handle

    def name(self) -> str:
        """Its name in the model."""
        return _core.handle_name(self)

    def type(self) -> DType:
        """Its dtype."""
        return _core.handle_type(self)

    def shape(self) -> list[int]:
        """That of its value; without one, as declared, with -1 for a free size."""
        return _core.handle_shape(self)

    def reshape(self, shape: Sequence[int]) -> None:
        """The shape that an input's next value will have, which may then come flat."""
        _core.handle_reshape(self, shape)

    def copy_from_cpu(self, data: ArrayLike) -> None:
        """Gives an input a copy of the array, in the input's dtype."""
        _core.handle_copy_in(self, data)

    def copy_to_cpu(self) -> Array:
        """A copy of its value: an output's is that of the latest run."""
        return _core.handle_copy_out(self)


Inputs = Sequence[ArrayLike] | Mapping[str, ArrayLike]


class Predictor:
    """A model, compiled for inference. Other Python threads run while it does."""

    def __init__(self, handle: _core.Handle) -> None:
        self._handle = handle

    def get_input_names(self) -> list[str]:
        """In the order that `run` takes them."""
        return _core.predictor_inputs(self)

    def get_output_names(self) -> list[str]:
        """In the order that `run` gives them."""
        return _core.predictor_outputs(self)

    def get_input_handle(self, name: str) -> Tensor:
        """The input of this name."""
        return Tensor(_core.input_handle(self, name))

    def get_output_handle(self, name: str) -> Tensor:
        """The output of this name."""
        return Tensor(_core.output_handle(self, name))

    def metadata(self) -> dict[str, str]:
        """The model file's."""
        return _core.predictor_metadata(self)

    def run(self, inputs: Inputs | None = None) -> list[Array]:
        """Returns the outputs for a list or a dict of inputs, which are read where they lie.

        Without `inputs` it runs from the input handles to the output handles, and returns [].
        """
        if inputs is not None:
            return _core.predictor_run_on(self, self._in_order(inputs))
        _core.predictor_run(self)
        return []

    def clone(self) -> Predictor:
        """For another thread: it shares the weights, and has its own handles and arena."""
        return Predictor(_core.predictor_clone(self))

    def report(self) -> CompileReport:
        """The passes, kernels and memory of the latest run."""
        return report_of(_core.predictor_report(self))

    def profile(self, inputs: Inputs) -> list[float]:
        """Runs, and returns the seconds of each of `report().kernels`."""
        return _core.predictor_profile(self, self._in_order(inputs))

    def _in_order(self, inputs: Inputs) -> list[ArrayLike]:
        if isinstance(inputs, list | tuple):
            return list(inputs)
        if not isinstance(inputs, Mapping):
            raise TypeError(f"expected a list or a dict of arrays, not {type(inputs).__name__}")
        names = self.get_input_names()
        if sorted(inputs) != sorted(names):
            raise _core.Error(f"the model takes {names}, but got {list(inputs)}")
        return [inputs[name] for name in names]


def create_predictor(
    config: Config, network: Layer | None = None, input_spec: Specs = None
) -> Predictor:
    """Loads the config's model; or takes `network` in eval mode, with its present weights."""
    if not isinstance(config, Config):
        raise TypeError(f"expected an inference.Config, not {type(config).__name__}")
    if network is None and input_spec is not None:
        raise _core.Error("input_spec describes a network's inputs, but no network was given")
    return Predictor(_core.new_predictor(config._fields, network, spec_fields(input_spec)))
