"""Variables and parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from oarlock import _core
from oarlock._arguments import raise_missing_attribute
from oarlock._bridge import Interned
from oarlock._methods import VariableMethods
from oarlock._types import Array, ArrayLike, DType


class Variable(Interned, VariableMethods):
    """A value in a program. It has a shape and a dtype, and gets its numbers in `Executor.run`.

    Operators, indexing and most tensor functions work on it as methods: `x[:, 0].exp().mean()`.
    """

    __array_ufunc__ = None  # `array + variable` then comes to `__radd__`.

    def __init__(self) -> None:
        raise TypeError("variables come from static.data, create_parameter, to_tensor and ops")

    @property
    def name(self) -> str:
        """Unique in its program. Feeds and fetches go by it."""
        return _core.variable_name(self)

    @name.setter
    def name(self, name: str) -> None:
        _core.variable_set_name(self, name)

    @property
    def shape(self) -> tuple[int, ...]:
        """A free size is a `Size`: it prints as -1, and can be used in other shapes."""
        return tuple(_core.variable_shape(self))

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's dtype, so it also equals its name. For bfloat16, just the name."""
        return _core.variable_dtype(self)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def stop_gradient(self) -> bool:
        """When set, no gradient flows through this variable. Feeds start with it set."""
        return _core.variable_stop_gradient(self)

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        _core.variable_set_stop_gradient(self, stop)

    @property
    def persistable(self) -> bool:
        """Whether it is a parameter or other state, which outlasts a run."""
        return isinstance(self, Parameter) or _core.variable_parameter(self) is not None

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        if persistable != self.persistable:
            raise _core.Error(
                "persistable cannot change: any variable can be fetched as it is, "
                "and create_global_var makes state"
            )

    @property
    def is_data(self) -> bool:
        """Whether it is a feed."""
        return _core.variable_is_data(self)

    @property
    def T(self) -> Variable:  # noqa: N802
        """With its axes in reverse order."""
        return self.transpose(range(self.ndim)[::-1])

    def dim(self) -> int:
        """The number of axes."""
        return self.ndim

    def detach(self) -> Variable:
        """The same value, with no gradient."""
        return _core.detach(self)

    def numpy(self) -> Array:
        """Computes the value now, which works if it depends on no feed."""
        needed = _core.program_prune(_core.variable_program(self), [self])
        return _core.run(_core.new_executor(False, 0), needed, None, [self], None)[0]

    # A type checker that saw this method would accept every misspelt attribute.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise_missing_attribute(self, name, ("backward", "grad", "item"))

    def __repr__(self) -> str:
        return _core.variable_text(self)

    def __bool__(self) -> NoReturn:
        raise _core.Error(
            f"'{self.name}' has no value while the program is being built, so `if`, `and`, `or` "
            "and `in` cannot test it; use oarlock.where to choose by data, or `is` to compare "
            "variables themselves"
        )

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        raise _core.Error(
            f"'{self.name}' has no value while the program is being built; fetch it with "
            "Executor.run, or join variables with oarlock.stack"
        )

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise _core.Error(
            "a variable never changes; build a new one with where, concat or index_add"
        )


#: Numbers take on the dtype of the variables beside them, and arrays become constants.
Operand: TypeAlias = Variable | float | np.generic | Array | Sequence[Any]


class Parameter(Variable):
    """State that outlasts a run: a weight, a running statistic, an optimizer's moment.

    It belongs to no program, and stands for its value in whichever is current. Made under a program
    guard or after `enable_static`, it gets a value in each scope that runs the startup program.
    Made otherwise, it has one value of its own: at once, unless a LazyGuard defers it.
    """

    @property
    def name(self) -> str:
        """Its name in programs and scopes."""
        return _core.parameter_name(self)

    @name.setter
    def name(self, name: str) -> None:
        raise _core.Error(f"'{self.name}' keeps its name; give one with ParamAttr(name=...)")

    @property
    def shape(self) -> tuple[int, ...]:
        """Its sizes, which are all fixed."""
        return tuple(_core.parameter_shape(self))

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's dtype, so it also equals its name. For bfloat16, just the name."""
        return _core.parameter_dtype(self)

    @property
    def trainable(self) -> bool:
        """Whether the gradients and updates that are built from now on include it."""
        return _core.parameter_trainable(self)

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        _core.parameter_set_trainable(self, trainable)

    @property
    def stop_gradient(self) -> bool:
        """The opposite of `trainable`."""
        return not self.trainable

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self.trainable = not stop

    @property
    def is_parameter(self) -> bool:
        """False for state that no optimizer is meant to touch."""
        return _core.parameter_is_weight(self)

    @property
    def is_data(self) -> bool:
        """Always False, since a parameter is not a feed."""
        return False

    def numpy(self) -> Array:
        """A copy of the value: its own, or the one in `static.global_scope()`."""
        return _core.parameter_value(self)

    def set_value(self, value: ArrayLike) -> None:
        """Stores a copy of `value`, which must have its shape."""
        _core.parameter_set_value(self, value)

    def is_initialized(self) -> bool:
        """Whether it has a value."""
        return _core.parameter_is_initialized(self)

    def initialize(self) -> None:
        """Gives a parameter from a LazyGuard its first value, unless it has a value."""
        _core.parameter_initialize(self)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        kind = "parameter" if self.is_parameter else "state"
        return f"{kind} {self.name}: {self.dtype}{list(self.shape)}"
