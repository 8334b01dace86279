"""Every row of cases/ against a peer."""

from operator import attrgetter

import pytest

import oarlock
import peers
from cases import layers, optimizers, tensors
from cases.agreement import check
from cases.scripts import SCRIPTS, run_script
from cases.static_graph import run_row

by_name = attrgetter("name")


@pytest.mark.parametrize("row", layers.ROWS + tensors.ROWS, ids=by_name)
def test_row(row, note_error):
    expected = peers.answer_row(row)
    errors = [check(run_row(oarlock, row, free=free), expected) for free in {False, row.free}]
    note_error(f"layers and functions against {'PyTorch' if row.torch else 'Paddle'}", max(errors))


@pytest.mark.parametrize("training", optimizers.TRAININGS, ids=by_name)
def test_optimizer(training, note_error):
    ours = optimizers.train(oarlock, training)
    note_error("optimizers against Paddle", check(ours, peers.answer_training(training)))
    if training.torch:
        note_error("optimizers against PyTorch", check(ours, peers.torch_training(training)))


@pytest.mark.parametrize("schedule", optimizers.SCHEDULES)
def test_schedule(schedule, note_error):
    ours = optimizers.rates(oarlock, schedule)
    note_error("schedules against Paddle", check(ours, peers.answer_schedule(schedule)))


@pytest.mark.parametrize("path", SCRIPTS, ids=by_name)
def test_script(path, note_error):
    ours = run_script(oarlock, path)
    note_error("scripts against Paddle", check(ours, peers.answer_script(path)))
