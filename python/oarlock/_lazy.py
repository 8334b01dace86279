"""Parameters that get their storage late."""

from typing import Self

from oarlock import _core
from oarlock._program import Program


class LazyGuard:
    """Parameters that this thread makes under it have a shape and an initializer, but no storage.

    They get it from `initialize()`, from `startup_program`, from a load, or from the first run that
    reads them. Their values are the same as without the guard, in any order::

        with ol.LazyGuard():
            network = ol.nn.Linear(65536, 65536)
    """

    def __init__(self) -> None:
        self._open: list[_core.Handle] = []
        self._outermost: _core.Handle | None = None

    def __enter__(self) -> Self:
        self._open.append(_core.enter_lazy())
        self._outermost = self._open[0]
        return self

    def __exit__(self, *error: object) -> None:
        _core.lazy_close(self._open.pop())

    @property
    def startup_program(self) -> Program:
        """Sets all that its latest `with` block made to its first value, even if it has a value."""
        if self._outermost is None:
            raise _core.Error("this LazyGuard has not been used in a `with` statement yet")
        return _core.lazy_startup_program(self._outermost)
