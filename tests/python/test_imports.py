"""The package's modules form layers, so each can be read without those that build on it."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import oarlock as ol

PACKAGE = Path(ol.__file__).parent
IMPORTS = ast.Import | ast.ImportFrom


def module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


TREES = {module_name(path): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def with_packages(name):
    parts = name.split(".")
    return {".".join(parts[: count + 1]) for count in range(len(parts))}


def dependencies(name, trees):
    """Importing a module also runs the packages around it, unless the importer is in them too."""
    found = set()
    for node in ast.walk(trees[name]):
        for alias in node.names if isinstance(node, IMPORTS) else []:
            target = alias.name if isinstance(node, ast.Import) else f"{node.module}.{alias.name}"
            if target not in trees and target != "oarlock._core":
                target = target.rpartition(".")[0]
            found |= {target} | (with_packages(target) - with_packages(name))
    return found & trees.keys()


def sort_into_layers(trees):
    TopologicalSorter({name: dependencies(name, trees) for name in trees}).prepare()


def test_no_module_depends_on_itself():
    sort_into_layers(TREES)


@pytest.mark.parametrize(
    ("module", "line"),
    [
        ("oarlock._variable", "if TYPE_CHECKING:\n  from oarlock._program import Block"),
        ("oarlock._variable", "from oarlock import Model"),
        ("oarlock.optimizer._optimizers", "from oarlock.static._metric import accuracy"),
    ],
)
def test_a_planted_cycle_is_found(module, line):
    with pytest.raises(CycleError):
        sort_into_layers(TREES | {module: ast.parse(line)})


def test_imports_are_absolute_and_stand_at_the_top():
    for name, tree in TREES.items():
        imports = [node for node in ast.walk(tree) if isinstance(node, IMPORTS)]
        assert imports == tree.body[1 : 1 + len(imports)], name
        assert not any(getattr(node, "level", 0) for node in imports), name
