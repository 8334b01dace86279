"""Holds includes to one direction: from later rows of the folder table to earlier ones."""

from pathlib import Path

from sources import direct_includes, shown

ROWS = [
    ["include/oarlock"],
    ["src/base"],
    ["src/ir"],
    ["src/ops", "src/autodiff"],
    ["src/passes"],
    ["src/device"],
    ["src/backends", "src/comm"],
    ["src/runtime"],
    ["src/nn", "src/optim", "src/amp"],
    ["src/formats", "src/data"],
    ["src/onnx", "src/folders"],
    ["src/train", "src/inference", "src/models", "src/distributed"],
    ["src/report"],
    ["src/fine_tune"],
    ["src/language"],
    ["src/job"],
    ["src/profiling"],
    ["src/c_api"],
    ["cli", "python", "examples", "benchmarks", "tests"],
]
PUBLIC_API_ONLY = ("cli/", "examples/")
# Only the backends' headers can turn a device's addresses into pointers.
BELOW_THE_SEAM = ("src/backends/", "src/runtime/place.cpp", "tests/", "benchmarks/")


def row_of(name: str) -> int | None:
    for row, folders in enumerate(ROWS):
        if any(name.startswith(f"{folder}/") for folder in folders):
            return row
    return None


def violations(path: Path) -> list[str]:
    name = shown(path)
    row = row_of(name)
    if row is None:
        return [f"{name}: its folder has no row in tools/layering.py"]
    found = []
    for included in map(shown, direct_includes(path)):
        if (row_of(included) or 0) > row:
            found.append(f"{name}: includes {included}, which lies in a later row")
        elif name.startswith(PUBLIC_API_ONLY) and included.startswith("src/"):
            found.append(f"{name}: includes {included}, but may use the public API only")
        elif included.startswith("src/backends/") and not name.startswith(BELOW_THE_SEAM):
            found.append(f"{name}: includes {included}, but must go through src/device")
    return found
