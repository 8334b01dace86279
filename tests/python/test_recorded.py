"""The tables of tests/parity against the peers' recorded answers, with no peer installed.

After a change to a table, `./dev parity --record` records them again. Where a test fails,
`./dev parity` says which elements differ.
"""

import json
import re
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol
from cases import layers, optimizers, tensors
from cases.agreement import check, check_fingerprint, fingerprint
from cases.scripts import SCRIPTS, run_script
from cases.static_graph import run_row

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())
ROWS = layers.ROWS + tensors.ROWS
by_name = attrgetter("name")


@pytest.mark.parametrize("row", ROWS, ids=by_name)
def test_row(row):
    check_fingerprint(run_row(ol, row, free=row.free), RECORDED["rows"][row.name])


@pytest.mark.parametrize("training", optimizers.TRAININGS, ids=by_name)
def test_optimizer(training):
    check_fingerprint(optimizers.train(ol, training), RECORDED["trainings"][training.name])


@pytest.mark.parametrize("schedule", optimizers.SCHEDULES)
def test_schedule(schedule):
    check_fingerprint(optimizers.rates(ol, schedule), RECORDED["schedules"][schedule])


@pytest.mark.parametrize("path", SCRIPTS, ids=by_name)
def test_script(path):
    check(run_script(ol, path), {"printed": np.array(RECORDED["scripts"][path.name])})


ANSWER = {"loss": np.array(900.0), "gradient": np.array([1e-6, -2e-6]), "zero": np.zeros(1)}


@pytest.mark.parametrize(
    "fault",
    [
        {"loss": np.array(np.inf)},
        {"loss": np.array(np.nan)},
        {"zero": np.array([5e-5])},
        {"gradient": ANSWER["gradient"] * 1.001},
        {"gradient": ANSWER["gradient"][::-1]},
        {"gradient": ANSWER["gradient"][None]},
    ],
)
def test_the_comparisons_fail_for_a_wrong_result(fault):
    for compare, oracle in [(check, ANSWER), (check_fingerprint, fingerprint(ANSWER))]:
        compare(ANSWER, oracle)
        with pytest.raises(AssertionError):
            compare(ANSWER | fault, oracle)


def test_rows_have_distinct_names():
    assert len(set(map(by_name, ROWS))) == len(ROWS)


def test_every_public_layer_function_optimizer_and_schedule_has_a_row():
    text = " ".join([*map(by_name, ROWS), *(row.layer for row in ROWS)])
    text += "".join(f" optimizer.{training.name}" for training in optimizers.TRAININGS)
    text += "".join(f" lr.{schedule}" for schedule in optimizers.SCHEDULES)
    public = {
        f"{prefix}.{name}"
        for prefix, module, home in [
            ("ol", ol, "oarlock._tensor"),
            ("nn", ol.nn, "oarlock"),
            ("F", ol.nn.functional, "oarlock"),
            ("optimizer", ol.optimizer, "oarlock"),
            ("lr", ol.optimizer.lr, "oarlock.optimizer"),
        ]
        for name, value in vars(module).items()
        if name[0] != "_" and getattr(value, "__module__", "").startswith(home)
    }
    bases = {"nn.Layer", "optimizer.Optimizer", "lr.LRScheduler"}
    # It wraps an optimizer, and Paddle has no class of this name to run a row with.
    wrappers = {"optimizer.GradientMerge"}
    # Compared by their distributions, in tests/parity.
    random = {"ol.normal", "ol.rand", "ol.randn", "ol.uniform"}
    assert public - set(re.findall(r"(\w+\.\w+)\(", text)) == bases | wrappers | random
