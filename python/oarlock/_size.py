"""Sizes that depend on a feed."""

from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np

from oarlock import _core

_Function = Callable[[Any, Any], Any]


def _operators(on_sizes: _Function | None, on_values: _Function) -> tuple[_Function, _Function]:
    """An operator and its reflection. Integers give a size, and other numbers a variable."""

    def apply(left: object, right: object) -> Any:
        if on_sizes and isinstance(left, int | np.integer) and isinstance(right, int | np.integer):
            return on_sizes(left, right)
        return on_values(left, right)

    return apply, lambda right, left: apply(left, right)


class Size(int):
    """A free size in a variable's `shape`. It prints and compares as -1, but remembers its symbol.

    So does the result of arithmetic on it, which makes this work for any batch and length::

        B, T, C = x.shape
        heads = x.reshape([B, T, H, C // H])
        rows = x.reshape([B * T, C])
    """

    _handle: _core.Handle
    __array_ufunc__ = None  # NumPy's numbers then leave the arithmetic to this class.

    @property
    def symbol(self) -> str:
        """The expression that it stands for, such as `x.0*x.1`."""
        return _core.size_text(self)

    __add__, __radd__ = _operators(_core.size_add, _core.add)
    __sub__, __rsub__ = _operators(_core.size_subtract, _core.subtract)
    __floordiv__, __rfloordiv__ = _operators(_core.size_divide, _core.floor_divide)
    __mod__, __rmod__ = _operators(lambda a, b: a - a // b * b, _core.remainder)
    __truediv__, __rtruediv__ = _operators(None, _core.divide)
    __pow__, __rpow__ = _operators(None, _core.pow)  # type: ignore[assignment]
    __mul__, __rmul__ = _operators(_core.size_multiply, _core.multiply)

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __neg__(self) -> int:
        return _core.size_subtract(0, self)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Any:
        return _core.abs(self)

    def __float__(self) -> NoReturn:
        raise _core.Error(
            f"the size {self.symbol} depends on a feed, so it has no value yet; "
            "oarlock.cast(size, 'float32') makes a variable of it"
        )

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (-1,)

    def __copy__(self) -> Self:
        return self
