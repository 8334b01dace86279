"""An output that is probabilities gets their loss, however it is written."""

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose
from onnx_files import node
from tiny_models import log_softmax

import oarlock as ol
from oarlock.fine_tune import Tuner

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8, 4)).astype("float32")
CONSTANTS = {"axis": [1], "first": [0], "second": [1], "one": 1.0, "half": 0.5, "least": 1e-7}
CONSTANTS |= {"hundred": 100.0, "groups": [[1.0, 0.0], [0.0, 1.0], [0.0, 1.0]]}


def log_sigmoid(z):
    return -np.logaddexp(0, -z)


def mean_of_softmaxes(z):
    return np.logaddexp(log_softmax(z), log_softmax(z / 2)) - np.log(2)


def pair(z):
    return np.c_[log_sigmoid(-z[:, 0]), log_sigmoid(z[:, 0])]


TWO_SOFTMAXES = "p=Softmax(z) h=Mul(z,half) q=Softmax(h)"
FIRST_SIGMOID = "s=Slice(z,first,second,axis) p=Sigmoid(s)"
# How the graph goes on from its logits z, and the logarithms of the probabilities that it gives.
EXCLUSIVE = {
    "p=Softmax(z) i=Identity(p) y=Flatten(i)": log_softmax,
    "e=Exp(z) s=ReduceSum(e,axis) y=Div(e,s)": log_softmax,
    "m=ReduceMax(z,axis) d=Sub(z,m) e=Exp(d) s=ReduceSum(e,axis) r=Reciprocal(s) y=Mul(r,e)": (
        log_softmax
    ),
    "s=ReduceLogSumExp(z,axis) d=Sub(z,s) y=Exp(d)": log_softmax,
    "s=ReduceLogSumExp(z,axis) y=Sub(z,s)": log_softmax,
    "p=Softmax(z) y=Mul(p,hundred)": log_softmax,
    "p=Softmax(z) y=Clip(p,least)": lambda z: log_softmax(np.maximum(log_softmax(z), np.log(1e-7))),
    f"{TWO_SOFTMAXES} y=Mean(p,q)": mean_of_softmaxes,
    f"{TWO_SOFTMAXES} m=Mean(p,q) y=Log(m)": mean_of_softmaxes,
    "p=Sigmoid(z) s=ReduceL1(p,axis) y=Div(p,s)": lambda z: log_softmax(log_sigmoid(z)),
    f"{FIRST_SIGMOID} q=Sub(one,p) y=Concat(q,p)": pair,
}
# The same for independent probabilities, with their logits.
INDEPENDENT = {
    "n=Neg(z) e=Exp(n) s=Add(one,e) y=Reciprocal(s)": lambda z: z,
    "p=Sigmoid(z) y=Sub(one,p)": lambda z: -z,
    "p=Sigmoid(z) y=Log(p)": lambda z: z,
    "n=Neg(z) s=Softplus(n) y=Neg(s)": lambda z: z,
}


def tuner_of(folder, ending, w, **options):
    nodes = [node("MatMul", "x w", "z")]
    for step in ending.split():
        result, op, *inputs = step.replace("=", ",").replace("(", ",")[:-1].split(",")
        nodes.append(node(op, " ".join(inputs), result, **({"axis": 1} if op == "Concat" else {})))
    tiny.write_model(folder / "m.onnx", {"x": ["N", 4]}, nodes, {"w": w} | CONSTANTS)
    return Tuner(folder / "m.onnx", threads=1, **options)


def weights(scale):
    return (scale * np.random.default_rng(1).normal(size=(4, 3))).astype("float32")


def expect_step(tuner, w, labels, loss_of):
    """One step of SGD at rate 1, against central differences of the loss in float64."""
    loss = np.ravel(tuner.model(ol.optimizer.SGD(1.0)).train_batch([X], labels)[0])[0]
    x, exact = X.astype("float64"), w.astype("float64")
    assert_allclose(loss, loss_of(x @ exact), rtol=1e-5)
    nudges = 1e-5 * np.eye(w.size).reshape(-1, *w.shape)
    slope = [(loss_of(x @ (exact + d)) - loss_of(x @ (exact - d))) / 2e-5 for d in nudges]
    assert_allclose((w - tuner.network.state_dict()["w"]).ravel(), slope, atol=2e-5)


# At the greater scale, some of the labels' probabilities round to 0 in float32.
@pytest.mark.parametrize("scale", [1, 50])
@pytest.mark.parametrize("ending", EXCLUSIVE)
def test_class_probabilities_get_their_cross_entropy(tmp_path, ending, scale):
    w, labels = weights(scale), np.arange(8) % 2
    tuner = tuner_of(tmp_path, ending, w)
    assert tuner.describe()["loss"] == "cross_entropy"
    expect_step(tuner, w, labels, lambda z: -EXCLUSIVE[ending](z)[np.arange(8), labels].mean())


