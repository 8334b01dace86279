"""Small ONNX models with their arithmetic in NumPy, and the command to run on them."""

import json
import subprocess
from pathlib import Path

import numpy as np
from onnx_files import model, node

BUILD = Path(__file__).parents[2] / "build"


def write_model(path, inputs, nodes, weights, outputs="y"):
    path.write_bytes(model(nodes, inputs, weights, outputs))
    return path


def draw(**shapes):
    rng = np.random.default_rng(1)
    return {name: rng.normal(0, 0.5, shape).astype("float32") for name, shape in shapes.items()}


CLASSIFIER = draw(w1=(4, 8), b1=(8,), w2=(8, 3), b2=(3,))


def classifier(folder, last="Softmax", outputs="y"):
    nodes = [
        node("Gemm", "x w1 b1", "sums"),
        node("Tanh", "sums", "hidden"),
        node("MatMul", "hidden w2", "product"),
        node("Add", "b2 product", "logits"),
        node(last, "logits", "y"),
    ]
    return write_model(folder / "model.onnx", {"x": ["N", 4]}, nodes, CLASSIFIER, outputs)


def hidden_of(x):
    return np.tanh(x @ CLASSIFIER["w1"] + CLASSIFIER["b1"])


def logits_of(x):
    return hidden_of(x) @ CLASSIFIER["w2"] + CLASSIFIER["b2"]


POSITIONS = 7
ENCODER = draw(words=(40, 6), places=(POSITIONS, 6), types=(2, 6))


def encoder(folder):
    nodes = [
        node("Gather", "words input_ids", "meanings"),
        node("Shape", "input_ids", "length", start=1),
        node("Slice", "places zero length zero", "order"),
        node("Gather", "types token_type_ids", "kinds"),
        node("Sum", "meanings order kinds", "sums"),
        node("Tanh", "sums", "states"),
    ]
    inputs = dict.fromkeys(["attention_mask", "input_ids", "token_type_ids"], (["N", "T"], "int64"))
    weights = ENCODER | {"zero": np.zeros(1, "int64")}
    return write_model(folder / "encoder.onnx", inputs, nodes, weights, "states")


def states_of(ids):
    return np.tanh(ENCODER["words"][ids] + ENCODER["places"][: len(ids)] + ENCODER["types"][0])


def idx(array):
    """The bytes of an IDX file of uint8."""
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def log_softmax(logits, axis=-1):
    shifted = logits - logits.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def cross_entropy(logits, labels):
    counted = labels != -100
    return -log_softmax(logits)[counted][np.arange(counted.sum()), labels[counted]].mean()


class Command:
    """Runs `oarlock` in a folder. A run is one epoch by default, unless it tests the `recipe`."""

    def __init__(self, folder, recipe=False):
        self.folder = folder
        self.recipe = recipe

    def __call__(self, line, status=0, launcher=()):
        if line.startswith("train ") and "--epochs" not in line and not self.recipe:
            line += " --epochs 1"
        words = [*launcher, BUILD / "oarlock", *line.split(), "--threads", "1"]
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    def losses(self, line, **options):
        self(f"train {line} --log log.jsonl", **options)
        events = map(json.loads, (self.folder / "log.jsonl").read_text().splitlines())
        return [event["loss"] for event in events if event["event"] == "step"]

    def json(self, line):
        return json.loads(self(f"{line} --json"))

    def predict(self, line):
        self(f"predict {line} --out out.npz")
        with np.load(self.folder / "out.npz") as arrays:
            return dict(arrays)
