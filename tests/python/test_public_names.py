"""A released name must keep working, so nothing becomes public, or goes, by accident."""

import importlib
from pathlib import Path

import pytest

import oarlock as ol

PACKAGE = Path(ol.__file__).parent
SOURCES = [path.relative_to(PACKAGE.parent).with_suffix("") for path in PACKAGE.rglob("*.py")]
FOUND = [".".join(path.parts).removesuffix(".__init__") for path in SOURCES]
MODULES = sorted(name for name in FOUND if "._" not in name and ".liboarlock" not in name)


@pytest.mark.parametrize("name", MODULES)
def test_a_public_module_lists_all_that_it_defines(name):
    module = importlib.import_module(name)
    defined = {key for key, item in vars(module).items() if getattr(item, "__module__", "") == name}
    inner = {other.rpartition(".")[2] for other in MODULES if other.rpartition(".")[0] == name}
    assert {key for key in defined | inner if not key.startswith("_")} <= set(module.__all__)
    assert set(module.__all__) <= set(vars(module))


def test_the_public_names_are_the_released_ones():
    released = {}
    for paragraph in Path(__file__).with_name("public_names.txt").read_text().split("\n\n"):
        module, *names = paragraph.split()
        released[module] = set(names)
    assert {name: set(importlib.import_module(name).__all__) for name in MODULES} == released