@pytest.mark.parametrize("scale", [1, 5])
@pytest.mark.parametrize("ending", INDEPENDENT)
def test_independent_probabilities_get_their_binary_cross_entropy(tmp_path, ending, scale):
    w, labels = weights(scale), (X[:, :3] > 0).astype("float32")
    is_logarithm = ending.endswith(("Log(p)", "Neg(s)"))
    tuner = tuner_of(tmp_path, ending, w, loss="bce" if is_logarithm else "")

    def loss_of(z):
        logits = INDEPENDENT[ending](z)
        return (np.logaddexp(0, logits) - logits * labels).mean()

    expect_step(tuner, w, labels, loss_of)


def test_probabilities_of_a_form_with_no_known_logarithm(tmp_path):
    w, labels = weights(0.5), (X[:, :3] > 0).astype("float32")
    tuner = tuner_of(tmp_path, "t=Tanh(z) s=Add(t,one) y=Mul(s,half)", w)
    expect_step(tuner, w, labels, lambda z: (np.logaddexp(0, 2 * z) - 2 * z * labels).mean())


def test_probabilities_that_a_matrix_regroups(tmp_path):
    w, labels = weights(1), np.arange(8) % 2
    tuner = tuner_of(tmp_path, "p=Softmax(z) y=MatMul(p,groups)", w)

    def loss_of(z):
        return -np.log(np.exp(log_softmax(z)) @ CONSTANTS["groups"])[np.arange(8), labels].mean()

    expect_step(tuner, w, labels, loss_of)


def test_a_stored_head_that_follows_the_probabilities_stays_there(tmp_path):
    ending, path = list(EXCLUSIVE)[1], tmp_path / "w.safetensors"
    state = tuner_of(tmp_path, ending, weights(1), output="y", classes=4).network.state_dict()
    keys = {"output": "", "pool": "", "classes": "4", "loss": "cross_entropy"}
    ol.save(state, path, metadata=keys)
    wanted = np.exp(log_softmax(X @ weights(1))) @ state["head.weight"] + state["head.bias"]
    found = Tuner(tmp_path / "m.onnx", weights=path).predict(ol.io.TensorDataset([X]))["y"]
    assert_allclose(found, wanted, atol=1e-6)
    with pytest.raises(ol.Error, match="add --output y"):
        Tuner(tmp_path / "m.onnx", classes=4).model().load(path)
    Tuner(tmp_path / "m.onnx", output="y", classes=4).model().load(path)


@pytest.mark.parametrize(
    ("ending", "logits"),
    [
        ("y=Relu(z)", lambda z: np.maximum(z, 0)),
        ("r=Relu(z) y=Div(r,hundred)", lambda z: np.maximum(z, 0) / 100),
        ("y=Tanh(z)", np.tanh),
        (
            "a=Abs(z) n=ReduceL2(a,axis) y=Div(a,n)",
            lambda z: abs(z) / np.linalg.norm(z, axis=1, keepdims=True),
        ),
        ("p=Sigmoid(z) y=Mul(p,z)", lambda z: z * np.exp(log_sigmoid(z))),
        ("s=Mul(z,z) y=Neg(s)", lambda z: -(z**2)),
    ],
)
def test_other_outputs_are_logits(tmp_path, ending, logits):
    w, labels = weights(0.3), np.arange(8) % 3
    tuner = tuner_of(tmp_path, ending, w)
    expect_step(tuner, w, labels, lambda z: tiny.cross_entropy(logits(z), labels))


@pytest.mark.parametrize("ending", [list(EXCLUSIVE)[1], list(EXCLUSIVE)[-1]])
def test_an_activation_that_is_written_out_is_applied_once_and_goes_with_its_layer(
    tmp_path, ending
):
    data = ol.io.TensorDataset([X])
    wanted = np.exp(EXCLUSIVE[ending](X @ weights(1)))
    assert_allclose(tuner_of(tmp_path, ending, weights(1)).predict(data)["y"], wanted, atol=1e-6)

    tuner = tuner_of(tmp_path, ending, weights(1), classes=5)
    head = tuner.network.state_dict()
    assert sorted(head) == ["head.bias", "head.weight"]
    wanted = np.exp(log_softmax(X @ head["head.weight"] + head["head.bias"]))
    assert_allclose(tuner.predict(data)["y"], wanted, atol=1e-6)


@pytest.mark.parametrize("last", ["Identity", "Relu", "Abs", "Softplus", "Sigmoid"])
def test_many_normalised_features_are_no_class_probabilities(tmp_path, last):
    """Their sums, and those of their exponentials, are nearly the same for any input."""
    nodes = [node("MatMul", "x w", "z"), node("MeanVarianceNormalization", "z", "n", axes=[2])]
    nodes += [node(last, "n", "f"), node("Mul", "f one", "y")]
    stored = tiny.draw(w=(4, 4096)) | {"one": 1.0}
    path = tiny.write_model(tmp_path / "m.onnx", {"x": ["N", "T", 4]}, nodes, stored)
    assert Tuner(path).describe()["loss"] == ("bce" if last == "Sigmoid" else "cross_entropy")
    assert "w" in Tuner(path, pool="mean", classes=2).network.state_dict()
    if last != "Sigmoid":
        x = X[:, None]
        assert_allclose(Tuner(path).network(x), ol.onnx.load(path)(x), atol=1e-6)
