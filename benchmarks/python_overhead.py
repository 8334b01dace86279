"""Compares an mlp step from Python with the same step from C++, in alternating rounds.

Run it on an idle machine: ./dev build && ./dev python benchmarks/python_overhead.py
"""

import argparse
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

import oarlock as ol

MOST_OVERHEAD = 0.10
BATCH, PIXELS, CLASSES = 64, 784, 10


def python_step(threads: int) -> Callable[[], float]:
    """The network, optimizer and sixteen random batches of `oarlock bench mlp`."""
    ol.seed(0)
    network, program = ol.models.mlp(), ol.static.Program()
    with ol.static.program_guard(program):
        image = ol.static.data("image", ["B", PIXELS])
        label = ol.static.data("label", ["B"], "int64")
        loss = ol.nn.functional.cross_entropy(network(image), label)
        ol.optimizer.Adam(1e-3).minimize(loss)
    compiled, executor = (
        ol.static.CompiledProgram(program),
        ol.static.Executor(ol.CPUPlace(threads)),
    )
    rng = np.random.default_rng(0)
    images = rng.standard_normal((16, BATCH, PIXELS), "float32")
    feeds = itertools.cycle(
        [{"image": x, "label": rng.integers(CLASSES, size=BATCH)} for x in images]
    )
    return lambda: float(executor.run(compiled, next(feeds), [loss])[0])


def python_ms(threads: int, seconds: float) -> float:
    step = python_step(threads)  # New weights for each round, as the command has.
    step()
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        step()
        times.append(time.perf_counter() - start)
    return median(times) * 1e3


def cpp_ms(command: Path, threads: int, seconds: float) -> float:
    flags = ["--json", f"--seconds={seconds}", *([f"--threads={threads}"] if threads else [])]
    return json.loads(subprocess.check_output([command, "bench", "mlp", *flags]))["step_ms"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", type=Path, default=Path(__file__).parents[1] / "build/oarlock")
    parser.add_argument("--threads", type=int, default=0, help="0 means all usable cores")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1, help="for each side of a round")
    args = parser.parse_args()

    ratios = []
    for _ in range(args.rounds):
        cpp = cpp_ms(args.command, args.threads, args.seconds)
        python = python_ms(args.threads, args.seconds)
        ratios.append(python / cpp)
        print(f"C++ {cpp:.4f} ms   Python {python:.4f} ms   {python / cpp - 1:+.1%}", flush=True)
    overhead = median(ratios) - 1
    print(f"median overhead {overhead:+.1%}; the limit is {MOST_OVERHEAD:.0%}")
    return int(overhead > MOST_OVERHEAD)


if __name__ == "__main__":
    sys.exit(main())
