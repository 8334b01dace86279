"""The counters behind names such as `linear_0.w_0`."""

from oarlock import _core


def generate(key: str) -> str:
    """`<key>_0`, then `<key>_1`, and so on."""
    return _core.unique_name(key)
