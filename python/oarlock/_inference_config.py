"""The settings of a predictor, which `CompiledProgram.with_inference_optimize` takes too."""

import os
from enum import Enum
from typing import Any

from oarlock import _core
from oarlock._arguments import only
from oarlock._types import DType, Path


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
