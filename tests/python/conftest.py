import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol


@pytest.fixture(autouse=True)
def fresh_programs():
    """Each test builds into programs and a scope of its own."""
    ol.seed(0)
    with (
        ol.static.program_guard(ol.static.Program(), ol.static.Program()),
        ol.static.scope_guard(ol.static.Scope()),
    ):
        yield
    ol.disable_static()  # the Paddle-style scripts enable it for the whole process


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def run():
    """Runs the startup program, then the main one with the keywords as its feed."""

    def run_once(fetch, **feed):
        executor = ol.static.Executor()
        executor.run(ol.static.default_startup_program())
        results = executor.run(feed=feed, fetch_list=fetch)
        return results if isinstance(fetch, list | tuple) else results[0]

    return run_once


@pytest.fixture
def python():
    """Runs another interpreter, and returns what it printed."""

    def run_script(*args):
        env = os.environ | {"PYTHONPATH": str(Path(ol.__file__).parent.parent)}
        command = [sys.executable, *map(str, args)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run_script
