"""The ends that exporters give a graph, which must reach neither the loss nor a new head."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx_files import model, node

import oarlock as ol

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 3, 3, 3)).astype("float32")
W = RNG.normal(size=(3, 3, 1, 1)).astype("float32")
LOGITS = np.einsum("nchw,kc->nkhw", X, W[:, :, 0, 0])
LOGS = LOGITS - np.log(np.exp(LOGITS).sum(1, keepdims=True))
LABELS = RNG.integers(3, size=(6, 3, 3))
LOSS = -np.take_along_axis(LOGS, LABELS[:, None], 1).mean()

TO_LAST = node("Transpose", "z", "t", perm=[0, 2, 3, 1])
BACK = node("Transpose", "p", "y", perm=[0, 3, 1, 2])
ENDS = {
    "channels": [node("Softmax", "z", "y", axis=1)],
    "transposed": [TO_LAST, node("Softmax", "t", "p"), BACK],
    "logarithm": [TO_LAST, node("Softmax", "t", "s"), node("Log", "s", "p"), BACK],
    "reshaped": [
        TO_LAST,
        node("Reshape", "t rows", "r"),
        node("LogSoftmax", "r", "s"),
        node("Reshape", "s images", "y"),
    ],
}


def tuner_of(folder, nodes, stored, batch="N", **options):
    source = model([node("Conv", "x w", "z"), *nodes], {"x": [batch, 3, 3, 3]}, {"w": W} | stored)
    (folder / "m.onnx").write_bytes(source)
    return ol.fine_tune.Tuner(folder / "m.onnx", **options)


def loss_of(tuner, labels):
    return np.ravel(tuner.model(ol.optimizer.SGD(0.0)).train_batch([X], labels)[0])[0]


@pytest.mark.parametrize("batch", ["N", 1, 2])
@pytest.mark.parametrize("end", ENDS)
def test_a_softmax_is_bypassed_behind_rearrangements_and_after_an_export(tmp_path, end, batch):
    tuner = tuner_of(tmp_path, ENDS[end], {"rows": [-1, 3], "images": [-1, 3, 3, 3]}, batch)
    assert_allclose(loss_of(tuner, LABELS), LOSS, rtol=1e-5)
    tuner.export_onnx(tmp_path / "tuned.onnx")
    original, tuned = (ol.onnx.load(tmp_path / name)(X) for name in ("m.onnx", "tuned.onnx"))
    assert_allclose(tuned, original, atol=1e-5)
    assert_allclose(loss_of(ol.fine_tune.Tuner(tmp_path / "tuned.onnx"), LABELS), LOSS, rtol=1e-5)


def test_a_sigmoid_is_bypassed_behind_a_reshape(tmp_path):
    tuner = tuner_of(tmp_path, [node("Sigmoid", "z", "p"), node("Flatten", "p", "y")], {})
    labels = (X > 0).astype("float32")
    expected = (np.logaddexp(0, LOGITS) - LOGITS * labels).mean()
    assert_allclose(loss_of(tuner, labels.reshape(6, -1)), expected, rtol=1e-5)


def test_a_head_replaces_the_layer_before_a_transposed_softmax(tmp_path):
    tuner = tuner_of(tmp_path, ENDS["transposed"], {}, classes=5)
    assert sorted(tuner.network.state_dict()) == ["head.bias", "head.weight"]
    tuner.export_onnx(tmp_path / "tuned.onnx")
    assert_allclose(ol.onnx.load(tmp_path / "tuned.onnx")(X).sum(1), np.ones((6, 3, 3)), 1e-5)


def test_a_new_head_does_not_take_over_the_old_class_names(tmp_path):
    (tmp_path / "m.onnx").write_bytes(model([node("Relu", "x", "y")], {"x": ["N", 2]}))
    (tmp_path / "pets.csv").write_text("a,b,label\n1,2,cat\n3,4,dog\n")
    first = ol.fine_tune.Tuner(tmp_path / "m.onnx", classes=2)
    first.open_data(tmp_path / "pets.csv")
    first.export_onnx(tmp_path / "pets.onnx")
    ol.fine_tune.Tuner(tmp_path / "pets.onnx", classes=3).export_onnx(tmp_path / "new.onnx")
    old, new = (
        json.loads(ol.onnx.load(tmp_path / name).metadata["oarlock.schema"])
        for name in ("pets.onnx", "new.onnx")
    )
    assert old["classes"] == ["cat", "dog"]
    assert not new.get("classes")
    assert new["columns"] == ["a", "b"]


@pytest.mark.parametrize("batch_size", [3, 4])
def test_predictions_are_joined_along_the_axis_of_the_samples(tmp_path, batch_size):
    tuner = tuner_of(tmp_path, [node("Transpose", "z", "y", perm=[1, 0, 2, 3])], {}, loss="mse")
    np.savez(tmp_path / "data.npz", x=X, label=X)
    data = tuner.open_data(tmp_path / "data.npz")
    assert_allclose(tuner.predict(data, batch_size)["y"], LOGITS.swapaxes(0, 1), atol=1e-5)
