"""Training steps and predictions of LSTM and GRU layers, beside PyTorch's.

PYTHONPATH=python python benchmarks/recurrent.py [--threads N]

With one thread it measures CPU time, and otherwise wall time.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np
import torch

import oarlock as ol

Step = Callable[[], object]

# Batch, length, input width, hidden width, layers, directions.
SIZES = [
    (1, 100, 32, 64, 1, 1),
    (1, 100, 128, 256, 1, 1),
    (8, 50, 37, 100, 1, 2),
    (64, 50, 64, 128, 2, 2),
    (64, 50, 256, 256, 1, 1),
    (20, 35, 650, 650, 1, 1),
]


class Network(ol.nn.Layer):
    def __init__(self, kind: str, width: int, hidden: int, layers: int, directions: int) -> None:
        super().__init__()
        direction = "bidirect" if directions == 2 else "forward"
        self.rnn = getattr(ol.nn, kind)(width, hidden, layers, direction)

    def forward(self, x: ol.static.Variable) -> ol.static.Variable:
        return self.rnn(x)[0]


def our_steps(
    kind: str, x: np.ndarray, y: np.ndarray, sizes: list[int], threads: int
) -> tuple[Step, Step]:
    model = ol.Model(Network(kind, *sizes))
    model.prepare(ol.optimizer.SGD(0.01), ol.nn.MSELoss(), place=ol.CPUPlace(threads))
    return lambda: model.train_batch(x, y), lambda: model.predict_batch(x)


def torch_steps(
    kind: str, inputs: np.ndarray, targets: np.ndarray, sizes: list[int]
) -> tuple[Step, Step]:
    layer = getattr(torch.nn, kind)(*sizes[:3], batch_first=True, bidirectional=sizes[3] == 2)
    optimizer = torch.optim.SGD(layer.parameters(), 0.01)
    x, y = torch.from_numpy(inputs), torch.from_numpy(targets)

    def train() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(layer(x)[0], y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return train, torch.inference_mode()(lambda: layer(x))


def median_ms(steps: Sequence[Step], clock: Callable[[], float], rounds: int) -> list[float]:
    """The steps take turns, so that a change in the machine's speed reaches both."""
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(rounds):
        for step, taken in zip(steps, times, strict=True):
            step()
            start = clock()
            step()
            taken.append(1000 * (clock() - start))
    return [statistics.median(taken) for taken in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    clock = time.thread_time if args.threads == 1 else time.perf_counter
    rng = np.random.default_rng(0)

    print("| Layer | Batch, length, in, hidden, layers, directions | Train ms | Predict ms |")
    print("|---|---|---|---|")
    for kind in ["LSTM", "GRU"]:
        for batch, length, *sizes in SIZES:
            x = rng.standard_normal((batch, length, sizes[0]), np.float32)
            y = rng.standard_normal((batch, length, sizes[1] * sizes[3]), np.float32)
            both = our_steps(kind, x, y, sizes, args.threads), torch_steps(kind, x, y, sizes)
            times = [median_ms(pair, clock, args.rounds) for pair in zip(*both, strict=True)]
            cells = [f"{ours:.2f} ({theirs / ours:.2f}x PyTorch's speed)" for ours, theirs in times]
            print(f"| {kind} | {[batch, length, *sizes]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
