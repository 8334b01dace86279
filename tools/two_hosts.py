"""Trains over TCP between two network namespaces, then kills a rank, cuts the cable, and resumes.

Run it as root: ./dev python tools/two_hosts.py. The namespaces are joined to each other alone, and
are removed at the end.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import oarlock as ol

NAMESPACES = [f"oarlock-{os.getpid()}-{side}" for side in "ab"]
ADDRESSES = ["10.0.0.1", "10.0.0.2"]
TIMEOUT = 5
UPDATES = 120

# What mpirun calls in place of ssh, with a host and a command.
REMOTE_SHELL = f"""#!/bin/sh
shift
exec ip netns exec {NAMESPACES[1]} unshare --uts sh -c "hostname second; $*"
"""


class Pace(ol.callbacks.Callback):
    """Leaves time to break the job."""

    def on_train_batch_end(self, step: int, logs: object = None) -> None:
        time.sleep(0.01)


def train(folder: Path) -> None:
    """The job: an ordinary script, with a batch of 32 for all ranks together."""
    folder.mkdir(exist_ok=True)
    (folder / f"{ol.distributed.get_rank()}.pid").write_text(str(os.getpid()))
    ol.seed(0)
    x = np.random.default_rng(0).standard_normal((UPDATES * 32, 64), np.float32)
    model = ol.Model(ol.nn.Sequential(ol.nn.Linear(64, 512), ol.nn.Tanh(), ol.nn.Linear(512, 4)))
    model.prepare(ol.optimizer.Momentum(0.01), ol.nn.CrossEntropyLoss(), place=ol.CPUPlace(1))
    model.fit(
        ol.io.TensorDataset([x, x[:, :4].argmax(1)]),
        batch_size=32 // ol.distributed.get_world_size(),
        verbose=0,
        callbacks=[Pace()],
        resume=folder,
        checkpoint_every=10,
    )


def ip(*words: str) -> str:
    return subprocess.check_output(["ip", *words], text=True)


def end_processes(namespace: str) -> None:
    for process in ip("netns", "pids", namespace).split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(process), signal.SIGKILL)


@contextlib.contextmanager
def two_hosts() -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        for namespace in NAMESPACES:
            ip("netns", "add", namespace)
            cleanup.callback(ip, "netns", "delete", namespace)
            cleanup.callback(end_processes, namespace)
        other_end = ["peer", "name", "cable", "netns", NAMESPACES[1]]
        ip("-n", NAMESPACES[0], "link", "add", "name", "cable", "type", "veth", *other_end)
        for namespace, address in zip(NAMESPACES, ADDRESSES, strict=True):
            ip("-n", namespace, "address", "add", f"{address}/24", "dev", "cable")
            for device in ("lo", "cable"):
                ip("-n", namespace, "link", "set", "dev", device, "up")
        yield


def set_cable(state: str) -> None:
    ip("-n", NAMESPACES[1], "link", "set", "dev", "cable", state)


def start_job(folder: Path) -> subprocess.Popen[str]:
    shell = folder.parent / "remote_shell"
    shell.write_text(REMOTE_SHELL)
    shell.chmod(0o700)
    command = ["ip", "netns", "exec", NAMESPACES[0], "mpirun", "--allow-run-as-root"]
    command += ["--host", ",".join(ADDRESSES), "--bind-to", "none"]
    for name, value in {"plm_rsh_agent": shell, "pml": "ob1", "btl": "tcp,self"}.items():
        command += ["--mca", name, str(value)]
    command += ["-x", f"OARLOCK_TIMEOUT={TIMEOUT}", sys.executable, __file__, str(folder)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def checkpoint(folder: Path) -> dict[str, np.ndarray]:
    return ol.load(folder / "last.safetensors")


def finish(folder: Path, expected: dict[str, np.ndarray]) -> None:
    job = start_job(folder)
    output = job.communicate(timeout=120)[0]
    if job.returncode != 0:
        sys.exit(f"the job has failed:\n{output}")
    values = checkpoint(folder)
    error = max(abs(values[name] - expected[name]).max() for name in values if name[0] != "@")
    print(
        f"  {values['@run.updates']} updates; the weights are within {error:.1e} of one process's"
    )
    if not error < 1e-4:
        sys.exit("that is too far")


def break_job(folder: Path, fault: Callable[[], object], words: str) -> None:
    job = start_job(folder)
    while job.poll() is None and not (folder / "last.safetensors").exists():
        time.sleep(0.01)
    fault()
    start = time.monotonic()
    assert job.stdout is not None
    said = next((line.strip() for line in job.stdout if words in line), None)
    print(f"  after {time.monotonic() - start:.1f} s: {said}")
    # The ranks have ended, but mpirun also waits to hear from its daemon on the second host.
    set_cable("up")
    job.communicate(timeout=120)
    print(f"  after {time.monotonic() - start:.1f} s: mpirun ends with status {job.returncode}")
    print(f"  the checkpoint holds update {checkpoint(folder)['@run.updates']}")
    if said is None or job.returncode == 0:
        sys.exit("the job should have failed")


def main(root: Path) -> None:
    train(root / "alone")
    expected = checkpoint(root / "alone")

    print("Two ranks, one in each namespace:")
    finish(root / "whole", expected)
    counter = "/sys/class/net/cable/statistics/rx_bytes"
    received = int(ip("netns", "exec", NAMESPACES[0], "cat", counter))
    print(f"  rank 0 has received {received / 1e6:.1f} MB through the cable")

    print("Rank 1 is killed:")
    killed = root / "killed"
    break_job(
        killed, lambda: os.kill(int((killed / "1.pid").read_text()), signal.SIGKILL), "signal 9"
    )
    print("The job is started again:")
    finish(killed, expected)

    print(f"The cable is cut, with OARLOCK_TIMEOUT={TIMEOUT}:")
    break_job(root / "cut", lambda: set_cable("down"), "has waited")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        train(Path(sys.argv[1]))
    elif os.geteuid() != 0:
        sys.exit("making network namespaces needs root")
    else:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        with tempfile.TemporaryDirectory() as scratch, two_hosts():
            main(Path(scratch))
