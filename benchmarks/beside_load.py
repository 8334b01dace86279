"""Times a step on two threads against one, on two cores that other work uses too."""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

COMMAND = Path(__file__).parents[1] / "build" / "oarlock"
# How many copies of the job run, and how many processes only keep a core busy.
LOADS = {"nothing": (1, 0), "a second job": (2, 0), "1 busy": (1, 1), "4 busy": (1, 4)}


def steps(workload: str, threads: int, load: tuple[int, int], seconds: float) -> int:
    """The steps that all copies make in that time."""
    copies, busy = load
    command = [str(COMMAND), "bench", workload, f"--threads={threads}", f"--seconds={seconds}"]
    with ExitStack() as stack:
        for _ in range(busy):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(spinner.kill)
        jobs = [
            subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) for _ in range(copies)
        ]
        return sum(int(json.loads(job.communicate()[0])["steps"]) for job in jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["mlp", "lenet"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1)
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    for workload in args.workloads:
        for name, load in LOADS.items():
            ratios = [
                steps(workload, 1, load, args.seconds) / steps(workload, 2, load, args.seconds)
                for _ in range(args.rounds)
            ]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"{workload} beside {name}: {median(ratios):.2f} ({spread})", flush=True)


if __name__ == "__main__":
    main()
