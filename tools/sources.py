"""The project's C and C++ files, and which of them include which."""

import re
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CODE_FOLDERS = ["include", "src", "cli", "python", "examples", "benchmarks", "tests"]
INCLUDE_FOLDERS = ["include", "src", "tests", "."]
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def all_files() -> list[Path]:
    found = (path for folder in CODE_FOLDERS for path in (ROOT / folder).rglob("*"))
    return sorted(path for path in found if path.suffix in {".c", ".cpp", ".h"})


def shown(path: Path) -> str:
    return path.relative_to(ROOT).as_posix()


@cache
def direct_includes(path: Path) -> list[Path]:
    """The project's files that `path` names in an #include."""
    folders = [path.parent, *(ROOT / folder for folder in INCLUDE_FOLDERS)]
    found = []
    for name in INCLUDE.findall(path.read_text(encoding="utf-8")):
        candidates = [folder / name for folder in folders if (folder / name).is_file()]
        found += [candidate.resolve() for candidate in candidates[:1]]
    return found


def with_includes(path: Path) -> list[Path]:
    """`path`, and every file of the project that the compiler reads for it."""
    seen, pending = {path}, [path]
    while pending:
        fresh = set(direct_includes(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return sorted(seen)
