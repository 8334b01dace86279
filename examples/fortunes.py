"""Fine-tunes MiniLM to tell the category of a fortune, with one `oarlock train` command.

Needs Debian's `fortunes`, and `pip install huggingface_hub` for the download. Other flags go to
the command:

    python3 examples/fortunes.py build/oarlock work --threads 2
"""

import argparse
import csv
import random
import re
import shlex
import subprocess
from collections import Counter
from pathlib import Path

from huggingface_hub import hf_hub_download

MODEL = "Xenova/all-MiniLM-L6-v2"
CATEGORIES = ["computers", "food", "law", "science", "startrek"]
MOST_OF_A_CATEGORY = 400
HELD_OUT = 0.2


def fortunes_of(path: Path) -> list[str]:
    """Without the lines that name a source, which would give the category away."""
    entries = re.split(r"^%$", path.read_text(encoding="utf-8", errors="replace"), flags=re.M)
    texts = (re.split(r"^\s+-- ", entry, maxsplit=1, flags=re.M)[0].strip() for entry in entries)
    return [text for text in texts if text]


def write_tables(source: Path, folder: Path) -> None:
    draw = random.Random(0)
    labels: dict[str, str] = {}  # A fortune that is in several files counts once.
    for category in CATEGORIES:
        texts = fortunes_of(source / category)
        for text in draw.sample(texts, min(len(texts), MOST_OF_A_CATEGORY)):
            labels.setdefault(text, category)
    rows = draw.sample(list(labels.items()), len(labels))
    held = round(HELD_OUT * len(rows))
    for name, part in [("test.csv", rows[:held]), ("train.csv", rows[held:])]:
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *part])
    name, count = Counter(label for _, label in rows[:held]).most_common(1)[0]
    print(f"Always answering '{name}' is right for {count / held:.1%} of {held} held-out texts.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("oarlock", help="the command")
    parser.add_argument("folder", type=Path, help="for the tables and the tuned model")
    parser.add_argument("--fortunes", type=Path, default=Path("/usr/share/games/fortunes"))
    args, more = parser.parse_known_args()
    if not args.fortunes.is_dir():
        parser.error(f"there is no folder {args.fortunes}: apt-get install fortunes")
    args.folder.mkdir(parents=True, exist_ok=True)
    write_tables(args.fortunes, args.folder)

    command = [
        *(args.oarlock, "train", hf_hub_download(MODEL, "onnx/model.onnx")),
        *("--tokenizer", hf_hub_download(MODEL, "tokenizer.json"), "--max-length", "64"),
        *("--data", str(args.folder / "train.csv"), "--eval-data", str(args.folder / "test.csv")),
        *("--pool", "mean", "--classes", str(len(CATEGORIES))),
        *("--epochs", "2", "--batch-size", "16", "--schedule", "linear", "--warmup", "10"),
        *("--out", str(args.folder / "tuned.onnx"), *more),
    ]
    print(shlex.join(command), flush=True)
    raise SystemExit(subprocess.run(command, check=False).returncode)


if __name__ == "__main__":
    main()
