"""Layers that hold lists."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

from oarlock import _core
from oarlock._variable import Parameter
from oarlock.nn._layer import Layer


class LayerList(Layer):
    """Sublayers named 0, 1, 2 and so on, for the layer that owns the list to call."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(sublayers or ())

    def append(self, sublayer: Layer) -> Self:
        """Adds a layer at the end."""
        number = len(self)
        while str(number) in self._children:
            number += 1
        self.add_sublayer(str(number), sublayer)
        return self

    def extend(self, sublayers: Iterable[Layer]) -> Self:
        """Adds layers at the end."""
        for sublayer in list(sublayers):
            self.append(sublayer)
        return self

    def insert(self, index: int, sublayer: Layer) -> None:
        """Adds a layer before `index`, and numbers them all again."""
        layers = list(self)
        self.append(sublayer)  # so that a wrong one is refused before any is removed
        layers.insert(index, sublayer)
        for name in list(self._children):
            delattr(self, name)
        self.extend(layers)

    def _name_at(self, key: int | str) -> str:
        return key if isinstance(key, str) else list(self._children)[key]

    def __getitem__(self, key: int | str | slice) -> Any:
        if isinstance(key, slice):
            part = Sequential() if isinstance(self, Sequential) else LayerList()
            return part.extend(list(self)[key])
        return self._children[self._name_at(key)]

    def __setitem__(self, key: int | str, sublayer: Layer) -> None:
        self.add_sublayer(self._name_at(key), sublayer)

    def __delitem__(self, key: int | str) -> None:
        delattr(self, self._name_at(key))

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Layer]:
        return self.children()


class Sequential(LayerList):
    """Gives each sublayer the output of the one before. Takes layers, or (name, layer) pairs."""

    def __init__(self, *layers: Layer | tuple[str, Layer]) -> None:
        super().__init__()
        for layer in layers:
            if isinstance(layer, tuple | list):
                self.add_sublayer(*layer)
            else:
                self.append(layer)

    def forward(self, input: Any) -> Any:
        """Calls the sublayers in order."""
        for layer in self:
            input = layer(input)
        return input


class _LibrarySequential(Sequential):
    """One that the library made. It may be of a C++ subclass that does more than call in order."""

    def forward(self, input: Any) -> Any:
        (output,) = _core.layer_call(self, [input])
        return output


class ParameterList(Layer):
    """Parameters named 0, 1, 2 and so on."""

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        self._count = 0
        for parameter in parameters or ():
            self.append(parameter)

    def append(self, parameter: Parameter) -> Self:
        """Adds a parameter at the end."""
        self.add_parameter(str(self._count), parameter)
        self._count += 1
        return self

    def __getitem__(self, index: int) -> Parameter:
        parameter: Parameter = getattr(self, str(range(self._count)[index]))
        return parameter

    def __len__(self) -> int:
        return self._count


Layer._classes.update(LayerList=LayerList, Sequential=_LibrarySequential)
