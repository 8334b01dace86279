"""Times whole training steps in Oarlock and in its peers, in turns, and prints Markdown tables.

Run it as `./dev bench`, on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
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


def last_line_of(command: list[object], threads: int) -> str:
    """The process gets as many cores as threads, since JAX would take them all."""
    cores = sorted(os.sched_getaffinity(0))[:threads]
    words = ["taskset", "-c", ",".join(map(str, cores)), *map(str, command)]
    variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
    done = subprocess.run(words, cwd=HERE, env=variables, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout.rstrip().rpartition("\n")[2]


def oarlock_model(case: Case) -> list[object]:
    if case.is_ready:
        return [case.network]
    path = BUILD / "models" / f"train-{case.network}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        last_line_of([sys.executable, "-m", "suite.export", case.network, path], case.threads)
    return [path, "--update-statistics", *(["--length", case.length] * case.has_free_length)]


def measure(case: Case, args: argparse.Namespace) -> Result:
    flags = ["--batch-size", case.batch, "--threads", case.threads, "--seconds", args.seconds]
    commands = {"oarlock": [BUILD / "oarlock", "bench", *oarlock_model(case), "--json"]}
    for peer in filter(case.peers.__contains__, args.peers):
        program = [sys.executable, "-m", *PEER_PROGRAMS[peer]]
        commands[peer] = [*program, case.network, "--length", case.length]
    rounds = [
        {
            system: json.loads(last_line_of([*command, *flags], case.threads))
            for system, command in commands.items()
        }
        for _ in range(args.rounds)
    ]
    result = Result(case, rounds)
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
    cases = [
        case
        for case in GROUPS[args.group]
        if (not args.networks or case.network in args.networks) and {*case.peers} & {*args.peers}
    ]
    if not cases:
        parser.error(f"no case of {args.group} has one of these networks and peers")

    counts = sorted({case.threads for case in cases})
    peaks = {n: float(last_line_of([BUILD / "benchmarks" / "fma_peak"], n)) for n in counts}
    results = [measure(case, args) for case in cases]
    print(f"FMA peak in GFLOP/s, by threads: {peaks}\n\n{summary_table(results, peaks)}")
    print(f"\nStep in ms / first step in s / peak memory in MiB:\n\n{systems_table(results)}")
    if args.chart:
        draw_chart(results, args.chart)


if __name__ == "__main__":
    main()
