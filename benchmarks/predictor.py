"""The Predictor's latency beside ONNX Runtime's, on the same files and threads.

    PYTHONPATH=python build/peers/bin/python benchmarks/predictor.py

It needs the packages of tests/parity/requirements.txt. The first run downloads MiniLM, and exports
torchvision's networks, into --models.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from oarlock import inference

NETWORKS = {"minilm": None, "resnet18": "resnet18", "mobilenetv2": "mobilenet_v2"}
TOKENS = 128
# Both runtimes' threads spin for a while after a run, and would take the cores from the other's.
SETTLING_SECONDS = 0.25
TURN_SECONDS = 0.3


def make_model(name: str, path: Path) -> None:
    """Downloads or exports one network."""
    if NETWORKS[name] is None:
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
        return
    import torch
    import torchvision

    network = torchvision.models.get_model(str(NETWORKS[name]))
    images = torch.randn(2, 3, 224, 224)
    # With the statistics of real activations, the signal neither dies out nor explodes.
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    network(images)
    free = {"image": {0: "batch"}}
    torch.onnx.export(
        network.eval(), (images,), path, input_names=["image"], dynamic_axes=free, dynamo=False
    )


def feed_for(name: str, batch: int) -> dict[str, Any]:
    """Random images, or random tokens without padding."""
    random = np.random.default_rng(0)
    if NETWORKS[name] is not None:
        return {"image": random.standard_normal((batch, 3, 224, 224), np.float32)}
    ids = random.integers(1000, 30000, (batch, TOKENS))
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def turn(run: Callable[[], object], clock: Callable[[], float]) -> float:
    """The median milliseconds of some runs in a row."""
    time.sleep(SETTLING_SECONDS)
    end = time.perf_counter() + TURN_SECONDS
    times: list[float] = []
    while not times or time.perf_counter() < end:
        start = clock()
        run()
        times.append(1000 * (clock() - start))
    return statistics.median(times)


def compare(name: str, path: Path, batch: int, options: argparse.Namespace) -> str:
    """One line of the table."""
    config = inference.Config(path)
    config.set_cpu_math_library_num_threads(options.threads)
    predictor = inference.create_predictor(config)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    feed = feed_for(name, batch)
    for _ in range(2):  # ONNX Runtime plans its memory in its second run.
        result, expected = predictor.run(feed)[0], session.run(None, feed)[0]
    error = np.abs(result - expected).max() / np.abs(expected).max()
    if not error < 1e-3:
        sys.exit(f"{name}: the outputs differ by {error:.1e}")

    clock = time.process_time if options.cpu_time else time.perf_counter
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(turn(lambda: predictor.run(feed), clock))
        theirs.append(turn(lambda: session.run(None, feed), clock))
    ratios = [other / own for own, other in zip(ours, theirs, strict=True)]
    return (
        f"| {name} | {batch} | {statistics.median(ours):.1f} | {statistics.median(theirs):.1f} "
        f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) "
        f"| {error:.0e} |"
    )


def main() -> None:
    """Prints a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS), help="by default all three")
    parser.add_argument("--models", type=Path, default=Path("build/models"))
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread of a busy machine")
    parser.add_argument("--make", action="store_true", help="only make the files")
    options = parser.parse_args()

    options.models.mkdir(parents=True, exist_ok=True)
    paths = {name: options.models / f"{name}.onnx" for name in options.networks}
    missing = [name for name, path in paths.items() if not path.exists()]
    if options.make:
        for name in missing:
            make_model(name, paths[name])
        return
    if missing:  # In another process, so that PyTorch's OpenMP stays out of this one.
        command = [sys.executable, __file__, *missing, "--make", "--models", options.models]
        subprocess.run(command, check=True)

    print(f"ONNX Runtime {onnxruntime.__version__}, {options.threads} threads\n")
    print("| Network | Batch | Oarlock, ms | ONNX Runtime, ms | Speed ratio (range) | Difference |")
    print("|---|---|---|---|---|---|")
    for name, path in paths.items():
        for batch in options.batches:
            print(compare(name, path, batch, options), flush=True)


if __name__ == "__main__":
    main()
