"""Gradient clipping: give one of these to an optimizer as `grad_clip`."""

from oarlock import _core
from oarlock._variable import Variable


class _Clip:
    _handle: _core.Handle

    def __call__(self, gradients: list[Variable]) -> list[Variable]:
        return _core.clip_gradients(self, gradients)


class ClipGradByValue(_Clip):
    """Limits each element to [min, max]. `min` is `-max` if not given."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self._handle = _core.clip_by_value(max, min)


class ClipGradByNorm(_Clip):
    """Scales each gradient down to an L2 norm of at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self._handle = _core.clip_by_norm(clip_norm)


class ClipGradByGlobalNorm(_Clip):
    """Scales all gradients by one factor, down to a joint L2 norm of at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self._handle = _core.clip_by_global_norm(clip_norm)


def is_built_in(clip: object) -> bool:
    """Whether the library can apply it by itself, and so describe it in a checkpoint."""
    return isinstance(clip, _Clip) and type(clip).__call__ is _Clip.__call__
