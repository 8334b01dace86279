"""Measures each BuildStrategy switch, on against off, and prints the table of docs/compiler.md.

Steps with the switch on and off alternate in one process, and the figure is the median of their
ratios. Run it on an idle machine.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import oarlock as ol
from oarlock import models, nn, static
from written_out import transformer

NETWORKS: dict[str, tuple[Callable[[], nn.Layer], tuple[int, ...]]] = {
    "mlp": (models.mlp, (64, 784)),
    "mlp-4096": (lambda: models.mlp(height=1, width=32), (4096, 32)),
    "lenet": (models.lenet, (64, 1, 28, 28)),
    "resnet18": (models.resnet18, (32, 3, 32, 32)),
    "mobilenetv2": (models.mobilenetv2, (32, 3, 32, 32)),
    "gpt": (models.gpt, (4, 256)),
    "written-out": (transformer, (8, 256)),
}
DEPTHWISE, ADD_ACT = "fuse_relu_depthwise_conv", "fuse_elewise_add_act_ops"
BATCH_NORM_FUSIONS = ("fuse_bn_act_ops", "fuse_bn_add_act_ops")
LOOP_FUSIONS = ("enable_auto_fusion", "fuse_gemm_epilogue")


@dataclass(frozen=True)
class Case:
    switch: str
    network: str
    # Switches that would do the same work, and so hide this one's effect.
    without: tuple[str, ...] = ()


CASES = [
    Case("fuse_relu_depthwise_conv", "mobilenetv2"),
    Case("fuse_resunit", "mobilenetv2", (DEPTHWISE, *BATCH_NORM_FUSIONS)),
    Case("fuse_bn_act_ops", "mobilenetv2", (DEPTHWISE, "fuse_resunit")),
    Case("fuse_bn_add_act_ops", "resnet18", ("fuse_resunit", *LOOP_FUSIONS, ADD_ACT)),
    Case("enable_auto_fusion", "written-out", ("recognize_composites", "fuse_gemm_epilogue")),
    Case("fuse_gemm_epilogue", "gpt"),
    Case("fuse_gemm_epilogue", "mlp-4096"),
    Case("fuse_dot_product_attention", "written-out"),
    Case(ADD_ACT, "mlp-4096", LOOP_FUSIONS),
    Case("fuse_all_optimizer_ops", "lenet"),
    Case("fuse_all_optimizer_ops", "gpt"),
    Case("cache_runtime_context", "mlp"),
    Case("enable_inplace", "gpt"),
    Case("memory_optimize", "gpt"),
    Case("recognize_composites", "written-out"),
    Case("recompute_cheap_activations", "gpt"),
    Case("recompute", "mobilenetv2"),
    Case("winograd", "resnet18"),
]


def measure(case: Case, seconds: float, threads: int) -> str:
    make_network, shape = NETWORKS[case.network]
    rng = np.random.default_rng(0)
    text = case.network in ("gpt", "written-out")
    feed = {
        "x": rng.integers(256, size=shape) if text else rng.standard_normal(shape, np.float32),
        "label": rng.integers(10, size=shape if text else shape[:1]),
    }
    main, startup, scope = static.Program(), static.Program(), static.Scope()
    with static.program_guard(main, startup):
        x, label = (static.data(name, array.shape, array.dtype) for name, array in feed.items())
        loss = nn.functional.cross_entropy(make_network()(x), label)
        ol.optimizer.Adam(1e-5).minimize(loss)
    executor = static.Executor(ol.CPUPlace(threads))
    executor.run(startup, scope=scope)

    others = dict.fromkeys(case.without, False)
    on, off = (
        static.CompiledProgram(main, static.BuildStrategy(**others, **{case.switch: setting}))
        for setting in (True, False)
    )

    def step(program: static.CompiledProgram) -> float:
        start = time.perf_counter()
        executor.run(program, dict(feed), [loss], scope=scope)
        return time.perf_counter() - start

    for program in (on, off, on):
        step(program)
    ratios: list[float] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(ratios) < 5:
        first, second, third, fourth = step(on), step(off), step(off), step(on)
        ratios.append((first + fourth) / (second + third))

    low, median, high = statistics.quantiles(ratios)
    before, after = off.report(), on.report()
    cells = [
        f"`{case.switch}`",
        case.network + ("¹" if case.without else ""),
        f"{median:.2f} ({low:.2f} to {high:.2f})",
        f"{before.arena_bytes / 2**20:.1f} → {after.arena_bytes / 2**20:.1f}",
        f"{len(before.kernels)} → {len(after.kernels)}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("switches", nargs="*", help="by default, all")
    parser.add_argument("--seconds", type=float, default=12)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    print("| Switch | Network | Time, on over off | Arena, MiB | Kernels |\n|---|---|---|---|---|")
    for case in CASES:
        if not args.switches or case.switch in args.switches:
            print(measure(case, args.seconds, args.threads), flush=True)


if __name__ == "__main__":
    main()
