"""Runs clang-tidy, and remembers which files passed.

A pass is keyed by the content of all that the project contributes to it, and not by the checkout's
path, so every checkout on a machine shares the cache.
"""

import hashlib
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sources import ROOT, shown, with_includes

# Older versions also check the system's headers, which takes about 1.7 times as long.
CLANG_TIDY = "clang-tidy-22"
# Highway would otherwise have each kernel read once for every instruction set.
EXTRA_FLAGS = ["-DHWY_COMPILE_ONLY_STATIC", "-Wno-error", "-O0"]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oarlock" / "tidy"


class Tidy:
    def __init__(self, build: Path) -> None:
        self.build = build
        entries = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
        self.commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
        version = subprocess.check_output([CLANG_TIDY, "--version"], text=True).splitlines()[0]
        self.settings = [version, *EXTRA_FLAGS, (ROOT / ".clang-tidy").read_text(encoding="utf-8")]

    def sources_for(self, files: list[Path]) -> list[Path]:
        """The sources among `files`, and one more for each header that none of them includes."""
        chosen = [path for path in files if path.suffix != ".h"]
        covered = {included for path in chosen for included in with_includes(path)}
        for header in sorted(set(files) - covered):
            users = [path for path in self.commands if header in with_includes(path)]
            chosen += [path for path in users[:1] if path not in chosen]
        return chosen

    def stamp(self, source: Path) -> Path:
        flags = self.commands[source].replace(str(ROOT), "").replace(" -Werror", "")
        parts = [*self.settings, flags]
        for path in with_includes(source):
            parts += [shown(path), path.read_text(encoding="utf-8")]
        return CACHE / hashlib.sha256("\0".join(parts).encode()).hexdigest()

    def check(self, source: Path) -> bool:
        if source not in self.commands:
            print(f"{shown(source)}: no target builds it, so clang-tidy cannot read it", flush=True)
            return False
        stamp = self.stamp(source)
        if stamp.exists():
            return True
        extra = [f"--extra-arg={flag}" for flag in EXTRA_FLAGS]
        command = [CLANG_TIDY, "--quiet", "-p", str(self.build), *extra, str(source)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            print(done.stdout or done.stderr, flush=True)
        elif stamp == self.stamp(source):  # It may have been edited meanwhile.
            CACHE.mkdir(parents=True, exist_ok=True)
            stamp.touch()
        return done.returncode == 0

    def failures(self, files: list[Path], jobs: int) -> int:
        with ThreadPoolExecutor(jobs) as pool:
            return list(pool.map(self.check, self.sources_for(files))).count(False)
