"""liboarlock.so exports what the public headers declare, and nothing else."""

import re
import subprocess

import tiny_models as tiny

INCLUDE = tiny.BUILD.parent / "include"
HEADERS = "".join(path.read_text() for path in sorted(INCLUDE.rglob("*.h")))
CODE = re.sub(r"//.*", "", HEADERS)
INTERNAL_TYPES = set(re.findall(r"(?:class|struct) OARLOCK_HIDDEN (\w+);", CODE))
PUBLIC_NAMES = set(re.findall(r"\w+", CODE)) - INTERNAL_TYPES


def symbols(*arguments):
    listing = subprocess.check_output(["nm", "--demangle", "--defined-only", *arguments], text=True)
    return {found[1] for found in re.finditer(r"^\w+ \w (.+)$", listing, re.MULTILINE)}


def qualified_name(symbol):
    """The parts of `oarlock::nn::Linear::forward`, without tags, templates and parameters."""
    name = re.sub(r"^(typeinfo( name)?|vtable) for |\[abi:\w+\]", "", symbol)
    name = re.sub(r"operator\W.*", "operator", name)
    return re.sub(r"<.*>", "", name.partition("(")[0]).replace("~", "").split("::")


EXPORTED = symbols("--dynamic", tiny.BUILD / "liboarlock.so")


def test_every_export_is_named_in_a_public_header():
    assert "oarlock::version()" in EXPORTED
    names = {symbol: qualified_name(symbol) for symbol in EXPORTED}
    assert [s for s, parts in names.items() if parts[0] != "oarlock"] == []
    assert [s for s, parts in names.items() if not PUBLIC_NAMES.issuperset(parts)] == []


def test_every_public_header_marks_its_declarations():
    for path in INCLUDE.rglob("*.h"):
        text = path.read_text()
        if "namespace oarlock" in text:
            before, _, rest = text.partition("\nOARLOCK_API_BEGIN\n")
            assert "namespace" not in before, path
            assert "#include" not in rest, path
            assert rest.endswith("\nOARLOCK_API_END\n"), path


def test_no_public_function_is_hidden():
    """As one would be if its source did not include the header that declares it."""
    functions = set(re.findall(r"^\w[^(\n]* (\w+)\([^{;]*(?:\{\}[^{;]*)*\);", CODE, re.MULTILINE))
    functions = {name for name in functions if not name.startswith("oarlock_")}
    assert {"matmul", "read_npz", "Adam"} <= functions
    friends = re.findall(r"friend \S+ (\S+)\(const Dim&", CODE)
    assert "operator+" in friends
    on_sizes = {re.sub(r"\[abi:\w+\]|\(.*", "", s) for s in EXPORTED if "(oarlock::Dim const&" in s}
    assert {f"oarlock::{name}" for name in friends} <= on_sizes
    assert functions - {qualified_name(symbol)[-1] for symbol in EXPORTED} == set()
