"""Functions that create variables: constants and random numbers."""

import math
from collections.abc import Sequence

import numpy as np

from oarlock import _core
from oarlock._arguments import only
from oarlock._bridge import to_array, to_default_float
from oarlock._types import ArrayLike, DType, Ints
from oarlock._variable import Operand, Variable


def full(
    shape: Ints, fill_value: Operand, dtype: DType | None = None, name: str | None = None
) -> Variable:
    """`fill_value` everywhere; float32 by default."""
    return _core.label(_core.full(shape, fill_value, _or_float32(dtype)), name)


def zeros(shape: Ints, dtype: DType | None = None, name: str | None = None) -> Variable:
    """Zeros; float32 by default."""
    return _core.label(full(shape, 0, dtype), name)


def ones(shape: Ints, dtype: DType | None = None, name: str | None = None) -> Variable:
    """Ones; float32 by default."""
    return _core.label(full(shape, 1, dtype), name)


def full_like(
    x: Variable, fill_value: Operand, dtype: DType | None = None, name: str | None = None
) -> Variable:
    """`fill_value` in the shape of `x`, and by default its dtype."""
    return _core.label(full(x.shape, fill_value, x.dtype if dtype is None else dtype), name)


def zeros_like(x: Variable, dtype: DType | None = None, name: str | None = None) -> Variable:
    """Zeros in the shape of `x`."""
    return _core.label(full_like(x, 0, dtype), name)


def ones_like(x: Variable, dtype: DType | None = None, name: str | None = None) -> Variable:
    """Ones in the shape of `x`."""
    return _core.label(full_like(x, 1, dtype), name)


def rand(shape: Ints, dtype: DType | None = None, name: str | None = None) -> Variable:
    """Uniform on [0, 1); new numbers at each run."""
    return _core.label(uniform(shape, dtype, 0, 1), name)


def randn(shape: Ints, dtype: DType | None = None, name: str | None = None) -> Variable:
    """Standard normal; new numbers at each run."""
    return _core.label(_core.normal(shape, 0, 1, _or_float32(dtype)), name)


def normal(
    mean: float = 0.0, std: float = 1.0, shape: Sequence[int] = (), name: str | None = None
) -> Variable:
    """Normal, as float32; new numbers at each run."""
    return _core.label(_core.normal(shape, mean, std, "float32"), name)


def uniform(
    shape: Ints,
    dtype: DType | None = None,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    name: str | None = None,
) -> Variable:
    """Uniform on [min, max); new numbers at each run."""
    only("seed", seed, 0, "call oarlock.seed instead")
    return _core.label(_core.uniform(shape, min, max, _or_float32(dtype)), name)


def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    dtype: DType | None = None,
    name: str | None = None,
) -> Variable:
    """From `start` up to `end`, which is left out. Either may be a free size."""
    if end is None:
        start, end = 0, start
    if step == 0:
        raise _core.Error("arange: the step cannot be 0")
    whole = all(isinstance(number, int | np.integer) for number in (start, end, step))
    if whole:
        count = (end - start + step - (1 if step > 0 else -1)) // step
    else:
        count = math.ceil((float(end) - float(start)) / step)
    if not hasattr(count, "symbol"):
        count = max(count, 0)
    values = _core.arange(count, "int64" if whole else "float64")
    if start != 0 or step != 1:
        values = values * step + start
    default = "int64" if whole else "float32"
    return _core.label(values.astype(default if dtype is None else dtype), name)


def eye(
    num_rows: int,
    num_columns: int | None = None,
    dtype: DType | None = None,
    name: str | None = None,
) -> Variable:
    """Ones on the diagonal, and zeros elsewhere."""
    columns = arange(num_rows if num_columns is None else num_columns)
    diagonal = arange(num_rows).unsqueeze(1) == columns
    return _core.label(diagonal.astype(_or_float32(dtype)), name)


def to_tensor(
    data: ArrayLike, dtype: DType | None = None, place: None = None, stop_gradient: bool = True
) -> Variable:
    """A constant. Arrays keep their dtype, and Python's floats become float32."""
    only("place", place, None, "the Executor's place decides")
    if hasattr(data, "_handle"):
        return _core.to_variable(data) if dtype is None else _core.cast(data, dtype)
    array = (
        to_array(data) if dtype is not None or hasattr(data, "dtype") else to_default_float(data)
    )
    result = _core.constant(array if dtype is None else _core.converted(array, dtype))
    result.stop_gradient = stop_gradient
    return result


def assign(x: ArrayLike, output: Variable | None = None) -> Variable:
    """Makes `x` the value of the parameter or state `output`, for later ops and later runs.

    Without `output`, it gives a new variable with the present value of `x`.
    """
    if output is None:
        return _core.identity(x)
    if not output.persistable:
        raise _core.Error(
            f"assign: '{output.name}' is no parameter or state, and other variables never change; "
            "use the result of the op instead"
        )
    _core.assign(x, output)
    return output


def _or_float32(dtype: DType | None) -> DType:
    return "float32" if dtype is None else dtype
