"""Tensor functions, operators and indexing, against NumPy."""

import copy
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol

X = np.random.default_rng(1).uniform(0.1, 2, (3, 4, 5)).astype("float32")
SAME_IN_NUMPY = [
    "x + 2", "2 + x", "x - x[0]", "2 - x", "x * X", "X * x", "np.float32(3) * x", "x / 3", "3 / x",
    "x // 0.3", "5 // x", "x % 0.3", "5 % x", "x**2", "2**x", "-x", "abs(-x)", "x @ X[0].T",
    "X[0].T @ x", "x < 1", "x <= 1", "1 < x", "x >= 1", "x == X", "x != X", "(x < 1) & (x > 0.5)",
    "(x < 1) | (x > 1.5)", "(x < 1) ^ True", "~(x < 1)", "x.T", "x.reshape([4, -1])", "x.sum()",
    "x.sum(1)", "x.mean((0, 2))", "x.max(-1)", "x.min()", "x.argmax(1)", "x.argmin()",
    "x.cumsum(1)", "x.cumsum()", "x.clip(0.5, 1)", "x.astype('int32')", "x.flatten()",
    "x.transpose([2, 0, 1])", "(x > 1).any(1)", "(x > 0.2).all(0)", "x.round()",
    "m.exp(x)", "m.log(x)", "m.log1p(x)", "m.sqrt(x)", "m.tanh(x)", "m.sin(x)", "m.cos(x)",
    "m.floor(x)", "m.ceil(x)", "m.sign(x - 1)", "m.square(x)", "m.reciprocal(x)",
    "m.maximum(x, 1)", "m.minimum(x, 1)", "m.where(x > 1, x, 0)", "m.stack([x, x], 1)",
    "m.tile(x, [2, 1, 2])", "m.flip(x, [0, 2])", "m.tril(x, 1)", "m.triu(x)", "m.split(x, 2, 1)[1]",
    "m.moveaxis(x, 1, -1)", "m.broadcast_to(x[:, :1], [2, *x.shape])", "m.zeros_like(x)",
    "m.full_like(x, 3)", "m.ones([2, x.shape[0]], 'int32')", "m.eye(3, 4, dtype='float32')",
    "m.arange(x.shape[0])", "m.arange(9, 2, -3)", "m.arange(5, 2)", "m.isnan(x)",
    "m.arange(0.5, 2, 0.25, dtype='float32')", "m.isfinite(x)", "m.squeeze(x[:, :1], 1)",
    "m.take_along_axis(x, np.array([[[2], [0], [1], [1]]]), 2)",
]  # fmt: skip
SPELLED_DIFFERENTLY = {
    "ol.concat([x, x], -1)": "np.concatenate([x, x], -1)",
    "x.unsqueeze([0, 2])": "x[None, :, None]",
    "x.squeeze(1)": "x",
    "x.var(1)": "x.var(1, ddof=1)",
    "x.std(unbiased=False)": "x.std()",
    "x.sum(1, keepdim=True)": "x.sum(1, keepdims=True)",
    "x.logsumexp(0)": "np.log(np.exp(x).sum(0))",
    "x.topk(2)[0]": "-np.sort(-x)[..., :2]",
    "x.split([1, -1], 2)[1]": "x[..., 1:]",
    "list(x[0])[2]": "x[0, 2]",
    "x.gather(np.array([[2], [0]]), 1)": "x[:, [2, 0]]",
    "x.index_add([0, 0], 0, x[:2])": "np.concatenate([[2 * x[0] + x[1]], x[1:]])",
    "ol.slice(x, [0, 2], [1, 0], [9, -1])": "x[1:, :, :-1]",
    "x.scale(2, 1, bias_after_scale=False)": "(x + 1) * 2",
    "x.masked_fill(x > 1, 7)": "np.where(x > 1, 7, x)",
    "ol.add_n([x, x, x])": "3 * x",
    "ol.matmul(x, x, transpose_y=True)": "x @ x.swapaxes(1, 2)",
    "x.dot(x)": "(x * x).sum(-1)",
    "x.rsqrt() + x.sigmoid()": "x**-0.5 + 1 / (1 + np.exp(-x))",
    "x.erf()": "np.vectorize(math.erf)(x).astype('float32')",
}
INDICES = [
    "1", "-1", "np.int64(1), 2, 3", "1:", ":-1, ::2", "::-1, 3:0:-2", "None", "..., None",
    "..., 1", "0, ..., -2:", ":, None, 1", "()", "[2, -1, 0]", ":, [[0, -4], [3, 1]]",
    "[0, -1], [1, -2]", ":, [[0], [3]], [4, -5]", "[0, 2], :, [1, -1]", "0, :, [1, 2]",
    ":, 1, [1, 2]", "[1], None, [2]", "..., np.array([1, -1], 'int32')", "5:9",
]  # fmt: skip
CASES = [(text, text) for text in SAME_IN_NUMPY + [f"x[{key}]" for key in INDICES]]


