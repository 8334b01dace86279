"""The base of all layers."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar

from oarlock import _core
from oarlock._bridge import to_array
from oarlock._parameters import Attr, InitializerLike, create_layer_parameter
from oarlock._types import Array, ArrayLike, DType
from oarlock._variable import Parameter, Variable
from oarlock.nn._calling import call, tree_leaves

_Sublayer = TypeVar("_Sublayer", bound="Layer")


class Layer:
    """A part of a network: parameters, sublayers, and a `forward` that adds its ops.

    It belongs to no program, so one layer can build many. Called on NumPy arrays, it compiles and
    runs itself and returns arrays, which is for debugging::

        class Block(nn.Layer):
            def __init__(self):
                super().__init__()
                self.up = nn.Linear(64, 256)
                self.down = nn.Linear(256, 64)

            def forward(self, x):
                return x + self.down(self.up(x).tanh())
    """

    # The library's layer holds the parameters and the tree. It refers to Python's layers only
    # weakly, so `_children` keeps them alive.
    _handle: _core.Handle
    _children: dict[str, Layer]
    #: The classes that can stand for a layer which the library made, by its kind.
    _classes: ClassVar[dict[str, type[Layer]]] = {}

    def __init__(self, name_scope: str | None = None, dtype: DType = "float32") -> None:
        self._attach(_core.new_layer(name_scope or type(self).__name__))
        self._dtype = dtype

    def _attach(self, handle: _core.Handle) -> None:
        vars(self).update(_handle=handle, _dtype="float32", _name=None)
        children = _core.layer_children(self)
        vars(self)["_children"] = {name: from_library(child) for name, child in children}

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Adds the layer's ops to the current program. Subclasses override it."""
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        """Builds `forward` on variables, or runs it at once on NumPy arrays."""
        outputs = call(self.forward, inputs, kwargs)
        if variables := tree_leaves(outputs, Variable):
            _core.layer_called(self, variables)  # Model.summary records the output shapes.
        return outputs

    def full_name(self) -> str:
        """Unique in the process: `linear_0`."""
        return _core.layer_full_name(self)

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Attr = None,
        dtype: DType | None = None,
        is_bias: bool = False,
        default_initializer: InitializerLike | None = None,
    ) -> Parameter:
        """A new parameter. Assigning it to an attribute makes it this layer's."""
        dtype = self._dtype if dtype is None else dtype
        return create_layer_parameter(
            self.full_name(), shape, dtype, attr, is_bias, default_initializer
        )

    def add_parameter(self, name: str, parameter: Parameter) -> Parameter:
        """Like assigning it to the attribute `name`."""
        _core.layer_add_parameter(self._expect_initialised(), name, parameter)
        self._children.pop(name, None)
        vars(self).pop(name, None)
        return parameter

    def add_sublayer(self, name: str, sublayer: _Sublayer) -> _Sublayer:
        """Like assigning it to the attribute `name`."""
        if isinstance(sublayer, Layer):
            sublayer._expect_initialised()
        _core.layer_add_sublayer(self._expect_initialised(), name, sublayer)
        self._children[name] = sublayer
        vars(self).pop(name, None)
        return sublayer

    def register_buffer(self, name: str, tensor: ArrayLike, persistable: bool = True) -> None:
        """Adds state that is not trained. With `persistable` it is part of `state_dict`.

        `tensor` is an array, or a variable that depends on no feed.
        """
        value = tensor.numpy() if isinstance(tensor, Variable) else to_array(tensor)
        buffer = self.add_parameter(name, _core.create_buffer(value, f"{self.full_name()}.{name}"))
        if not persistable:
            _core.layer_remove(self, name)
            vars(self)[name] = buffer

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """Each weight once, in the order of adding."""
        return [weight for _, weight in self.named_parameters("", include_sublayers)]

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each weight once, under a name such as `blocks.0.weight`."""
        for name, weight in _core.layer_named_parameters(self, include_sublayers):
            yield _joined(prefix, name), weight

    def named_buffers(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        """The state that is saved but not trained, such as running statistics."""
        for name, state in _core.layer_named_state(self):
            if not state.is_parameter:
                yield _joined(prefix, name), state

    def buffers(self) -> list[Parameter]:
        """`named_buffers` without the names."""
        return [state for _, state in self.named_buffers()]

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """Its own sublayers."""
        return iter(list(self._children.items()))

    def children(self) -> Iterator[Layer]:
        """`named_children` without the names."""
        return (child for _, child in self.named_children())

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False
    ) -> Iterator[tuple[str, Layer]]:
        """Each layer below this one once, parents first."""
        found: dict[int, tuple[str, Layer]] = {id(self): (prefix, self)} if include_self else {}
        for name, child in self.named_children():
            for path, layer in child.named_sublayers(_joined(prefix, name), include_self=True):
                found.setdefault(id(layer), (path, layer))
        return iter(found.values())

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """`named_sublayers` without the names."""
        return [layer for _, layer in self.named_sublayers("", include_self)]

    def apply(self, fn: Callable[[Layer], object]) -> Self:
        """Calls `fn` on each layer below this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def state_dict(self) -> dict[str, Array]:
        """Copies of the weights and the buffers, by name."""
        return {name: state.numpy() for name, state in _core.layer_named_state(self)}

    def set_state_dict(
        self, state_dict: Mapping[str, ArrayLike], *, strict: bool = False
    ) -> tuple[list[str], list[str]]:
        """Loads values by name. A wrong shape is an error, after which nothing has changed.

        Returns:
            The missing names and the unexpected ones. Either kind is a warning, or with `strict`
            an error.
        """
        missing, unexpected = _core.layer_set_state_dict(self, dict(state_dict), strict)
        if missing or unexpected:
            warnings.warn(
                f"the state dict lacks {missing}, and has no use for {unexpected}", stacklevel=2
            )
        return missing, unexpected

    set_dict = set_state_dict
    load_dict = set_state_dict

    @property
    def training(self) -> bool:
        """The mode of the dropout and batch norm ops that it builds from now on."""
        return _core.layer_training(self)

    @training.setter
    def training(self, training: bool) -> None:
        _core.layer_train(self, training)

    def train(self) -> None:
        """Puts this layer and those below it in training mode."""
        self.training = True

    def eval(self) -> None:
        """Puts this layer and those below it in eval mode."""
        self.training = False

    def freeze(self, frozen: bool = True) -> None:
        """Keeps its weights out of the gradients and updates that are built from now on."""
        _core.layer_freeze(self, frozen)

    def _expect_initialised(self) -> Self:
        if "_handle" not in vars(self):
            raise _core.Error(f"{type(self).__name__}.__init__ must first call super().__init__()")
        return self

    def _member(self, name: str) -> Layer | Parameter | None:
        if "_children" not in vars(self):
            return None
        return self._children[name] if name in self._children else _core.layer_parameter(self, name)

    def __getattr__(self, name: str) -> Any:
        member = self._member(name)
        if member is None:
            raise AttributeError(f"{type(self).__name__} has no attribute '{name}'")
        return member

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter):
            self.add_parameter(name, value)
        elif isinstance(value, Layer):
            self.add_sublayer(name, value)
        else:
            if self._member(name) is not None:
                if value is not None:
                    raise TypeError(
                        f"'{name}' is a parameter or a sublayer, so it cannot become a "
                        f"{type(value).__name__}; set_value changes a parameter's numbers"
                    )
                delattr(self, name)
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if self._member(name) is None:
            super().__delattr__(name)
        else:
            _core.layer_remove(self, name)
            self._children.pop(name, None)

    def __repr__(self) -> str:
        return _core.layer_text(self) if "_handle" in vars(self) else super().__repr__()


class Lambda(Layer):
    """A layer that only calls a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *inputs: Any) -> Any:
        """Calls the function."""
        return self._function(*inputs)


class NativeLayer(Layer):
    """A layer whose parameters and `forward` are the C++ library's."""

    def __init__(self, handle: _core.Handle, name: str | None = None) -> None:
        self._attach(handle)
        self._name = name

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("oarlock."):
            Layer._classes[cls.__name__] = cls

    def forward(self, *inputs: Any) -> Any:
        """Adds the layer's ops to the current program."""
        (output,) = _core.layer_call(self, inputs)
        return _core.label(output, self._name)

    def __getattr__(self, name: str) -> Any:
        if name in ("weight", "bias"):
            return self._member(name)  # This is None if the layer was made without it.
        return super().__getattr__(name)


def from_library(handle: _core.Handle) -> Layer:
    """The Python layer for one that the library made."""
    layer = object.__new__(Layer._classes.get(_core.layer_kind(handle), NativeLayer))
    layer._attach(handle)
    return layer


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
