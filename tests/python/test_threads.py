"""How many threads a step takes in a container with a CPU quota."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import oarlock as ol

COUNT_THREADS = """
import os, sys
import numpy as np
import oarlock as ol

x = ol.static.data("x", [None])
before = len(os.listdir("/proc/self/task"))
executor = ol.static.Executor(ol.CPUPlace(int(sys.argv[1])))
executor.run(feed={"x": np.ones(1 << 20, "float32")}, fetch_list=[x * x])
print(len(os.listdir("/proc/self/task")) - before + 1)
"""


def in_container(groups, *command, **variables):
    """Runs the command where the folder `groups` stands in for the control groups."""
    script = 'mount --bind "$0" /sys/fs/cgroup && exec "$@"'
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    return subprocess.run(
        ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, groups, *command],
        env=inherited | {"PYTHONPATH": str(Path(ol.__file__).parents[1])} | variables,
        capture_output=True,
        text=True,
        check=False,
    )


def test_a_quota_lowers_the_default_and_no_chosen_count(tmp_path):
    cores = len(os.sched_getaffinity(0))
    if not 2 <= cores <= 128 or in_container(tmp_path, "true").returncode != 0:
        pytest.skip("it needs 2 to 128 cores, and user namespaces")

    def threads(wanted=0, **variables):
        done = in_container(tmp_path, sys.executable, "-c", COUNT_THREADS, str(wanted), **variables)
        assert done.returncode == 0, done.stderr
        return int(done.stdout)

    assert threads() == cores
    (tmp_path / "cpu.max").write_text("100000 100000\n")
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu/cpu.cfs_quota_us").write_text("100000\n")
    (tmp_path / "cpu/cpu.cfs_period_us").write_text("100000\n")
    assert threads() == 1
    assert threads(cores) == cores
    assert threads(OMP_NUM_THREADS=str(cores)) == cores
