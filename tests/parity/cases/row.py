"""A row is one expression in Paddle's API, which runs unchanged under Oarlock and under Paddle."""

import zlib
from dataclasses import dataclass, field

import numpy as np


def generator(name):
    """Numbers that depend on the name alone. NumPy never changes RandomState's stream."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def normal(name, shape):
    return np.asarray(generator(name).standard_normal(shape), np.float32)


def uniform(low, high, *shape):
    return generator(f"{low} {high} {shape}").uniform(low, high, shape).astype(np.float32)


def integers(count, *shape):
    return generator(f"{count} {shape}").randint(count, size=shape).astype(np.int64)


def flags(*shape):
    return integers(3, *shape) > 0


def floats(*values):
    return np.array(values, np.float32)


@dataclass(frozen=True)
class Row:
    """`ol`, `nn` and `F` in `call` are the package under test, and other names are `inputs`."""

    call: str
    inputs: dict
    # Built first, and known to `call` as `layer`.
    layer: str = ""
    # Used instead of Paddle, where that lacks the feature or is wrong. It may name the layer's
    # parameters.
    torch: str = ""
    # Inputs that get no gradient.
    constant: tuple = ()
    training: bool = True
    # False where the expression needs to know its sizes.
    free: bool = True
    name: str = field(init=False)

    def __post_init__(self):
        shapes = " ".join("x".join(map(str, x.shape)) or "scalar" for x in self.inputs.values())
        mode = "" if self.training else " eval"
        call = self.call.replace("layer(", f"{self.layer}(") if self.layer else self.call
        object.__setattr__(self, "name", f"{call} on {shapes}{mode}")

    def differentiable(self):
        floating = [name for name, x in self.inputs.items() if x.dtype.kind == "f"]
        return [name for name in floating if name not in self.constant]


def row(call, *, layer="", torch="", constant=(), training=True, free=True, **inputs):
    """Each input is an array, or the shape of standard normal numbers."""
    arrays = {name: normal(name, x) if isinstance(x, tuple) else x for name, x in inputs.items()}
    return Row(call, arrays, layer, torch, tuple(constant), training, free)


def layer(constructor, x, **more):
    """The layer, called on `x` and then on the other inputs in order."""
    names = ["x", *(name for name in more if name not in Row.__dataclass_fields__)]
    return row(f"layer({', '.join(names)})", layer=f"nn.{constructor}", x=x, **more)


def first_value(key, shape):
    """A parameter's value, scaled so that a layer's output stays near 1."""
    if key.endswith("_variance"):
        return uniform(0.5, 2, *shape)
    return normal(key, shape) / np.float32(np.sqrt(np.prod(shape[1:])))
