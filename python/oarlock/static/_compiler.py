"""A program with a strategy."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Self

from oarlock import _core
from oarlock._framework import CPUPlace, ReferencePlace, to_place
from oarlock._inference_config import Config
from oarlock._program import Program
from oarlock.static._report import CompileReport, report_of
from oarlock.static._strategy import BuildStrategy, ExecutionStrategy, switches_of


class CompiledProgram:
    """A program with a strategy, which is copied here.

    It compiles at its first run, and from then on belongs to that run's scope and place.
    """

    def __init__(
        self, program_or_graph: Program, build_strategy: BuildStrategy | None = None
    ) -> None:
        switches = {} if build_strategy is None else switches_of(build_strategy)
        self._handle = _core.new_compiled_program(program_or_graph, switches)

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        share_vars_from: "CompiledProgram | None" = None,
        places: Sequence[CPUPlace | ReferencePlace | str] | CPUPlace | None = None,
    ) -> Self:
        """Runs it on several replicas, which give the result of one on the whole batch.

        Call it once, before the first run.

        Args:
            loss_name: Needed by a gradient scale strategy other than the default.
            build_strategy: Replaces the one that this program was made with.
            exec_strategy: Threads, and steps for each run.
            share_vars_from: A data-parallel program that has run by the time this one does. This
                one then uses its scope, and by default as many replicas.
            places: One for each replica in this process. By default `cpu_places()`.
        """
        if not isinstance(exec_strategy, ExecutionStrategy | None):
            raise TypeError(f"expected an ExecutionStrategy, not {type(exec_strategy).__name__}")
        if not isinstance(share_vars_from, CompiledProgram | None):
            raise TypeError("share_vars_from must be a data-parallel CompiledProgram")
        options = asdict(exec_strategy or ExecutionStrategy()) | {
            "loss_name": "" if loss_name is None else loss_name,
            "build_strategy": None if build_strategy is None else switches_of(build_strategy),
            "share_vars_from": share_vars_from,
        }
        _core.with_data_parallel(self, options, _threads_of(places))
        return self

    def with_inference_optimize(self, config: Config) -> Self:
        """Compiles the eval graph as a predictor would, with the weights of its first run."""
        if not isinstance(config, Config):
            raise TypeError(f"expected an inference.Config, not {type(config).__name__}")
        _core.with_inference_optimize(self, config._fields)
        return self

    def report(self) -> CompileReport:
        """The passes, kernels and memory of the latest run."""
        return report_of(_core.report(self))


def _threads_of(places: object) -> list[int | None]:
    if places is None:
        return []
    listed = list(places) if isinstance(places, list | tuple) else [places]
    if not listed:
        raise _core.Error("places cannot be empty")
    return [
        place.threads if isinstance(place, CPUPlace) else None for place in map(to_place, listed)
    ]
