"""The package as a guest in the interpreter: lifetimes, threads, signals and exit."""

import ast
import gc
import re
import tomllib
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock as ol
from oarlock import _core, static

ROOT = Path(__file__).parents[2]
LONG_STEP = """
import os, signal, threading, time
import numpy as np
import oarlock as ol
x = ol.static.data("x", [200, 200])
y, executor, started = x @ x @ x, ol.static.Executor(), threading.Event()
def forever():
    while True:
        executor.run(feed={"x": np.eye(200)}, fetch_list=[y])
        started.set()
"""


def test_a_variable_outlives_its_program():
    with static.program_guard(static.Program()):
        y = static.data("x", [2]) * 2
    gc.collect()
    assert_array_equal(static.Executor().run(y.block.program, {"x": [1, 2]}, [y]), [[2, 4]])


def test_variables_of_two_programs_do_not_mix(run):
    with static.program_guard(static.Program()):
        foreign = static.data("x", [2])
    own = static.data("x", [2])
    for use in (lambda: own + foreign, lambda: run(foreign, x=[1, 2])):
        with pytest.raises(ol.Error, match="program"):
            use()


def test_threads_build_and_run_at_once():
    shared, executor = static.default_main_program(), static.Executor(ol.CPUPlace(1))
    x = static.data("x", [2])

    def work(number):
        with static.program_guard(shared if number % 2 else static.Program()):
            y = x if number % 2 else static.data("x", [2])
            for _ in range(10):
                y = y + number
                (got,) = executor.run(feed={"x": [0, 1]}, fetch_list=[y])
            return got

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(work, range(8))), [[10 * n, 10 * n + 1] for n in range(8)])


def test_no_cycle_runs_through_the_library():
    class Trainer(ol.nn.Layer):
        def __init__(self):
            super().__init__()
            self.inner = ol.nn.Linear(2, 2, lambda shape, dtype: self and ol.ones(shape, dtype))
            self.inner.owners = [self]
            self.schedule = ol.optimizer.lr.LambdaDecay(1, lambda _: len(self.parameters()))
            self.method = ol.optimizer.AdamW(self.schedule, apply_decay_param_fun=lambda _: self)
            self.method.minimize(self.inner.weight.sum())

    trainer = weakref.ref(Trainer())
    gc.collect()
    assert trainer() is None


def test_an_exception_in_a_callback_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        ol.nn.Linear(2, 2, lambda shape, dtype: 1 / 0)


def test_ctrl_c_stops_a_training_loop(python):
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
try:
    forever()
except KeyboardInterrupt:
    print(executor.run(feed={"x": np.eye(200)}, fetch_list=[y])[0].sum())
"""
    assert python("-c", LONG_STEP + script) == "200.0\n"


def test_exit_while_a_daemon_thread_is_in_a_step(python):
    script = "threading.Thread(target=forever, daemon=True).start(); started.wait(); print('end')"
    assert python("-c", LONG_STEP + script) == "end\n"


def test_the_quickstart_learns(python):
    last_line = python(ROOT / "examples/python/quickstart.py").splitlines()[-1]
    assert float(last_line.split()[-1]) > 0.95


def test_the_stub_matches_the_extension():
    stub = ast.parse((ROOT / "python/oarlock/_core.pyi").read_text())
    counts = {n.name: len(n.args.posonlyargs) for n in stub.body if isinstance(n, ast.FunctionDef)}
    functions = {name for name in dir(_core) if re.fullmatch("[a-z].*", name)} - {"version"}
    assert counts.keys() == functions
    for name, count in counts.items():
        with pytest.raises(TypeError, match=f"{name}: expected {count} arguments"):
            getattr(_core, name)(*np.zeros(9))


def test_the_package_has_the_librarys_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["version"] == ol.__version__
