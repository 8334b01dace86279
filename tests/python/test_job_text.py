"""How jobs read text: its encoding, and the side on which it is padded."""

import ctypes as c
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny
from test_c_api import COUNT, FLAG, POINTER, TEXT, api, options
from test_job import ONE_THREAD, c_job
from wordpiece import tokenizer_json

import oarlock as ol

data_options = options(
    **{"label": TEXT, "columns": POINTER, "column_count": COUNT, "mean": POINTER, "std": POINTER},
    **{"scaling_count": COUNT, "unlabelled": FLAG, "test": FLAG, "standardize": COUNT},
    encoding=TEXT,
)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tiny.Command(tmp_path)


def test_the_command_python_and_c_take_an_encoding(cli):
    rows = "".join(f"{i % 2},{'好坏'[i % 2]}\n" for i in range(8))
    Path("t.csv").write_bytes(f"长度,label\n{rows}".encode("gbk"))
    Path("utf8.csv").write_bytes(f"长度,label\n{rows}".encode())
    assert "--encoding" in cli("train mlp --data t.csv", status=1)
    cli("train mlp --data t.csv --encoding gbk --out m.onnx")
    loss = cli.json("eval m.onnx --data utf8.csv")["loss"]

    assert cli.json("eval m.onnx --data t.csv --encoding gbk")["loss"] == loss
    assert ol.job.evaluate("m.onnx", "t.csv", encoding="gbk", **ONE_THREAD).results["loss"] == loss
    reading, result = data_options(encoding=b"gbk"), c.c_double()
    api.job_evaluate(c_job("m.onnx", data_options=c.cast(reading, POINTER)), c.byref(result), None)
    assert result.value == loss


@pytest.fixture
def left(cli):
    """The options for an encoder whose tokenizer pads on the left."""
    tiny.encoder(cli.folder)
    Path("tokenizer.json").write_text(tokenizer_json(padding={"direction": "Left", "pad_id": 0}))
    Path("t.csv").write_text("text,label\na,x\na b a,y\n")
    return "encoder.onnx --tokenizer tokenizer.json --data t.csv"


def test_a_job_pads_on_the_tokenizers_side(cli, left):
    states = cli.predict(left)["states"]
    np.testing.assert_allclose(states[0], tiny.states_of([0, 0, 2, 16, 3]), atol=1e-6)


def test_the_first_position_is_never_padding(cli, left):
    (pooled,) = cli.predict(f"{left} --pool first").values()
    np.testing.assert_allclose(pooled, [tiny.states_of([2])[0]] * 2, atol=1e-6)


def test_a_model_keeps_the_side_that_it_was_trained_with(cli, left):
    cli(f"train {left} --pool mean --classes 2 --lr 0 --out new.onnx")
    assert ol.onnx.load("new.onnx").metadata["oarlock.padding_side"] == "left"
    # A file without the key was padded on the right.
    stored = Path("new.onnx").read_bytes()
    Path("old.onnx").write_bytes(stored.replace(b"oarlock.padding_side", b"another.padding_side"))
    Path("one.csv").write_text("text\na\n")
    (alone,) = cli.predict("new.onnx --data one.csv").values()
    for line in ["old.onnx", "old.onnx --tokenizer tokenizer.json"]:
        (scores,) = cli.predict(f"{line} --data t.csv").values()
        np.testing.assert_allclose(scores[0], alone[0], atol=1e-6)
    # This encoder counts positions from the left, so padding there shows in its results.
    (scores,) = cli.predict("new.onnx --data t.csv").values()
    assert not np.allclose(scores[0], alone[0], atol=1e-3)
