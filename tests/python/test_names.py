"""Names from users' files stay text in every output, as other programs' parsers see it."""

import csv
import json
import os
import re
import subprocess
from html import unescape
from html.parser import HTMLParser

import numpy as np
import pytest
import tiny_models as tiny
from onnx_files import field, node
from PIL import Image

import oarlock as ol

ODD = [
    b'a"]; n0 [label="b',
    b"<script>alert('x')<!--&lt;",
    b"back\\slash\\N\\",
    b"two\nlines\rmore",
    b"red\x1b[31m\x07\x7f",
    b"caf\xe9",
    b"=1+2,x;@y",
    "@水 {0} %s".encode(),
]


def as_text(name):
    return name.decode(errors="backslashreplace")


def visible(text):
    return re.sub(r"[\x00-\x1f\x7f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def run(folder, *words):
    """Standard output, which like standard error must be UTF-8 and safe on a terminal."""
    done = subprocess.run([tiny.BUILD / "oarlock", *words], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", (done.stdout + done.stderr).decode())
    return done.stdout.decode()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


def labels_of(path):
    """The lines of a graph's labels. Each statement must be a node or an edge, and no more."""
    lines = []
    for statement in path.read_text("utf-8").split("\n")[2:-2]:
        found = re.fullmatch(
            r'  n\d+ -> n\d+;|  n\d+ \[label="((?:[^"\\\x00-\x1f]|\\["\\n])*)", fillcolor=\w+\];',
            statement,
        )
        label = re.sub(r"\\(.)", lambda pair: pair[1].replace("n", "\n"), found[1] or "")
        lines += unescape(label).split("\n")
    return lines


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, strict=True))
    for cell in (cell for row in rows for cell in row):
        assert not re.search(r"(^|[;\t\r\n])\s*[=+@]", cell)
    return [[re.sub("'(?=[=+@])", "", cell) for cell in row] for row in rows]


def write_model(folder, name):
    """Everything in it, and the file too, has a name that starts with `name`."""
    x, w, sums, y = (name + part for part in (b"x", b"w", b"s", b"y"))
    nodes = [
        node("MatMul", "", "", name) + field(1, [x, w]) + field(2, sums),
        node("Softmax", "", "", name + b"2") + field(1, sums) + field(2, y),
    ]
    file = os.fsdecode(name + b".onnx")
    weights = {w: tiny.draw(w=(4, 3))["w"]}
    tiny.write_model(folder / file, {x: [name + b"n", 4]}, nodes, weights, [y])
    np.savez(folder / "data.npz", x=np.ones((2, 4), "float32"), label=[0, 1])
    return file


@pytest.mark.parametrize("name", ODD)
def test_the_names_of_a_model(tmp_path, name):
    file, text = write_model(tmp_path, name), as_text(name)
    contents = json.loads(run(tmp_path, "inspect", file, "--train", "--json", "--dot", "g.dot"))
    assert contents["model"] == name.decode(errors="replace") + ".onnx"
    assert [entry["name"] for entry in contents["inputs"]] == [text + "x"]
    assert [entry["name"] for entry in contents["initializers"]] == [text + "w"]
    assert any(line.startswith(visible(text) + "x: ") for line in labels_of(tmp_path / "g.dot"))
    assert visible(text) + "w " in run(tmp_path, "inspect", file)

    bench = ("bench", file, "--seconds", "0", "--profile")
    run(tmp_path, *bench)
    assert json.loads(run(tmp_path, *bench, "--json", "--trace", "trace"))["profile"]
    assert json.loads((tmp_path / "trace").read_text("utf-8"))["traceEvents"]

    data = ("--data", "data.npz")
    saving = ("--checkpoint-dir", ".", "--out", "tuned.onnx", "--report", "r.html")
    run(tmp_path, "train", file, *data, *saving, "--epochs", "1")
    run(tmp_path, "train", file, *data, *saving, "--resume", "--epochs", "2")
    assert text + "w" in ol.load(tmp_path / "last.safetensors")
    tuned = json.loads(run(tmp_path, "inspect", "tuned.onnx", "--json"))
    for after, before in zip(tuned["initializers"], contents["initializers"], strict=True):
        assert after | {"reason": ""} == before | {"reason": ""}
    page = Page(tmp_path / "r.html")
    assert visible(name.decode(errors="replace")) + ".onnx on data.npz" in page.text
    run(
        tmp_path,
        "train",
        write_model(tmp_path, b"plain"),
        *data,
        "--report",
        "plain.html",
        "--epochs",
        "1",
    )
    assert page.tags == Page(tmp_path / "plain.html").tags

    run(tmp_path, "predict", "tuned.onnx", *data, "--out", "p.csv")
    assert rows_of(tmp_path / "p.csv")[0] == ["class", "0", "1", "2"]
    run(tmp_path, "predict", file, *data, "--output", text + "s", "--out", "p.csv")
    assert rows_of(tmp_path / "p.csv")[0] == [f"{text}s_{i}" for i in range(3)]
    run(tmp_path, "predict", "tuned.onnx", *data, "--out", "p.npz")
    with np.load(tmp_path / "p.npz") as arrays:
        assert list(arrays) == [visible(text) + "y"]


