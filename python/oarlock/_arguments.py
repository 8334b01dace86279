"""Turns Paddle's ways of writing an argument into the library's."""

from typing import Any, NoReturn

from oarlock._core import Error
from oarlock._types import Axes, Padding

_CHANNELS_FIRST = ("NC", "NCL", "NCW", "NCHW", "NCDHW")


def only(argument: str, given: object, supported: object, advice: str = "") -> None:
    """Raises an error unless the argument has the only value that Oarlock supports."""
    if given is not supported and given != supported:
        ending = f"; {advice}" if advice else ""
        raise Error(f"{argument}={given!r} is not supported, only {supported!r}{ending}")


def raise_missing_attribute(owner: object, name: str, eager_only: tuple[str, ...]) -> NoReturn:
    """For `__getattr__`: tells the writer of an eager training loop what to do instead."""
    advice = (
        ": nothing runs eagerly. Call optimizer.minimize(loss) once and Executor.run for each "
        "step, or train with Model"
    )
    problem = f"'{type(owner).__name__}' object has no attribute '{name}'"
    raise AttributeError(problem + (advice if name in eager_only else ""), name=name, obj=owner)


def channels_first(data_format: str) -> None:
    """Refuses layouts such as NHWC."""
    if data_format.upper() not in _CHANNELS_FIRST:
        raise Error(
            f"data_format={data_format!r} is not supported: put the channels on axis 1; "
            "the compiler chooses the layout in memory"
        )


def axis_list(axis: Axes) -> list[int]:
    """The axes as a list, which is empty for None."""
    if axis is None:
        return []
    return list(axis) if isinstance(axis, list | tuple | range) else [axis]  # type: ignore[list-item]


def padding_options(padding: Padding, spatial_axes: int) -> dict[str, Any]:
    """Converts "SAME", "VALID", numbers, or a (before, after) pair for each axis."""
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise Error(f"padding must be 'SAME', 'VALID' or numbers, not {padding!r}")
        return {"same_padding": padding.upper() == "SAME"}
    pairs: Any = padding
    if not (isinstance(pairs, list | tuple) and pairs and isinstance(pairs[0], list | tuple)):
        return {"padding": padding}
    if [list(pair) for pair in pairs[:-spatial_axes]] != [[0, 0], [0, 0]]:
        raise Error(f"padding {padding} needs a pair for each axis, and zeros in the first two")
    return {"padding": [amount for pair in pairs[2:] for amount in pair]}
