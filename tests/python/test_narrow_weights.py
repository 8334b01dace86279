"""Weights from 16-bit files behave like float32 weights with the same values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import model, node

import oarlock as ol

RNG = np.random.default_rng(0)
SHAPES = {"filters": (4, 2, 3, 3), "w": (36, 8), "b": (8,), "head": (8, 3)}
STORED = {name: (RNG.normal(size=shape) / 3).astype("float16") for name, shape in SHAPES.items()}
NODES = [
    node("Conv", "x filters", "c"),
    node("Flatten", "c", "f"),
    node("Gemm", "f w b", "h"),
    node("Tanh", "h", "t"),
    node("MatMul", "t head", "y"),
]
X, Y = RNG.normal(size=(16, 2, 5, 5)).astype("float32"), np.arange(16) % 3
DTYPES = "float16", "float32"


def load(dtype):
    stored = {name: value.astype(dtype) for name, value in STORED.items()}
    return ol.onnx.load(model(NODES, {"x": (["N", 2, 5, 5], dtype)}, stored))


def tuning(dtype):
    network = load(dtype)
    for name, weight in network.named_parameters():
        weight.trainable = name == "head"
    tuned = ol.Model(network)
    tuned.prepare(ol.optimizer.Adam(0.01), ol.nn.CrossEntropyLoss())
    return tuned


def fit(tuned, **options):
    tuned.fit(ol.io.TensorDataset([X, Y]), batch_size=4, shuffle=False, verbose=0, **options)
    return tuned.network.state_dict()


def test_values_are_float32():
    for name, value in load("float16").state_dict().items():
        assert_array_equal(value, STORED[name].astype("float32"), strict=True)


def test_frozen_and_then_trained_they_follow_float32():
    narrow, wide = tuning("float16"), tuning("float32")
    for is_frozen in True, False:
        found, expected = fit(narrow), fit(wide)
        assert np.array_equal(found["w"], STORED["w"]) == is_frozen
        for name in STORED:
            assert_allclose(found[name], expected[name], atol=1e-5)
        narrow.network.freeze(False)
        wide.network.freeze(False)


def test_resuming_keeps_the_bits(tmp_path):
    whole = fit(tuning("float16"), num_iters=8)
    fit(tuning("float16"), num_iters=3, resume=tmp_path)
    assert_array_equal(fit(tuning("float16"), num_iters=8, resume=tmp_path)["head"], whole["head"])


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
def test_a_predictor_follows_float32(precision):
    config = ol.inference.Config()
    config.set_precision(precision)
    spec = ol.static.InputSpec([None, 2, 5, 5])
    narrow, wide = (ol.inference.create_predictor(config, load(d), spec) for d in DTYPES)
    assert_array_equal(narrow.run([X])[0], wide.run([X])[0])
