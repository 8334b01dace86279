"""Prints the throughput of two MPI ranks of one thread, over that of one such rank.

The two kinds of job take turns. Each trains through `Model.fit` with the workload's batch for every
rank, and gives the median time of its steps. "Apart" is two processes that exchange nothing: what
the machine allows.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time

import numpy as np

import oarlock as ol

WARM_UP = 2


class Clock(ol.callbacks.Callback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_batch_end(self, step: int, logs: object = None) -> None:
        self.times.append(time.perf_counter())


def print_step_seconds(name: str, steps: int) -> None:
    rng = np.random.default_rng(0)
    batches = (WARM_UP + steps) * ol.distributed.get_world_size()
    if name == "resnet18":
        network, optimizer, batch = ol.models.resnet18(), ol.optimizer.Momentum(0.01), 32
        images = rng.standard_normal((batches * batch, 3, 32, 32), np.float32)
        fields = [images, rng.integers(0, 10, len(images))]
    else:
        network, optimizer, batch = ol.models.gpt(), ol.optimizer.AdamW(3e-4), 4
        fields = list(rng.integers(0, 256, (2, batches * batch, 256)))
    model, clock = ol.Model(network), Clock()
    model.prepare(optimizer, ol.nn.CrossEntropyLoss(), place=ol.CPUPlace(1))
    model.fit(ol.io.TensorDataset(fields), batch_size=batch, verbose=0, callbacks=[clock])
    times = itertools.pairwise(clock.times[WARM_UP - 1 :])
    sys.stdout.write(f"{statistics.median(end - start for start, end in times)}\n")


def step_seconds(name: str, steps: int, ranks: int, apart: bool = False) -> float:
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    job = [sys.executable, __file__, name, "--steps", str(steps), "--as-rank"]
    variables = {"OMP_NUM_THREADS": "1", "OARLOCK_DISTRIBUTED": "0" if apart else "1"}
    output = subprocess.check_output(
        [*launcher, "-np", str(ranks), *job], env=os.environ | variables
    )
    return max(map(float, output.split()))


def summary(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=["resnet18", "gpt"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_rank:
        return print_step_seconds(args.name, args.steps)
    for name in [args.name] if args.name else ["resnet18", "gpt"]:
        ones, together, apart = [], [], []
        for _ in range(args.rounds):
            two = step_seconds(name, args.steps, 2)
            ones.append(step_seconds(name, args.steps, 1))
            together.append(2 * ones[-1] / two)
            apart.append(2 * ones[-1] / step_seconds(name, args.steps, 2, apart=True))
        step = f"one rank {1000 * statistics.median(ones):.0f} ms a step"
        print(f"{name}: {step}, two ranks {summary(together)}, apart {summary(apart)}", flush=True)
    return None


if __name__ == "__main__":
    main()