@pytest.mark.parametrize(("ours", "numpys"), CASES + list(SPELLED_DIFFERENTLY.items()))
def test_expression_agrees_with_numpy(run, ours, numpys):
    x = ol.static.data("x", [None, 4, 5])
    got = run(eval(ours, globals(), {"x": x, "m": ol}), x=X)
    expected = eval(numpys, globals(), {"x": X, "m": np, "math": math})
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def test_a_fed_index_counts_from_the_end_and_is_checked_on_its_own_axis(run):
    x, i = ol.static.data("x", [None, 4, 5]), ol.static.data("i", [None], "int64")
    picked = x[i, i]
    assert_array_equal(run(picked, x=X, i=[-1, 1]), X[[-1, 1], [-1, 1]])
    with pytest.raises(ol.Error, match="index"):
        run(x[[0], i], x=X, i=[4])


@pytest.mark.parametrize("key", [(0, 0, 0), (..., ...), [True, False], [0.5], True])
def test_wrong_index(key):
    with pytest.raises(IndexError):
        ol.static.data("x", [2, 2])[key]


def test_free_sizes_keep_their_symbols(run, rng):
    x = ol.static.data("x", [None, None, 6])
    B, T, C = x.shape
    assert x.shape == (-1, -1, 6)
    assert repr(x.shape) == "(-1, -1, 6)"
    assert copy.deepcopy(B).symbol == "x.0"
    results = [
        x.reshape([B, T, 2, C // 2]),
        x.reshape([np.int64(2) * B * T, 3]),
        x[:, : T - 1][:, (T + 1) % 3],
        x.sum() / (B * 0.5) * T**2 + 1 / T,
    ]
    for shape in [(2, 5, 6), (3, 4, 6)]:
        a = rng.random(shape, "float32")
        b, t, _ = shape
        heads, rows, column, mixed = run(results, x=a)
        assert_array_equal(heads, a.reshape(b, t, 2, 3))
        assert_array_equal(rows, a.reshape(-1, 3))
        assert_array_equal(column, a[:, (t + 1) % 3])
        assert_allclose(mixed, a.sum() / (b * 0.5) * t**2 + 1 / t, rtol=1e-5)


def test_a_free_size_is_never_taken_for_the_number_minus_one():
    x = ol.static.data("x", [None, 3])
    for use in (float, math.sqrt, x.sum, lambda size: ol.nn.Linear(size, 2)):
        with pytest.raises(ol.Error, match="depends on a feed"):
            use(x.shape[0])


def test_a_variable_has_no_value_while_building():
    x = ol.static.data("x", [2])
    for use in (bool, np.asarray):
        with pytest.raises(ol.Error, match="no value while the program is being built"):
            use(x)
    with pytest.raises(ol.Error, match="never changes"):
        x[0] = 1
    with pytest.raises(ol.Error, match="need bool"):
        x & x


def test_wrong_argument_types_are_named():
    x = ol.static.data("x", [2])
    with pytest.raises(TypeError, match="not str"):
        x + "1"
    with pytest.raises(TypeError, match="reshape: expected an integer, not float"):
        x.reshape([2.0])
    with pytest.raises(ol.Error, match="complex64"):
        x.astype("complex64")


def test_attributes_and_identity():
    x = ol.static.data("x", [None, 2], "int32")
    y = ol.exp(x, name="y")
    assert (x.name, x.dtype, x.is_data, x.persistable, x.stop_gradient) == (
        "x", ol.int32, True, False, True,
    )  # fmt: skip
    assert repr(y) == "y: float32[x.0, 2]"
    assert y.block.var("y") is y
    assert y.block.program is ol.static.default_main_program()
    assert len({x, y, x}) == 2


def test_constants():
    assert ol.to_tensor([1.5]).dtype == "float32"
    assert ol.to_tensor(np.array([1.5])).dtype == "float64"
    assert_array_equal((ol.to_tensor([1, 2], "int32") * 2).numpy(), [2, 4])


def test_random_numbers_follow_the_seed(run):
    ol.seed(3)
    first = run(ol.uniform([1000], min=2, max=3))
    assert 2 <= first.min() < first.max() < 3
    assert abs(run(ol.normal(5, 2, [10000])).std() - 2) < 0.1
    with ol.static.program_guard(ol.static.Program()), ol.static.scope_guard(ol.static.Scope()):
        ol.seed(3)
        assert_array_equal(run(ol.uniform([1000], min=2, max=3)), first)
