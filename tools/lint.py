"""Checks C++ files with clang-format, the include-direction rule and clang-tidy."""

import argparse
import subprocess
import sys
from pathlib import Path

from layering import violations
from sources import ROOT, all_files
from tidy import Tidy


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="all C++ files if none are given")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    known = all_files()
    files = [path.resolve() for path in args.files] or known
    for path in set(files) - set(known):
        parser.error(f"{path} is not a C++ file of this project")

    formatter = subprocess.run(["clang-format-19", "--dry-run", "--Werror", *files], check=False)
    misplaced = [problem for path in files for problem in violations(path)]
    for problem in misplaced:
        print(problem, flush=True)
    untidy = Tidy(ROOT / "build").failures(files, args.jobs)

    print(
        f"lint of {len(files)} files: formatting {'wrong' if formatter.returncode else 'right'}, "
        f"{len(misplaced)} wrong includes, {untidy} files with clang-tidy findings"
    )
    return int(bool(formatter.returncode or misplaced or untidy))


if __name__ == "__main__":
    sys.exit(main())
