"""Making parameters and state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from oarlock import _core
from oarlock._types import DType
from oarlock._variable import Parameter, Variable
from oarlock.regularizer import WeightDecayRegularizer

#: Builds a first value, of the given shape and dtype, out of ordinary ops.
InitializerLike: TypeAlias = Callable[[list[int], np.dtype[Any]], Variable]


@dataclass
class ParamAttr:
    """How to make and train one parameter.

    Attributes:
        name: Parameters of one name that are made under a program guard share a value.
        initializer: Replaces the layer's default.
        learning_rate: Multiplies the optimizer's rate.
        regularizer: Replaces the optimizer's weight decay.
        trainable: A frozen parameter gets no gradient and no update.
        do_model_average: Only for Paddle's ModelAverage, which Oarlock does not have.
        need_clip: Whether the optimizer's `grad_clip` applies to it.
    """

    name: str | None = None
    initializer: InitializerLike | None = None
    learning_rate: float = 1.0
    regularizer: WeightDecayRegularizer | None = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True


#: A ParamAttr, or just one of its fields. False tree_leaves an optional parameter out.
Attr: TypeAlias = ParamAttr | str | InitializerLike | WeightDecayRegularizer | bool | None


def to_param_attr(attr: Attr) -> ParamAttr:
    if attr is None or attr is True:
        return ParamAttr()
    if isinstance(attr, ParamAttr):
        return attr
    if isinstance(attr, str):
        return ParamAttr(name=attr)
    if isinstance(attr, WeightDecayRegularizer):
        return ParamAttr(regularizer=attr)
    if attr is False:
        raise _core.Error("this parameter cannot be left out, so its attr cannot be False")
    if not callable(attr):
        raise TypeError(f"expected a ParamAttr, a name or an initializer, not {attr!r}")
    return ParamAttr(initializer=attr)


def attr_options(weight: Attr, bias: Attr, optional_weight: bool = False) -> dict[str, Any]:
    """A layer's `weight_attr` and `bias_attr`, as the library's options have them."""
    options: dict[str, Any] = {"bias": False}
    if bias is not False:
        options = {"bias_attr": to_param_attr(bias)}
    if weight is False and optional_weight:
        return options | {"weight": False}
    return options | {"weight_attr": to_param_attr(weight)}


def _zeros(shape: list[int], dtype: np.dtype[Any]) -> Variable:
    return _core.full(shape, 0, dtype)


def create_layer_parameter(
    owner: str,
    shape: Sequence[int],
    dtype: DType,
    attr: Attr,
    is_bias: bool = False,
    default_initializer: InitializerLike | None = None,
) -> Parameter:
    """A parameter that is called `<owner>.w_0` or `<owner>.b_0`, unless `attr` names it."""
    given = to_param_attr(attr)
    initializer = given.initializer or default_initializer or (_zeros if is_bias else None)
    stem = owner + (".b" if is_bias else ".w")
    return _core.create_parameter(shape, dtype, replace(given, initializer=initializer), stem)


def create_parameter(
    shape: Sequence[int],
    dtype: DType,
    name: str | None = None,
    attr: Attr = None,
    is_bias: bool = False,
    default_initializer: InitializerLike | None = None,
) -> Parameter:
    """A trainable parameter. By default it starts Xavier-uniform, or as a bias at zero."""
    owner = name or _core.unique_name("create_parameter")
    return create_layer_parameter(
        owner, shape, dtype, name if attr is None else attr, is_bias, default_initializer
    )


def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: DType,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Parameter:
    """State that starts at `value` and is not trained. `oarlock.assign` changes it.

    It is always persistable, and on the CPU.
    """
    return _core.create_state(shape, dtype, value, name or _core.unique_name("global_var"))
