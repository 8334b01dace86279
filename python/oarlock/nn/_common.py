"""Linear, embedding, dropout, padding and resizing layers."""

from collections.abc import Sequence

from oarlock import _core
from oarlock._arguments import axis_list, channels_first
from oarlock._parameters import Attr, attr_options, to_param_attr
from oarlock._types import Axes, Ints
from oarlock._variable import Operand, Variable
from oarlock.nn import functional as F
from oarlock.nn._layer import Lambda, Layer, NativeLayer


class Linear(NativeLayer):
    """x @ weight + bias. `weight` is [in, out] and starts Xavier-uniform; `bias` starts at zero."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        options = attr_options(weight_attr, bias_attr)
        super().__init__(_core.new_linear(in_features, out_features, options), name)


class Embedding(NativeLayer):
    """Looks up rows of `weight`. The row `padding_idx` reads as zeros and is not trained.

    The gradient is dense whatever `sparse` says, and has the same numbers.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        sparse: bool = False,
        weight_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        attr = to_param_attr(weight_attr)
        super().__init__(
            _core.new_embedding(num_embeddings, embedding_dim, padding_idx, attr), name
        )


class Dropout(Layer):
    """In training, zeroes a share `p` of the elements and scales the rest up.

    With `axis`, the mask varies along those axes only.
    """

    def __init__(
        self,
        p: float = 0.5,
        axis: Axes = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.p, self.axis, self.mode, self._name = p, axis, mode, name

    def forward(self, input: Operand) -> Variable:
        """Draws a new mask at each run."""
        return F.dropout(input, self.p, self.axis, self.training, self.mode, self._name)


class Dropout2D(Dropout):
    """Drops whole channels."""

    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        channels_first(data_format)
        super().__init__(p, [0, 1], name=name)


class Flatten(Lambda):
    """Merges the axes from `start_axis` to `stop_axis`."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__(lambda x: _core.flatten(x, start_axis, stop_axis))


class Identity(Lambda):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(lambda x: x)


class Upsample(Lambda):
    """Resizes the axes after the first two; see `functional.interpolate`."""

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        channels_first(data_format)
        super().__init__(
            lambda x: F.interpolate(
                x, size, scale_factor, mode, align_corners, align_mode, name=name
            )
        )


class _Pad(Lambda):
    def __init__(self, axes: int, padding: Ints, mode: str, value: float, name: str | None) -> None:
        amounts = axis_list(padding) * (1 if isinstance(padding, Sequence) else 2 * axes)
        if len(amounts) != 2 * axes:
            raise _core.Error(f"Pad{axes}D needs one number or {2 * axes}, not {padding}")
        super().__init__(lambda x: F.pad(x, amounts, mode, value, name=name))


class Pad1D(_Pad):
    """Pads by one number, or by (left, right)."""

    def __init__(
        self,
        padding: Ints,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        channels_first(data_format)
        super().__init__(1, padding, mode, value, name)


class Pad2D(_Pad):
    """Pads by one number, or by (left, right, top, bottom)."""

    def __init__(
        self,
        padding: Ints,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        channels_first(data_format)
        super().__init__(2, padding, mode, value, name)
