"""Times a training step in PyTorch, with its fast settings."""

import argparse
from dataclasses import replace

import torch
from torch import Tensor, nn

from suite import timing
from suite.imported import CLASSES, IMPORTED
from torch_workloads import WORKLOADS

Job = tuple[nn.Module, list[tuple[Tensor, Tensor]]]


def ready_job(args: argparse.Namespace) -> Job:
    workload = WORKLOADS[args.network]
    workload = replace(workload, shape=(args.batch_size, *workload.shape[1:]))
    return workload.network(), [workload.batch() for _ in range(timing.BATCHES)]


def imported_job(args: argparse.Namespace) -> Job:
    kind = IMPORTED[args.network]
    network = kind.network()
    inputs = [kind.input(args.batch_size, args.length) for _ in range(timing.BATCHES)]
    with torch.no_grad():
        shape = network(inputs[0]).select(1, 0).shape
    return network, [(x, torch.randint(CLASSES, shape)) for x in inputs]


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)

    ready = args.network in WORKLOADS
    network, batches = ready_job(args) if ready else imported_job(args)
    if batches[0][0].ndim == 4 and (ready or IMPORTED[args.network].convolutional):
        network = network.to(memory_format=torch.channels_last)
        batches = [(x.contiguous(memory_format=torch.channels_last), y) for x, y in batches]
    if ready:
        optimizer = WORKLOADS[args.network].optimizer(network.parameters())
    else:
        optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)

    def loss_of(x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.cross_entropy(network(x), y)

    forward = torch.compile(loss_of) if args.compile else loss_of

    def step(index: int) -> float:
        optimizer.zero_grad()
        loss = forward(*batches[index])
        loss.backward()
        optimizer.step()
        return loss.item()

    timing.report(step, args.seconds)


if __name__ == "__main__":
    main()
