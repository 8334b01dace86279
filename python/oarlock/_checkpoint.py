"""State dicts in safetensors files."""

import os
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from oarlock import _core
from oarlock._types import Array, ArrayLike, Path
from oarlock.nn._layer import Layer

#: How a file stores Linear weights: "torch" is [out, in], and the others are [in, out].
Layout: TypeAlias = Literal["oarlock", "paddle", "torch"]
Rename: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None]


def save(
    obj: Mapping[str, ArrayLike], path: Path, *, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes a state dict. After a crash, `path` holds all of the old file or all of the new."""
    if not isinstance(obj, Mapping):
        raise TypeError(f"save takes a state dict, not a {type(obj).__name__}; call state_dict()")
    _core.save(dict(obj), os.fspath(path), dict(metadata or {}))


def load(path: Path, *, layout: Layout | None = None) -> dict[str, Array]:
    """Maps a state dict, and checks it. bfloat16 comes back as float32.

    A file of another program needs `layout`. For PyTorch's, use `load_weights`.
    """
    return _core.load(os.fspath(path), layout)


def read_checkpoint(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """The arrays of any safetensors file, as it lays them out, and its metadata.

    `path` may also be the index of a sharded file, or the folder of either.
    """
    return _core.read_checkpoint(os.fspath(path))


def rename_function(rename: Rename | None) -> Callable[[str], str]:
    """Converts `rename` to the library's form: a function that gives "" to skip a key."""
    return lambda key: (rename(key) if callable(rename) else (rename or {}).get(key, key)) or ""


def load_weights(
    layer: Layer,
    path: Path,
    *,
    layout: Layout | None = None,
    rename: Rename | None = None,
    skip_mismatch: bool = False,
) -> tuple[list[str], list[str]]:
    """Sets a layer's weights and buffers from a file. After an error nothing has changed.

    Args:
        layer: Takes the values by its structural names, such as `blocks.0.weight`.
        path: A safetensors file, the index of a sharded one, or the folder of either.
        layout: Needed for a file that Oarlock did not write.
        rename: Gives the layer's name for a key of the file, or None to leave the key out. A dict
            need hold only the keys that change.
        skip_mismatch: Leaves out what is missing, unknown or of another shape.

    Returns:
        The names that got no value, and the keys that nothing took.
    """
    options = {"layout": layout, "rename": rename_function(rename), "skip_mismatch": skip_mismatch}
    return _core.load_weights(layer, os.fspath(path), options)
