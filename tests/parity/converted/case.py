"""A case is a function that writes a model, and the answers of its framework, into a folder."""

import ast
import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "converted"
# The file that has each converter's cases, and the packages that its results depend on.
CONVERTERS = {
    "from_keras": ["keras", "tf2onnx"],
    "from_paddle": ["paddlepaddle", "paddle2onnx"],
    "from_sklearn": ["scikit-learn", "skl2onnx"],
    "from_onnx_runtime": ["torch", "transformers", "onnxruntime"],
}
SAMPLES = 20
# Two epochs, each with a short last batch.
BATCHES = [slice(start, start + 8) for start in range(0, SAMPLES, 8)] * 2
RATE = 0.1
CLASSES = 3
LABELS = np.random.default_rng(0).integers(CLASSES, size=SAMPLES)


def numbers(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal((SAMPLES, *shape)).astype(np.float32)


def ids(count: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(2).integers(count, size=(SAMPLES, *shape))


def write_answers(
    folder: Path,
    x: np.ndarray,
    predict: Callable[[], Any],
    step: Callable[[np.ndarray, np.ndarray], Any],
    weights: Sequence[Any],
) -> None:
    """`step` is one of plain SGD on the mean cross-entropy, and gives the loss before it."""
    before = np.array(predict())
    losses = [float(step(x[rows], LABELS[rows])) for rows in BATCHES]
    count = sum(int(np.prod(weight.shape)) for weight in weights)
    after = np.array(predict())
    np.savez(folder / "answers.npz", x=x, before=before, losses=losses, after=after, count=count)


def case_names(converter: str) -> list[str]:
    """The public functions of its file. The frameworks are too slow to import just for that."""
    body = ast.parse((HERE / f"{converter}.py").read_text()).body
    return [f.name for f in body if isinstance(f, ast.FunctionDef) and not f.name.startswith("_")]


def case_folder(converter: str, name: str) -> Path:
    """Each framework runs in a process of its own, since they crash when they share one."""
    text = "".join((HERE / f"{stem}.py").read_text() for stem in ("case", converter))
    text += " ".join(map(version, CONVERTERS[converter]))
    folder = CACHE / converter / hashlib.sha256(text.encode()).hexdigest()[:12]
    if not folder.exists():
        shutil.rmtree(folder.parent, ignore_errors=True)
        partial = folder.with_name("partial")
        command = [sys.executable, "-m", "converted.case", converter, partial]
        subprocess.run(command, cwd=HERE.parent, check=True)
        partial.rename(folder)
    return folder / name


def main(converter: str, root: str, *names: str) -> None:
    module = import_module(f"converted.{converter}")
    for name in names or case_names(converter):
        folder = Path(root) / name
        folder.mkdir(parents=True, exist_ok=True)
        getattr(module, name)(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
