"""Variables and parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from oarlock import _core, _indexing
from oarlock._arguments import refuse_attribute
from oarlock._bridge import Interned
from oarlock._tensor import logic, manipulation, math, reduction
from oarlock._types import Array, ArrayLike, DType, Operand

if TYPE_CHECKING:
    from oarlock.static._program import Block

_Binary = Callable[[Operand, Operand], "Variable"]


def _reflected(function: _Binary) -> _Binary:
    return lambda right, left: function(left, right)


def _expect_bool(*operands: Operand) -> None:
    for operand in operands:
        if (dtype := _core.to_variable(operand).dtype) != np.bool_:
            raise _core.Error(f"the operators &, |, ^ and ~ need bool, not {dtype}")


def _on_bool(function: _Binary) -> _Binary:
    def checked(x: Operand, y: Operand) -> Variable:
        _expect_bool(x, y)
        return function(x, y)

    return checked


class Variable(Interned):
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
        """A free size is a `Size`: a -1 that can stand in other shapes."""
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
    def block(self) -> Block:
        """The block of its program, which is `variable.block.program`."""
        return _core.variable_program(self).global_block()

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
        needed = self.block.program.prune([self])
        return _core.run(_core.new_executor(False, 0), needed, None, [self], None)[0]

    if not TYPE_CHECKING:  # which would let every misspelt name pass

        def __getattr__(self, name: str) -> NoReturn:
            refuse_attribute(self, name, ("backward", "grad", "item"))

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

    def __getitem__(self, key: Any) -> Variable:
        return _indexing.index(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise _core.Error(
            "a variable never changes; build a new one with where, concat or index_add"
        )

    def __iter__(self) -> Iterator[Variable]:
        return iter(self.unbind())

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: Any) -> Variable:  # type: ignore[override]
        return self._compare(logic.equal, other)

    def __ne__(self, other: Any) -> Variable:  # type: ignore[override]
        return self._compare(logic.not_equal, other)

    def _compare(self, function: _Binary, other: Any) -> Variable:
        comparable = isinstance(other, Variable | int | float | np.generic | np.ndarray | list)
        return function(self, other) if comparable else NotImplemented

    def __invert__(self) -> Variable:
        _expect_bool(self)
        return self.logical_not()

    __add__ = math.add
    __radd__ = _reflected(math.add)
    __sub__ = math.subtract
    __rsub__ = _reflected(math.subtract)
    __mul__ = math.multiply
    __rmul__ = _reflected(math.multiply)
    __truediv__ = math.divide
    __rtruediv__ = _reflected(math.divide)
    __floordiv__ = math.floor_divide
    __rfloordiv__ = _reflected(math.floor_divide)
    __mod__ = math.remainder
    __rmod__ = _reflected(math.remainder)
    __pow__ = math.pow
    __rpow__ = _reflected(math.pow)
    __matmul__ = math.matmul
    __rmatmul__ = _reflected(math.matmul)
    __and__ = __rand__ = _on_bool(logic.logical_and)
    __or__ = __ror__ = _on_bool(logic.logical_or)
    __xor__ = __rxor__ = _on_bool(logic.logical_xor)
    __lt__ = logic.less_than
    __le__ = logic.less_equal
    __gt__ = logic.greater_than
    __ge__ = logic.greater_equal
    __neg__ = math.neg
    __abs__ = math.abs

    add = math.add
    subtract = math.subtract
    multiply = math.multiply
    divide = math.divide
    floor_divide = math.floor_divide
    remainder = math.remainder
    mod = math.remainder
    pow = math.pow
    maximum = math.maximum
    minimum = math.minimum
    neg = math.neg
    abs = math.abs
    sign = math.sign
    square = math.square
    reciprocal = math.reciprocal
    sqrt = math.sqrt
    rsqrt = math.rsqrt
    exp = math.exp
    log = math.log
    log1p = math.log1p
    tanh = math.tanh
    sigmoid = math.sigmoid
    erf = math.erf
    sin = math.sin
    cos = math.cos
    floor = math.floor
    ceil = math.ceil
    round = math.round
    matmul = math.matmul
    mm = math.mm
    bmm = math.bmm
    dot = math.dot
    clip = math.clip
    scale = math.scale
    cast = math.cast
    astype = math.cast

    equal = logic.equal
    not_equal = logic.not_equal
    less_than = logic.less_than
    less_equal = logic.less_equal
    greater_than = logic.greater_than
    greater_equal = logic.greater_equal
    logical_and = logic.logical_and
    logical_or = logic.logical_or
    logical_xor = logic.logical_xor
    logical_not = logic.logical_not
    isnan = logic.isnan
    isinf = logic.isinf
    isfinite = logic.isfinite
    where = logic.where
    masked_fill = logic.masked_fill

    sum = reduction.sum
    mean = reduction.mean
    max = reduction.max
    min = reduction.min
    amax = reduction.amax
    amin = reduction.amin
    any = reduction.any
    all = reduction.all
    logsumexp = reduction.logsumexp
    var = reduction.var
    std = reduction.std
    argmax = reduction.argmax
    argmin = reduction.argmin
    cumsum = reduction.cumsum
    topk = reduction.topk

    reshape = manipulation.reshape
    flatten = manipulation.flatten
    transpose = manipulation.transpose
    moveaxis = manipulation.moveaxis
    t = manipulation.t
    expand = manipulation.expand
    expand_as = manipulation.expand_as
    broadcast_to = manipulation.expand
    tile = manipulation.tile
    flip = manipulation.flip
    tril = manipulation.tril
    triu = manipulation.triu
    squeeze = manipulation.squeeze
    unsqueeze = manipulation.unsqueeze
    split = manipulation.split
    chunk = manipulation.chunk
    unbind = manipulation.unbind
    gather = manipulation.gather
    index_select = manipulation.index_select
    index_add = manipulation.index_add
    take_along_axis = manipulation.take_along_axis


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
        """Never."""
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
