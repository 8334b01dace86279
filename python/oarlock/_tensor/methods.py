"""Makes the tensor functions operators and methods of Variable."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from oarlock import _core
from oarlock._methods import VariableMethods
from oarlock._program import Block
from oarlock._tensor import indexing, logic, manipulation, math, reduction
from oarlock._variable import Operand, Variable

_Binary = Callable[[Operand, Operand], Variable]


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


def _comparison(function: _Binary) -> Callable[[Operand, Any], Variable]:
    """Leaves what is not numeric to Python, so that `variable == None` is simply False."""

    def compare(x: Operand, other: Any) -> Variable:
        numeric = isinstance(other, Variable | int | float | np.generic | np.ndarray | list)
        return function(x, other) if numeric else NotImplemented

    return compare


def _invert(x: Operand) -> Variable:
    _expect_bool(x)
    return logic.logical_not(x)


def _iterate(x: Operand) -> Iterator[Variable]:
    return iter(manipulation.unbind(x))


class Methods:
    """Each attribute becomes one of Variable. A new method is one more line here."""

    @property
    def block(self) -> Block:
        """The block of its program, which is `variable.block.program`."""
        return _core.variable_program(self).global_block()

    def __hash__(self) -> int:
        return id(self)

    __getitem__ = indexing.index
    __iter__ = _iterate
    __invert__ = _invert
    __eq__ = _comparison(logic.equal)  # type: ignore[assignment]
    __ne__ = _comparison(logic.not_equal)  # type: ignore[assignment]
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
    amax = reduction.max
    amin = reduction.min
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


def install() -> None:
    """Called once, when the package is imported."""
    for name, method in vars(Methods).items():
        if callable(method) or isinstance(method, property):
            setattr(VariableMethods, name, method)
