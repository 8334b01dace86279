"""Each example in the command's help works as it stands."""

import os
import re
import subprocess

import doc_files
import numpy as np
import tiny_models as tiny
from onnx_files import node
from wordpiece import TOKENS, tokenizer_json


def write_what_the_examples_name(folder, rng):
    doc_files.write_language_model(folder)
    (folder / "fashion-mnist").mkdir()
    for split in ("train", "t10k"):
        files = {"images-idx3": rng.integers(256, size=(10, 28, 28)), "labels-idx1": np.arange(10)}
        for name, array in files.items():
            path = folder / f"fashion-mnist/{split}-{name}-ubyte"
            path.write_bytes(tiny.idx(array.astype("uint8")))
    nodes = [node("Gather", "words input_ids", "meanings"), node("Tanh", "meanings", "y")]
    inputs = {"input_ids": (["N", "T"], "int64")}
    tiny.write_model(folder / "encoder.onnx", inputs, nodes, tiny.draw(words=(len(TOKENS), 6)))
    (folder / "tokenizer.json").write_text(tokenizer_json())
    reviews = "text,label\n" + "good boat,a\nbad oar,b\nthe row,c\nrowing,d\n" * 5
    (folder / "reviews.csv").write_text(reviews)
    (folder / "test.csv").write_text(reviews)
    (folder / "new.csv").write_text("text\ngood oar\n")


def test_every_command_has_examples_that_run(tmp_path, rng):
    def shell(line):
        env = os.environ | {"PATH": f"{tiny.BUILD}:{os.environ['PATH']}"}
        done = subprocess.run(
            ["sh", "-ec", line], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    write_what_the_examples_name(tmp_path, rng)
    listed = shell("oarlock --help").split("Subcommands:")[1].split("Examples:")[0]
    commands = re.findall(r"^  (\w+)", listed, re.MULTILINE)
    assert commands == ["train", "generate", "eval", "predict", "export", "bench", "inspect"]
    for command in ["", *commands]:
        examples = shell(f"oarlock {command} --help").split("Examples:\n")[1]
        assert examples.startswith(f"  oarlock {command}")
        shell(re.sub(r"--seconds \d+", "--seconds 0", examples))
