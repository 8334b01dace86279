"""Transforms of images that are [C, H, W]. Random ones repeat exactly under a DataLoader."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from oarlock import _core
from oarlock._arguments import only
from oarlock._bridge import to_default_float
from oarlock._types import Array, ArrayLike, Ints

__all__ = [
    "CenterCrop",
    "Compose",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomVerticalFlip",
    "Resize",
    "ToTensor",
]


def _height_and_width(size: Ints) -> tuple[int, int]:
    height, width = size if isinstance(size, Sequence) else (size, size)
    return height, width


def _apply(transform: _core.Handle, image: ArrayLike) -> Array:
    if hasattr(image, "getbands"):
        raise TypeError("expected a [C, H, W] array, not a PIL image: see oarlock.io.read_image")
    array = to_default_float(image)
    if array.ndim == 3 and array.shape[0] > 4 and array.shape[2] in (1, 3, 4):
        raise _core.Error(f"{array.shape} looks like [H, W, C]: pass image.transpose(2, 0, 1)")
    return _core.image_transform(transform, array)


class _Transform:
    _handle: _core.Handle

    def __call__(self, image: ArrayLike) -> Array:
        return _apply(self._handle, image)


class Resize:
    """To (height, width); one number is the shorter side, and keeps the proportions."""

    def __init__(self, size: Ints, interpolation: str = "bilinear") -> None:
        only("interpolation", interpolation, "bilinear")
        self.size = size

    def __call__(self, image: ArrayLike) -> Array:
        """The resized image."""
        size = self.size
        if not isinstance(size, Sequence) and np.ndim(image) == 3 and np.size(image):
            sides = np.shape(image)[1:]
            size = [size * side // min(sides) for side in sides]
        return _apply(_core.image_resize(*_height_and_width(size)), image)


class CenterCrop(_Transform):
    """The middle of the image."""

    def __init__(self, size: Ints) -> None:
        self._handle = _core.image_center_crop(*_height_and_width(size))


class RandomCrop(_Transform):
    """A random window of the image with `padding` zeros on each side."""

    def __init__(self, size: Ints, padding: int | None = None) -> None:
        self._handle = _core.image_random_crop(*_height_and_width(size), padding or 0)


class RandomHorizontalFlip(_Transform):
    """Swaps left and right with probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        self._handle = _core.image_horizontal_flip(prob)


class RandomVerticalFlip(_Transform):
    """Swaps top and bottom with probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        self._handle = _core.image_vertical_flip(prob)


class ToTensor(_Transform):
    """To float32, with uint8 scaled to [0, 1]."""

    def __init__(self) -> None:
        self._handle = _core.image_normalize(0, 1)


class Normalize(_Transform):
    """(image - mean) / std as float32. It does not scale uint8 first: `ToTensor` does."""

    def __init__(
        self, mean: float | Sequence[float] = 0.0, std: float | Sequence[float] = 1.0
    ) -> None:
        self._handle = _core.image_normalize(mean, std)

    def __call__(self, image: ArrayLike) -> Array:
        """The normalised image."""
        return super().__call__(np.asarray(image, np.float32))


class Compose:
    """Several transforms, one after the other."""

    def __init__(self, transforms: Iterable[Callable[[Array], Array]]) -> None:
        self.transforms = list(transforms)

    def __call__(self, image: Array) -> Array:
        """The result of the last transform."""
        for transform in self.transforms:
            image = transform(image)
        return image
