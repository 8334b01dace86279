"""Running programs."""

from collections.abc import Sequence
from typing import Any

from oarlock import _core
from oarlock._arguments import only
from oarlock._framework import CPUPlace, ReferencePlace, to_place
from oarlock._program import Program
from oarlock._types import ArrayLike
from oarlock._variable import Variable
from oarlock.static._compiler import CompiledProgram
from oarlock.static._scope import Scope


class Executor:
    """Runs programs, one at a time, in one block of memory that grows to fit the largest."""

    def __init__(self, place: CPUPlace | ReferencePlace | str | None = None) -> None:
        self.place = place = CPUPlace() if place is None else to_place(place)
        threads = place.threads if isinstance(place, CPUPlace) else 0
        self._handle = _core.new_executor(isinstance(place, ReferencePlace), threads)

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: dict[str, ArrayLike] | Sequence[dict[str, ArrayLike]] | None = None,
        fetch_list: Variable | str | Sequence[Variable | str] | None = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
        return_merged: bool = True,
    ) -> list[Any]:
        """One step: computes `fetch_list`, and makes every state change in the program.

        Other Python threads run meanwhile. A step that is refused changes no state.

        Args:
            program: By default `default_main_program()`.
            feed: Arrays, lists or DLPack objects by name. One that is dense and has the declared
                dtype is not copied. A conversion that would change an integer is an error.
                A data-parallel program splits it along the batch, or takes a list with one dict
                for each replica.
            fetch_list: Variables or names. A parameter gives its value after the step.
            feed_var_name: Has no effect, since feeds need no variable to hold them.
            fetch_var_name: Has no effect either.
            scope: By default `global_scope()`.
            return_numpy: The results are NumPy arrays either way.
            use_program_cache: Compiled programs are kept either way.
            use_prune: Not supported; run `program.prune(targets)` instead.
            return_merged: False gives, for each fetch of a data-parallel program, a list with
                each replica's array.

        Returns:
            An array for each fetch. They are the caller's: no later step changes them.
        """
        if use_prune:
            only("use_prune", use_prune, False, "run program.prune(targets) instead")
        if program is None:
            program = _core.default_main_program()
        if isinstance(program, CompiledProgram):
            if isinstance(feed, list | tuple) or not return_merged:
                return _core.run_replicas(self, program, feed, fetch_list, scope, return_merged)
        else:
            only("return_merged", return_merged, True, "it needs with_data_parallel")
        return _core.run(self, program, feed, fetch_list, scope)

    def __repr__(self) -> str:
        return f"Executor({self.place})"
