"""Comparisons and logic, element by element."""

from oarlock import _core
from oarlock._variable import Operand, Variable


def equal(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x == y."""
    return _core.label(_core.equal(x, y), name)


def not_equal(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x != y."""
    return _core.label(_core.not_equal(x, y), name)


def less_than(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x < y."""
    return _core.label(_core.less_than(x, y), name)


def less_equal(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x <= y."""
    return _core.label(_core.less_equal(x, y), name)


def greater_than(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x > y."""
    return _core.label(_core.greater_than(x, y), name)


def greater_equal(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """x >= y."""
    return _core.label(_core.greater_equal(x, y), name)


def logical_and(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """True where both are."""
    return _core.label(_core.logical_and(x, y), name)


def logical_or(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """True where either is."""
    return _core.label(_core.logical_or(x, y), name)


def logical_xor(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """True where just one is."""
    return _core.label(_core.logical_xor(x, y), name)


def logical_not(x: Operand, name: str | None = None) -> Variable:
    """True where `x` is false."""
    return _core.label(_core.logical_not(x), name)


def isnan(x: Operand, name: str | None = None) -> Variable:
    """True where `x` is NaN."""
    return _core.label(not_equal(x, x), name)


def isinf(x: Operand, name: str | None = None) -> Variable:
    """True where `x` is infinite."""
    return _core.label(equal(_core.abs(x), float("inf")), name)


def isfinite(x: Operand, name: str | None = None) -> Variable:
    """True where `x` is neither infinite nor NaN."""
    return _core.label(less_than(_core.abs(x), float("inf")), name)


def where(condition: Operand, x: Operand, y: Operand, name: str | None = None) -> Variable:
    """`x` where the condition holds, and `y` elsewhere."""
    return _core.label(_core.where(condition, x, y), name)


def masked_fill(x: Operand, mask: Operand, value: Operand, name: str | None = None) -> Variable:
    """`value` where the mask is true, and `x` elsewhere."""
    return _core.label(where(_core.cast(mask, "bool"), value, x), name)
