"""Small stand-ins for the files that the samples in the README and the docs name."""

import csv
import json
import struct

import numpy as np
import tiny_language
import tiny_models as tiny
from onnx_files import node
from PIL import Image
from wordpiece import tokenizer_json


def write_table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def write_image_classifier(path, width):
    nodes = [
        node("Conv", "x backbone.weight", "maps"),
        node("GlobalAveragePool", "maps", "means"),
        node("Flatten", "means", "pooled"),
        node("Gemm", "pooled fc.weight", "y"),
    ]
    weights = tiny.draw(**{"backbone.weight": (width, 3, 3, 3), "fc.weight": (width, 4)})
    tiny.write_model(path, {"x": ["N", 3, "H", "W"]}, nodes, weights)


def write_images(folder, rng):
    write_image_classifier(folder / "model.onnx", 8)
    write_image_classifier(folder / "resnet.onnx", 512)
    np.savez(folder / "train.npz", x=rng.normal(size=(40, 3, 8, 8)), label=np.arange(40) % 4)
    np.savez(folder / "digits.npz", x=rng.normal(size=(70, 64)), label=np.arange(70) % 10)
    for kind in ["cat", "dog", "bird"]:
        (folder / "photos" / kind).mkdir(parents=True)
        for number, pixels in enumerate(rng.integers(256, size=(7, 32, 32, 3), dtype="uint8")):
            Image.fromarray(pixels).save(folder / "photos" / kind / f"{number}.png")
    (folder / "fashion-mnist").mkdir()
    for split in ["train", "t10k"]:
        images = rng.integers(256, size=(130, 28, 28), dtype="uint8")
        labels = np.arange(130, dtype="uint8") % 10
        for name, array in [("images-idx3", images), ("labels-idx1", labels)]:
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (folder / f"fashion-mnist/{split}-{name}-ubyte").write_bytes(header + array.tobytes())


def write_flowers(folder, rng):
    columns, rows = (
        ["sepal_length", "sepal_width", "petal_length", "petal_width"],
        rng.random((30, 4)),
    )
    labelled = [[*row, "tall" if row[0] > 0.5 else "short"] for row in rows]
    write_table(folder / "flowers.csv", [*columns, "species"], labelled)
    write_table(folder / "new.csv", columns, rows[:3])
    tiny.Command(folder)("train mlp --data flowers.csv --out flowers.onnx")


def write_texts(folder):
    nodes = [node("Gather", "embeddings.weight input_ids", "words"), node("Tanh", "words", "y")]
    inputs = dict.fromkeys(["input_ids", "attention_mask"], (["N", "T"], "int64"))
    tiny.write_model(
        folder / "minilm.onnx", inputs, nodes, tiny.draw(**{"embeddings.weight": (40, 6)})
    )
    (folder / "tokenizer.json").write_text(tokenizer_json())
    reviews = [("good " * n + "boat", ["awful", "poor", "fair", "fine"][n % 4]) for n in range(20)]
    write_table(folder / "reviews.csv", ["text", "label"], reviews)
    write_table(folder / "new_reviews.csv", ["text"], [["bad oar"], ["good row"]])


def write_sensors(folder):
    series = np.sin(np.arange(235)[:, None] / [3, 5, 7])
    windows = np.stack([series[start : start + 36] for start in range(200)])
    np.savez(folder / "sensors.npz", history=windows[:, :32], future=windows[:, 32:])
    nodes = [node("MatMul", "steps history", "y")]
    weights = tiny.draw(steps=(4, 32))
    tiny.write_model(folder / "forecaster.onnx", {"history": ["N", 32, 3]}, nodes, weights)


def write_torch_weights(folder):
    """Of `Sequential(Linear(4, 8), BatchNorm1D(8))`, under PyTorch's names and in its layout."""
    shapes = {"0.weight": (8, 4), "1.num_batches_tracked": ()}
    shapes |= dict.fromkeys(["0.bias", "1.weight", "1.bias", "1.running_mean", "1.running_var"], 8)
    header, data = {}, b""
    for name, shape in shapes.items():
        array = np.ones(shape, "float32")
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_language_model(folder):
    tiny_language.write(folder / "SmolLM2-135M-Instruct")
    (folder / "chats.jsonl").write_text('{"prompt": "A knot?", "completion": "The reef."}\n' * 3)
    (folder / "questions.jsonl").write_text('{"prompt": "Name a river."}\n')


def write_all(folder):
    rng = np.random.default_rng(0)
    write_images(folder, rng)
    write_flowers(folder, rng)
    write_texts(folder)
    write_sensors(folder)
    write_language_model(folder)
    write_torch_weights(folder)
