"""Checks C++ with clang-format, the include rule and clang-tidy, and Python with ruff and mypy."""

import argparse
import subprocess
import sys
from pathlib import Path

from layering import violations
from sources import ROOT, all_files
from tidy import Tidy


def cpp_passes(files: list[Path], jobs: int) -> bool:
    formatter = subprocess.run(["clang-format-19", "--dry-run", "--Werror", *files], check=False)
    misplaced = [problem for path in files for problem in violations(path)]
    for problem in misplaced:
        print(problem, flush=True)
    untidy = Tidy(ROOT / "build").failures(files, jobs)

    print(
        f"lint of {len(files)} files: formatting {'wrong' if formatter.returncode else 'right'}, "
        f"{len(misplaced)} wrong includes, {untidy} files with clang-tidy findings"
    )
    return not (formatter.returncode or misplaced or untidy)


def python_passes(files: list[Path]) -> bool:
    """ruff reads `files`, and mypy the package, as pyproject.toml sets them up."""
    tools = ROOT / "build" / "venv" / "bin"
    commands = [
        [tools / "ruff", "format", "--check", "--quiet", *files],
        [tools / "ruff", "check", "--quiet", *files],
        [tools / "mypy", "--no-error-summary"],
    ]
    failed = [subprocess.run(command, cwd=ROOT, check=False).returncode for command in commands]
    print(f"lint of Python: {'findings above' if any(failed) else 'no findings'}", flush=True)
    return not any(failed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="the whole project if none are given")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    cpp, python = all_files(), [ROOT]
    if args.files:
        given = [path.resolve() for path in args.files]
        python = [path for path in given if path.suffix in {".py", ".pyi"}]
        for path in set(given) - set(cpp) - set(python):
            parser.error(f"{path} is not a C, C++ or Python file of this project")
        cpp = [path for path in given if path not in python]

    passed = [not python or python_passes(python), not cpp or cpp_passes(cpp, args.jobs)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