@pytest.mark.parametrize("name", ["two\nlines\\", "back\\nslash"])
def test_an_export_remembers_what_is_a_weight_by_any_name(tmp_path, name):
    class Scaled(ol.nn.Layer):
        def __init__(self):
            super().__init__()
            self.add_parameter(name, ol.create_parameter([1], "float32"))

        def forward(self, x):
            return x * self.parameters()[0]

    network = Scaled()
    ol.static.Executor().run(ol.static.default_startup_program())
    ol.onnx.export(network, tmp_path / "a.onnx", [ol.static.InputSpec([None, 2], "float32", "x")])
    assert [key for key, _ in ol.onnx.load(tmp_path / "a.onnx").named_parameters()] == [name]


def test_the_names_of_class_folders_and_their_images(tmp_path):
    names = [*ODD, b"caf\xe8"]
    for number, name in enumerate(names):
        folder = tmp_path / "photos" / os.fsdecode(name)
        folder.mkdir(parents=True)
        (folder / os.fsdecode(name + b".txt")).touch()
        pixels = 255 * np.eye(9, dtype="uint8")[number].reshape(3, 3)
        Image.fromarray(pixels).save(folder / os.fsdecode(name + b".png"))
    run(tmp_path, "train", "mlp", "--data", "photos", "--epochs", "40", "--out", "w.onnx")
    schema = json.loads(run(tmp_path, "inspect", "w.onnx", "--json"))["schema"]
    assert schema["classes"] == sorted(map(as_text, names))
    run(tmp_path, "predict", "w.onnx", "--data", "photos", "--out", "p.csv")
    guesses = {row[0]: row[1] for row in rows_of(tmp_path / "p.csv")[1:]}
    assert guesses == {f"photos/{text}/{text}.png": text for text in map(as_text, names)}


def test_the_names_of_columns_and_labels(tmp_path):
    # A table's reader gives every line break as \n.
    names = [as_text(name).replace("\r", "\n") for name in ODD]
    with (tmp_path / "table.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [[*row, name] for row, name in zip(np.eye(8), names, strict=True)]
        csv.writer(file).writerows([[*names, "label"], *rows])
    run(tmp_path, "train", "mlp", "--data", "table.csv", "--epochs", "20", "--out", "w.onnx")
    schema = json.loads(run(tmp_path, "inspect", "w.onnx", "--json"))["schema"]
    assert (schema["columns"], schema["classes"]) == (names, sorted(names))
    run(tmp_path, "predict", "w.onnx", "--data", "table.csv", "--out", "p.csv")
    assert [row[0] for row in rows_of(tmp_path / "p.csv")[1:]] == names


def test_the_names_of_metrics_in_a_log(tmp_path):
    names = [as_text(name) for name in ODD]
    model = ol.Model(ol.nn.Linear(2, 2))
    model.prepare(metrics=[ol.metric.Accuracy(name=name) for name in names])
    data = ol.io.TensorDataset([np.eye(2, dtype="float32"), np.arange(2)])
    model.evaluate(data, verbose=0, callbacks=[ol.callbacks.JsonLog(tmp_path / "log")])
    assert json.loads((tmp_path / "log").read_text("utf-8")).keys() == {"event", *names}
