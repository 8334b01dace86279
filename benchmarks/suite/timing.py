"""The command line and the timing loop of every peer, which match `oarlock bench`."""

import argparse
import json
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

# On one repeated batch the loss would reach zero, and tiny gradients would distort the time.
BATCHES = 16
LEAST_STEPS = 5


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("network")
    flags.add_argument("--batch-size", type=int, required=True)
    flags.add_argument("--length", type=int, required=True)
    flags.add_argument("--threads", type=int, default=2)
    flags.add_argument("--seconds", type=float, default=3)
    return flags


def peak_mib() -> float:
    """getrusage would count the memory of the process that started this one."""
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def report(step: Callable[[int], float], seconds: float) -> None:
    """Times `step`, which trains on the batch of that index and returns the loss."""
    times: list[float] = []
    while sum(times[2:]) < seconds or len(times) < 2 + LEAST_STEPS:
        start = time.perf_counter()
        loss = step(len(times) % BATCHES)
        times.append(time.perf_counter() - start)
    result = {
        "step_ms": 1000 * statistics.median(times[2:]),
        "first_step_s": times[0],
        "peak_mib": peak_mib(),
        "loss": loss,
    }
    print(json.dumps(result))
