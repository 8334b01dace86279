"""What `oarlock bench` and `oarlock inspect` do. `docs/profiling.md` is the manual.

Each opens its own copy of the model and needs no data. None is no value.
"""

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from oarlock import _core, job
from oarlock._types import Path
from oarlock.job import ModelOptions, _model_call
from oarlock.static._report import CompileReport, report_of
from oarlock.static._strategy import BuildStrategy

__all__ = [
    "BenchOptions",
    "Benchmark",
    "InspectOptions",
    "Inspection",
    "StepOptions",
    "bench",
    "inspect",
    "inspect_data",
]


class StepOptions(ModelOptions, total=False):
    """The keywords that open a model and compile its step."""

    #: Each free size but the batch's.
    length: int | None
    freeze: str | None
    amp: str | Mapping[str, Any] | None
    build_strategy: BuildStrategy | None
    #: Takes each note of what was assumed or changed, instead of standard error.
    on_note: Callable[[str], object] | None


class BenchOptions(StepOptions, total=False):
    """The keywords of `bench`."""

    #: How long to time; by default 5. It times at least five steps.
    seconds: float
    #: Also times each kernel.
    profile: bool
    #: A file for one step as a Chrome trace.
    trace: Path | None


class InspectOptions(StepOptions, total=False):
    """The keywords of `inspect`."""

    #: Plans the training step, instead of prediction.
    train: bool
    #: A file for the optimised graph, for Graphviz.
    dot: Path | None


@dataclass(frozen=True, repr=False)
class _Result:
    plan: CompileReport
    _text: str
    _json: str

    def __repr__(self) -> str:
        return self._text

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        fields: dict[str, Any] = json.loads(self._json)
        return fields


@dataclass(frozen=True, repr=False)
class Benchmark(_Result):
    """The time of a training step, and its `plan`. It prints as the command does.

    Attributes:
        step_ms: The median of the timed steps.
        steps: Their number. Two steps before them warm up.
        first_step_s: The time of the step that compiles.
        peak_mib: The peak resident memory of the whole process since it started.
        loss: That of the last timed step.
        kernel_ms: With `profile`, the median time of each of `plan.kernels`.
    """

    step_ms: float
    steps: int
    first_step_s: float
    peak_mib: float
    loss: float
    kernel_ms: list[float]


@dataclass(frozen=True, repr=False)
class Inspection(_Result):
    """What a model holds, and the `plan` of its step. It prints as the command does.

    Attributes:
        weights: The elements of all weights, frozen ones included.
        contents: What `Tuner.describe` gives. Empty for a ready network.
    """

    batch_size: int
    weights: int
    contents: dict[str, Any]


def _call(model: Path, options: Mapping[str, Any], known: type) -> dict[str, Any]:
    call = _model_call(model, options, known)
    call.setdefault("on_note", lambda note: print(note, file=sys.stderr))
    return call


def bench(model: Path, **options: Unpack[BenchOptions]) -> Benchmark:
    """Times whole training steps of an ONNX file or a ready network, on random batches.

    New weights and dropout follow `oarlock.seed`. After `seed(0)`, the losses are the command's.
    """
    plan, *rest = _core.profiling_bench(_call(model, options, BenchOptions))
    return Benchmark(report_of(plan), *rest)


def inspect(model: Path, **options: Unpack[InspectOptions]) -> Inspection:
    """Plans a step without running it. If a file is refused, the error lists the cuts that work."""
    plan, text, line, batch_size, weights, contents = _core.profiling_inspect(
        _call(model, options, InspectOptions)
    )
    return Inspection(
        report_of(plan), text, line, batch_size, weights, json.loads(contents or "{}")
    )


def inspect_data(model: Path, data: Path, sample: int = 1, **options: Unpack[job.Options]) -> str:
    """The sizes of a language model's data, and one sample, from 1, as the model sees it."""
    return _core.profiling_inspect_data(job._call(model, data, options, job.Options), sample)
