"""Norms, distances and logsigmoid, as exporters write them out, are finite where PyTorch's are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx_files import model, node

import oarlock as ol

# The first sample has no length and no spread.
X = np.array([[0, 0, 0], [1, -2, 4]], np.float32)
LIVE = X[1].astype(np.float64)
AXIS = np.array([1])


def steps(text, **numbers):
    """Imports lines of `output = Op inputs` on x. The names in `numbers` are constants."""
    nodes = [node("Constant", "", "axis", value=AXIS)]
    nodes += [node("Constant", "", name, value=np.array(x, "f")) for name, x in numbers.items()]
    for line in text.split(";"):
        output, _, op, *inputs = line.split()
        nodes.append(node(op, " ".join(inputs), output))
    return ol.onnx.load(model(nodes, {"x": ["N", 3]}))


@pytest.fixture
def differentiate(run):
    def value_and_gradient(function, values):
        x = ol.static.data("x", [None, 3])
        x.stop_gradient = False
        y = function(x)
        return run([y, *ol.static.gradients([y.sum()], [x])], x=values)

    return value_and_gradient


def p_norm(p):
    return lambda x: (np.abs(x) ** p).sum() ** (1 / p)


SPREAD = "m = ReduceMean x axis; d = Sub x m; s = Mul d d; v = ReduceMean s axis;"
P_NORM = "a = Abs x; s = Pow a p; t = ReduceSum s axis; y = Pow t root"
NORMS = {
    "native std": (lambda: lambda x: ol.std(x, 1), lambda x: x.std(ddof=1)),
    "std": (lambda: steps(SPREAD + "y = Sqrt v"), np.std),
    "std by Pow": (lambda: steps(SPREAD + "y = Pow v half", half=0.5), np.std),
    "unbiased std": (
        lambda: steps(SPREAD + "w = Mul v n; u = Div w less; y = Sqrt u", n=3, less=2),
        lambda x: x.std(ddof=1),
    ),
    "ReduceL2": (lambda: steps("y = ReduceL2 x axis"), p_norm(2)),
    "ReduceSumSquare": (lambda: steps("t = ReduceSumSquare x axis; y = Sqrt t"), p_norm(2)),
    **{f"p = {p}": (lambda p=p: steps(P_NORM, p=p, root=1 / p), p_norm(p)) for p in (0.5, 1.5, 3)},
    "even p": (
        lambda: steps("s = Pow x p; t = ReduceSum s axis; y = Pow t root", p=4, root=0.25),
        p_norm(4),
    ),
    "cosine similarity's product of lengths": (
        lambda: steps("s = Mul x x; t = ReduceSum s axis; u = Mul t t; y = Sqrt u"),
        lambda x: x @ x,
    ),
    "cdist's clamped product": (
        lambda: steps("s = Mul x x; t = MatMul s w; c = Max t o; y = Sqrt c", w=[[1]] * 3, o=0),
        p_norm(2),
    ),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_has_the_gradient_zero_at_zero(name, differentiate):
    build, formula = NORMS[name]
    y, gradient = differentiate(build(), X)
    slopes = [(formula(LIVE + step) - formula(LIVE - step)) / 2e-6 for step in np.eye(3) * 1e-6]
    assert_allclose(y.ravel(), [0, formula(LIVE)], rtol=1e-5)
    assert_allclose(gradient, [[0, 0, 0], slopes], rtol=1e-5)


def test_mean_variance_normalization_is_finite_without_spread(differentiate):
    nodes = [node("MeanVarianceNormalization", "x", "y", axes=[1])]
    _, gradient = differentiate(ol.onnx.load(model(nodes, {"x": ["N", 3]})), X)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("build", [lambda: ol.sqrt, lambda: steps("y = Sqrt x")])
def test_a_bare_root_keeps_its_infinite_slope(build, differentiate):
    _, gradient = differentiate(build(), np.array([[0, 1, 4]], np.float32))
    assert_allclose(gradient, [[np.inf, 0.5, 0.25]])


FAR = np.array([[-120, -30, 0], [2, 30, 120]], np.float32)


def test_log_of_sigmoid(differentiate):
    y, gradient = differentiate(steps("p = Sigmoid x; y = Log p"), FAR)
    exact = FAR.astype(np.float64)
    assert_allclose(y, -np.logaddexp(0, -exact), rtol=1e-5, atol=1e-38)
    assert_allclose(gradient, 1 / (1 + np.exp(exact)), rtol=1e-5, atol=1e-38)


def test_log_of_two_exponentials(differentiate):
    y, gradient = differentiate(
        steps("n = Neg x; a = Exp x; b = Exp n; s = Add a b; y = Log s"), FAR
    )
    assert_allclose(y, np.logaddexp(FAR, -FAR), rtol=1e-6)
    assert_allclose(gradient, np.tanh(FAR), rtol=1e-6)
