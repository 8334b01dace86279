"""Prints how compile time grows with a program's size, and attention's memory with its length."""

import numpy as np

import oarlock as ol
from oarlock import nn, static
from written_out import transformer

NODES_IN_A_BLOCK = 32


def train_once(network: nn.Layer, batch: np.ndarray) -> tuple[int, static.CompileReport]:
    x = static.data("x", [None] * (batch.ndim - 1) + [batch.shape[-1]], batch.dtype)
    loss = ol.mean(ol.square(network(x)))
    ol.optimizer.Adam().minimize(loss)
    main = static.default_main_program()
    executor, compiled = static.Executor(), static.CompiledProgram(main)
    executor.run(static.default_startup_program())
    executor.run(compiled, {"x": batch}, [loss])
    return len(main.global_block().ops), compiled.report()


def main() -> None:
    for wanted in (12_500, 25_000, 50_000, 100_000):
        with static.program_guard(static.Program(), static.Program()):
            blocks = wanted // NODES_IN_A_BLOCK
            layers = [nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(blocks)]
            nodes, report = train_once(nn.Sequential(*layers), np.ones((4, 8), np.float32))
        each = 1000 * report.compile_ms / nodes
        print(f"{nodes} nodes compile in {report.compile_ms:.0f} ms, {each:.1f} µs each")
    for length in (1024, 2048, 4096):
        with static.program_guard(static.Program(), static.Program()):
            _, report = train_once(transformer(), np.zeros((1, length), np.int64))
        print(f"length {length} needs an arena of {report.arena_bytes / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
