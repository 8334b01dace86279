"""Running a trained model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from oarlock import _core
from oarlock._inference_config import Config, PrecisionType
from oarlock._types import Array, ArrayLike, DType, Path
from oarlock.nn._layer import Layer
from oarlock.static._program import Specs, spec_fields
from oarlock.static._report import CompileReport, report_of

__all__ = [
    "AnalysisConfig",
    "Config",
    "NativeConfig",
    "PrecisionType",
    "Predictor",
    "Tensor",
    "create_predictor",
]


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
