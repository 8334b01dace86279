"""Times whole training steps in Oarlock and in its peers, in turns, and prints Markdown tables.

Run it as `./dev bench`, on an idle machine.
"""

import argparse
import importlib.util
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from suite.cases import ALL_PEERS, GROUPS, Case
from suite.results import Result, draw_chart, summary_table, systems_table

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
PEER_PROGRAMS = {
    "torch": ["suite.in_torch"],
    "compile": ["suite.in_torch", "--compile"],
    "jax": ["suite.in_jax"],
    "paddle": ["suite.in_paddle"],
}
# A peer that takes this many times as long as the fastest runs in the first round only.
OUT_OF_REACH = 1.4


def last_line_of(command: list[object], threads: int) -> str:
    """The process gets as many cores as threads, since JAX would take them all."""
    cores = sorted(os.sched_getaffinity(0))[:threads]
    words = ["taskset", "-c", ",".join(map(str, cores)), *map(str, command)]
    variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
    done = subprocess.run(words, cwd=HERE, env=variables, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout.rstrip().rpartition("\n")[2]


def oarlock_model(case: Case, scratch: Path) -> list[object]:
    if case.is_ready:
        return [case.network]
    path = scratch / f"{case.network}.onnx"
    if not path.exists():
        last_line_of([sys.executable, "-m", "suite.export", case.network, path], case.threads)
    return [path, "--update-statistics", *(["--length", case.length] * case.has_free_length)]


def measure(case: Case, args: argparse.Namespace, scratch: Path) -> Result:
    commands = {"oarlock": [BUILD / "oarlock", "bench", *oarlock_model(case, scratch), "--json"]}
    for peer in filter(case.peers.__contains__, args.peers):
        program = [sys.executable, "-m", *PEER_PROGRAMS[peer]]
        commands[peer] = [*program, case.network, "--length", case.length]
    flags = ["--batch-size", case.batch, "--threads", case.threads, "--seconds", args.seconds]

    def run(system: str) -> dict[str, float]:
        figures = json.loads(last_line_of([*commands[system], *flags], case.threads))
        if figures["loss"] is None or not math.isfinite(figures["loss"]):
            sys.exit(f"{case.name} diverged in {system}")
        return dict(figures)

    first = {system: run(system) for system in commands}
    best = min(first[peer]["step_ms"] for peer in commands if peer != "oarlock")
    rivals = [s for s in commands if s == "oarlock" or first[s]["step_ms"] < OUT_OF_REACH * best]
    result = Result(case, [first, *({s: run(s) for s in rivals} for _ in range(args.rounds - 1))])
    print(f"{case.name}: {result.speed()}", file=sys.stderr, flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="?", choices=GROUPS, default="workloads")
    parser.add_argument("--networks", nargs="+", help="by default, all of the group")
    parser.add_argument("--peers", nargs="+", choices=ALL_PEERS, default=ALL_PEERS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file to draw")
    args = parser.parse_args()
    if "paddle" in args.peers and not importlib.util.find_spec("paddle"):
        print("Paddle is left out: version 2.6 needs Python 3.12 or older", file=sys.stderr)
        args.peers = [peer for peer in args.peers if peer != "paddle"]
    cases = [
        case
        for case in GROUPS[args.group]
        if (not args.networks or case.network in args.networks) and {*case.peers} & {*args.peers}
    ]
    if not cases:
        parser.error(f"no case of {args.group} has one of these networks and peers")

    counts = sorted({case.threads for case in cases})
    peaks = {n: float(last_line_of([BUILD / "benchmarks" / "fma_peak"], n)) for n in counts}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch  # so that the first round compiles
        results = [measure(case, args, Path(scratch)) for case in cases]
    print(f"FMA peak in GFLOP/s, by threads: {peaks}\n\n{summary_table(results, peaks)}")
    print(f"\nStep in ms / first step in s / peak memory in MiB:\n\n{systems_table(results)}")
    if args.chart:
        draw_chart(results, args.chart)


if __name__ == "__main__":
    main()
