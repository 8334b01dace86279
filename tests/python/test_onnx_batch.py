"""A batch size that the exporter fixed is freed, or refused with the reason."""

import numpy as np
import pytest
from onnx_files import model, node

import oarlock as ol

RNG = np.random.default_rng(0)
T, D = 3, 4


def floats(*shape):
    return RNG.normal(size=shape).astype("float32")


def attention(n):
    """As nn.MultiheadAttention has it: time first, and the batch folded into heads and rows."""
    nodes = [
        node("Transpose", "x", "t", perm=[1, 0, 2]),
        node("Reshape", "t heads", "h"),
        node("Transpose", "h", "q", perm=[1, 0, 2]),
        node("Transpose", "h", "k", perm=[1, 2, 0]),
        node("MatMul", "q k", "s"),
        node("Add", "s mask", "m"),
        node("Softmax", "m", "p"),
        node("MatMul", "p q", "a"),
        node("Transpose", "a", "b", perm=[1, 0, 2]),
        node("Reshape", "b rows", "r"),
        node("Gemm", "r w", "g"),
        node("Reshape", "g steps", "u"),
        node("Add", "u positions", "v"),
        node("ReduceMean", "v first", "y", keepdims=0),
    ]
    stored = {"heads": [T, n * 2, 2], "rows": [T * n, D], "steps": [T, n, D], "first": [0]}
    mask = np.triu(np.full((n * 2, T, T), -1e9, "float32"), 1)
    return nodes, stored | {"w": floats(D, D), "mask": mask, "positions": floats(T, 1, D)}


def class_token(n):
    nodes = [
        node("Expand", "token to", "e"),
        node("Concat", "e x", "c", axis=1),
        node("CumSum", "c one", "s"),
        node("Gather", "s places", "g", axis=1),
        node("Reshape", "g flat", "y"),
    ]
    return nodes, {
        "token": floats(1, 1, D),
        "to": [n, 1, 1],
        "one": 1,
        "places": [3, 1],
        "flat": [n, -1],
    }


def recurrent(n):
    nodes = [
        node("Transpose", "x", "t", perm=[1, 0, 2]),
        node("LSTM", "t w r _ _ zeros zeros", "all last", direction="bidirectional"),
        node("Add", "all last", "both"),
        node("Transpose", "both", "y", perm=[2, 0, 1, 3]),
    ]
    return nodes, {"w": floats(2, 8, D), "r": floats(2, 8, 2), "zeros": np.zeros((2, n, 2))}


def convolution(n):
    nodes = [
        node("Conv", "x w", "c", pads=[1, 1]),
        node("BatchNormalization", "c a b m v", "d"),
        node("MaxPool", "d", "p", kernel_shape=[2]),
        node("Shape", "p", "s", end=1),
        node("Concat", "s rest", "to", axis=0),
        node("Reshape", "p to", "r"),
        node("TopK", "r k", "y places"),
    ]
    stored = {"w": floats(2, T, 3), "a": floats(2), "b": floats(2), "m": floats(2)}
    return nodes, stored | {"v": [1.0, 2.0], "rest": [-1], "k": [2]}


def load(nodes, stored, n, **options):
    return ol.onnx.load(model(nodes, {"x": [n, T, D]}, stored), **options)


@pytest.mark.parametrize("fixed", [1, 2, 3, 4])
@pytest.mark.parametrize("make", [attention, class_token, recurrent, convolution])
def test_each_sample_gets_what_the_file_gives_it(make, fixed, run):
    network = load(*make(fixed), fixed)
    assert (network.notes, network.inputs[0].shape) == ([], (-1, T, D))
    x = floats(12, T, D)
    expected = np.concatenate([network(part) for part in np.split(x, 12 // fixed)])
    np.testing.assert_allclose(network(x[:5]), expected[:5], atol=1e-5)
    y = network(ol.static.data("x", [None, T, D]))
    np.testing.assert_allclose(run(y, x=x[:7]), expected[:7], atol=1e-5)


@pytest.mark.parametrize("fixed", [1, 2])
@pytest.mark.parametrize("make", [attention, class_token, recurrent])
def test_gradients_are_those_of_the_fixed_batches(make, fixed):
    network = load(*make(fixed), fixed)
    x = floats(4, T, D)

    def gradients(batch):
        with ol.static.program_guard(ol.static.Program()):
            loss = ol.sum(ol.sin(network(ol.static.data("x", batch.shape))))
            fetch = [gradient for _, gradient in ol.static.append_backward(loss)]
            results = ol.static.Executor().run(feed={"x": batch}, fetch_list=fetch)
        return np.concatenate([gradient.ravel() for gradient in results])

    expected = sum(gradients(part) for part in np.split(x, 4 // fixed))
    np.testing.assert_allclose(gradients(x), expected, atol=1e-4)


ACROSS = {
    "a mean": [node("ReduceMean", "x", "m"), node("Sub", "x m", "y")],
    "a softmax": [node("Softmax", "x", "s", axis=0), node("Mul", "x s", "y")],
    "the first sample": [node("Gather", "x zero", "f"), node("Add", "x f", "y")],
    "all pairs": [node("Flatten", "x", "f"), node("Gemm", "f f", "y", transB=1)],
    "chosen rows": [node("ArgMax", "x", "i", axis=2), node("Gather", "x i", "y", axis=2)],
}


@pytest.mark.parametrize("name", ACROSS)
def test_a_batch_of_one_never_meets_other_samples(name):
    network = load(ACROSS[name], {"zero": 0}, 1)
    x = floats(3, T, D)
    np.testing.assert_allclose(
        network(x), np.concatenate([network(row[None]) for row in x]), atol=1e-5
    )


@pytest.mark.parametrize(
    ("nodes", "fixed", "reason"),
    [
        *[(nodes, 2, "works across the samples") for nodes in ACROSS.values()],
        ([node("Add", "x rows", "y")], 2, r"node 'y' \(Add\) gives each place in the batch values"),
        ([node("Squeeze", "x", "y")], 1, "the output 'y' is"),
    ],
)
def test_a_batch_that_cannot_be_freed_stays_and_says_why(nodes, fixed, reason):
    network = load(nodes, {"zero": 0, "rows": floats(2, 1, 1)}, fixed)
    assert network.inputs[0].shape == (fixed, T, D)
    assert f"stays fixed at {fixed}" in network.notes[0]
    network(floats(fixed, T, D))
    with pytest.raises(ol.Error, match=f"the batch size must be {fixed}.*{reason}"):
        network(floats(3, T, D))


def test_freeing_can_be_switched_off():
    network = load(*class_token(2), 2, free_batch=False)
    assert network.inputs[0].shape == (2, T, D)
    with pytest.raises(ol.Error, match="free_batch is off"):
        network(floats(4, T, D))
