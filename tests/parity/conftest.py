"""Collects the figures of docs/correctness.md, and prints them after the tests."""

from collections import defaultdict

import pytest

import oarlock as ol

_worst = defaultdict(lambda: (0, 0.0, ""))
_lines = []


def pytest_addoption(parser):
    parser.addoption(
        "--full-batch", action="store_true", help="train the workloads on their benchmark batches"
    )


@pytest.fixture(autouse=True)
def leave_static_mode():
    """The Paddle-style scripts enable it for the whole process."""
    yield
    ol.disable_static()


@pytest.fixture
def note_error(request):
    def note(group, error):
        count, *worst = _worst[group]
        _worst[group] = (count + 1, *max(tuple(worst), (error, request.node.name)))

    return note


@pytest.fixture
def note():
    return _lines.append


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    for group, (count, error, name) in _worst.items():
        terminalreporter.line(f"{group}: {count} rows, largest error {error:.1e} in {name}")
    for line in _lines:
        terminalreporter.line(line)
