"""How many threads a step takes, and that they survive a fork."""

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


FORKED = """
import os, signal, sys
import numpy as np
import oarlock as ol

{setup}
def in_child():
    if (child := os.fork()) == 0:
        signal.alarm(60)
        return True
    assert os.waitpid(child, 0)[1] == 0
    return False

expected = work()
# The child, and a child of that, end as a program does: with destructors and exit handlers.
for _ in range(2):
    is_child = in_child()
    np.testing.assert_array_equal(work(), expected)
    if not is_child:
        break
"""
STEP = """
x = ol.static.data("x", [None, 256])
loss = ol.mean(ol.nn.Linear(256, 256)(x) ** 2)
ol.optimizer.SGD(0.0).minimize(loss)
program = ol.static.CompiledProgram(ol.static.default_main_program())
{parallel}
executor = ol.static.Executor(ol.CPUPlace(4))
executor.run(ol.static.default_startup_program())
work = lambda: executor.run(program, {{"x": np.ones((512, 256), "float32")}}, [loss])[0]
"""
LOADER = """
samples = ol.io.TensorDataset([np.ones((64, 3), "float32")])
batches = iter(ol.io.DataLoader(samples, batch_size=1, num_workers=2))
work = lambda: [next(batches)[0] for _ in range(10)]
"""
USES_OF_THREADS = {
    "step": STEP.format(parallel=""),
    "replicas": STEP.format(parallel="program.with_data_parallel(loss.name, places=['cpu'] * 2)"),
    "loader": LOADER,
}


def python(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, "-c", *arguments],
        env=environment(**variables),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    return inherited | {"PYTHONPATH": str(Path(ol.__file__).parents[1])} | variables


@pytest.mark.parametrize("use", USES_OF_THREADS)
def test_the_child_of_a_fork_goes_on(use):
    python(FORKED.format(setup=USES_OF_THREADS[use]))


@pytest.mark.parametrize("value", ["5", " 5 ", "5,2"])
def test_omp_num_threads_gives_the_default(value):
    assert int(python(COUNT_THREADS, "0", OMP_NUM_THREADS=value)) == 5


@pytest.mark.parametrize("value", ["", "0", "-3", "many"])
def test_a_variable_without_a_count_is_passed_over(value):
    assert python(COUNT_THREADS, "0", OMP_NUM_THREADS=value) == python(COUNT_THREADS, "0")


def in_container(groups, *command, **variables):
    """Runs the command where the folder `groups` stands in for the control groups."""
    script = 'mount --bind "$0" /sys/fs/cgroup && exec "$@"'
    return subprocess.run(
        ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, groups, *command],
        env=environment(**variables),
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
