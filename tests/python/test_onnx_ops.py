"""Imported ops against NumPy with free sizes, and their gradients against finite differences."""

import math
from fractions import Fraction

import numpy as np
import pytest
from onnx_files import field, model, node

import oarlock as ol

RNG = np.random.default_rng(0)
END = 2**63 - 1


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype("float32")


def free_network(nodes, inputs, stored=None, **options):
    """A network whose sizes are all free, and its output on variables of those sizes."""
    declared = {
        name: ([f"{name}{i}" for i in range(x.ndim)], x.dtype.name) for name, x in inputs.items()
    }
    network = ol.onnx.load(model(nodes, declared, stored, **options))
    return network(*(ol.static.data(spec.name, spec.shape, spec.dtype) for spec in network.inputs))


SLICES = [
    (0, END, 1),
    (1, -1, 2),
    (-1, END, 1),
    (-2, 100, 1),
    (END, -END, -1),
    (-2, 0, -2),
    (3, 1, 1),
    (5, END, 1),
    (0, -4, 1),
    (-4, 2, 1),
    (4, -4, -1),
    (1, 5, -1),
]


@pytest.mark.parametrize(("start", "stop", "step"), SLICES)
def test_slices_of_free_sizes(start, stop, step, run):
    stored = {"start": [start], "stop": [stop], "axis": [-1], "step": [step]}
    y = free_network([node("Slice", "x start stop axis step", "y")], {"x": floats(2, 1)}, stored)
    for length in (2, 3, 6):
        x = floats(2, length)
        np.testing.assert_array_equal(run(y, x=x), x[:, start:stop:step])


@pytest.mark.parametrize("residual", [False, True])
def test_a_deep_stack_of_crops_and_unpadded_convolutions(residual, run):
    stored = {"one": [1], "back": [-1], "axis": [2], "w": np.full((1, 1, 3), 0.25, "float32")}
    nodes = []
    x = wanted = floats(1, 1, 130)
    for i in range(30):
        nodes.append(node("Slice", f"x{i} one back axis", f"crop{i}"))
        if residual:
            nodes += [node("Conv", f"x{i} w", f"c{i}"), node("Add", f"crop{i} c{i}", f"x{i + 1}")]
            wanted = wanted[..., 1:-1] + np.convolve(wanted.ravel(), [0.25] * 3, "valid")
        else:
            nodes.append(node("Conv", f"crop{i} w", f"x{i + 1}"))
            wanted = np.convolve(wanted[..., 1:-1].ravel(), [0.25] * 3, "valid")[None, None]
    y = free_network(nodes, {"x0": x}, stored, outputs="x30")
    np.testing.assert_allclose(run(y, x0=x), wanted, atol=1e-4 * np.abs(wanted).max())


X = floats(2, 6, 5)
WIDTH = [node("Shape", "x", "s"), node("Gather", "s last", "n")]
SHAPE_CASES = {
    "reshape with 0 and -1": (
        [node("Reshape", "x a", "y")],
        {"a": [0, -1, 3]},
        X.reshape(2, -1, 3),
    ),
    "a last column broadcasts": (
        [node("Slice", "x a b a", "t"), node("Mul", "x t", "y")],
        {"a": [-1], "b": [END]},
        X * X[..., -1:],
    ),
    "expand as exporters wrap it": (
        [
            node("Shape", "x", "s"),
            node("Mul", "s a", "t"),
            node("Sub", "t b", "u"),
            node("Equal", "u last", "c"),
            node("Where", "c one u", "v"),
            node("Expand", "row v", "y"),
        ],
        {"a": [1, 1, 0], "b": [0, 0, 1], "one": 1, "row": X[0, 0]},
        np.broadcast_to(X[0, 0], X.shape),
    ),
    "a range down from a size": (
        [*WIDTH, node("Range", "n last a", "y")],
        {"a": -2},
        np.arange(5, -1, -2),
    ),
    "a size scaled in floats": (
        [
            *WIDTH,
            node("Cast", "n", "f", to=1),
            node("Mul", "f a", "g"),
            node("Ceil", "g", "h"),
            node("Cast", "h", "m", to=7),
            node("Range", "zero m one", "y"),
        ],
        {"a": 1.5, "zero": 0, "one": 1},
        np.arange(8),
    ),
    "division of sizes truncates": (
        [*WIDTH, node("Sub", "a n", "d"), node("Div", "d b", "y")],
        {"a": [0, 12], "b": 2},
        np.array([-2, 3]),
    ),
    "the root of a size": (
        [*WIDTH, node("Cast", "n", "f", to=1), node("Sqrt", "f", "r"), node("Div", "x r", "y")],
        {},
        X / np.sqrt(5),
    ),
    "a product of sizes": (
        [node("Shape", "x", "s"), node("ReduceProd", "s", "n"), node("Reshape", "x n", "y")],
        {},
        X.ravel(),
    ),
    "negative indices": (
        [node("Gather", "x a", "y", axis=1)],
        {"a": [-1, 0, -6]},
        X[:, [-1, 0, 0]],
    ),
    "an uneven split": ([node("Split", "x", "a y", axis=2, num_outputs=2)], {}, X[..., 3:]),
    "a crop by padding": (
        [node("Pad", "x a", "y", mode="reflect")],
        {"a": [0, -1, 2, 0, 0, 1]},
        np.pad(X[:, 1:], [(0, 0), (0, 0), (2, 1)], "reflect"),
    ),
    "nearest resize": (
        [node("Resize", "x _ a", "y")],
        {"a": [1.0, 1.0, 2.0]},
        X.repeat(2, 2),
    ),
}


@pytest.mark.parametrize("name", SHAPE_CASES)
def test_shape_arithmetic_on_free_sizes(name, run):
    nodes, stored, expected = SHAPE_CASES[name]
    got = run(free_network(nodes, {"x": X}, stored | {"last": -1}), x=X)
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=1e-6)


def test_softmax_flattens_before_opset_13():
    nodes = [node("Softmax", "x", "y", axis=1)]
    for opset, axes in [(11, (1, 2)), (13, 1)]:
        got = ol.onnx.load(model(nodes, {"x": list(X.shape)}, opset=opset))(X)
        np.testing.assert_allclose(got, np.exp(X) / np.exp(X).sum(axes, keepdims=True), rtol=1e-5)


def test_inverse_angles_are_exact_to_the_ends():
    x = np.array([-1, -0.9999, -0.6, -1e-6, 0, 0.3, 0.9999, 1], "float32")
    wide = np.array([-np.inf, -1e20, -30, -1e-9, 0, 0.4, 2, 1e4], "float32")
    for op, oracle, given in [
        ("Asin", np.arcsin, x),
        ("Acos", np.arccos, x),
        ("Atan", np.arctan, wide),
    ]:
        got = ol.onnx.load(model([node(op, "x", "y")], {"x": [8]}))(given)
        np.testing.assert_allclose(got, oracle(given.astype("float64")), rtol=1e-6)


def test_aligned_corners_of_a_fractional_size_follow_pytorch_or_are_refused():
    resize = node(
        "Resize", "x _ a", "y", mode="linear", coordinate_transformation_mode="align_corners"
    )
    source = model([resize], {"x": [1, 3]}, {"a": [1.0, 1.5]})
    with pytest.raises(ol.Error, match="runtimes disagree"):
        ol.onnx.load(source)
    got = ol.onnx.load(source + field(2, "pytorch"))(np.array([[0, 3, 6]], "float32"))
    np.testing.assert_allclose(got, [[0, 2, 4, 6]], rtol=1e-6)


HALF = Fraction(1, 2)
MAPPINGS = {
    "asymmetric": lambda i, size, wanted: Fraction(i * size, wanted),
    "half_pixel": lambda i, size, wanted: (i + HALF) * size / wanted - HALF,
    "align_corners": lambda i, size, wanted: Fraction(i * (size - 1), wanted - 1),
}
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda place: math.ceil(place - HALF),
    "round_prefer_ceil": lambda place: math.floor(place + HALF),
}


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_resize_decides_ties_exactly(mapping, rounding, run):
    options = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
    nodes = [node("Shape", "like", "s"), node("Resize", "x _ _ s", "y", **options)]
    y = free_network(nodes, {"x": floats(1), "like": floats(1)})
    for size, wanted in [(14, 19), (26, 22), (6, 9), (21, 49), (30, 11), (2, 82)]:
        places = [ROUNDINGS[rounding](MAPPINGS[mapping](i, size, wanted)) for i in range(wanted)]
        got = run(y, x=np.arange(size, dtype="float32"), like=floats(wanted))
        np.testing.assert_array_equal(got, np.clip(places, 0, size - 1))


@pytest.mark.parametrize(("axes", "dilation"), [(3, 1), (2, 2), (3, 2)])
def test_average_pooling_counts_its_padding_where_asked(axes, dilation):
    x = floats(1, 1, *[5] * axes)
    window = {"kernel_shape": [3] * axes, "pads": [1] * 2 * axes, "dilations": [dilation] * axes}

    def totals(array):
        extent = [2 * dilation + 1] * axes
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(array[0, 0], 1), extent)
        return windows[(..., *[slice(None, None, dilation)] * axes)].sum(tuple(range(-axes, 0)))

    for counts_padding, counts in [(1, 3**axes), (0, totals(np.ones_like(x)))]:
        pool = node("AveragePool", "x", "y", count_include_pad=counts_padding, **window)
        got = ol.onnx.load(model([pool], {"x": list(x.shape)}))(x)
        np.testing.assert_allclose(got[0, 0], totals(x) / counts, atol=1e-6)


def test_convolution_of_volumes_with_free_sizes(run):
    x, w = floats(2, 2, 5, 4, 3), floats(3, 2, 2, 3, 2)
    conv = node("Conv", "x w", "y", strides=[2, 1, 1], pads=[1, 0, 0, 0, 0, 0])
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3, 4))[:, :, ::2]
    got = run(free_network([conv], {"x": x}, {"w": w}), x=x)
    np.testing.assert_allclose(got, np.einsum("ncdhwijk,ocijk->nodhw", windows, w), atol=1e-5)


BIG = 2**62 + 1


@pytest.mark.parametrize(
    ("op", "x", "other", "expected"),
    [
        ("ReduceMean", [[BIG, BIG + 2], [-3, -4], [-3, 4]], [1], [[BIG + 1], [-3], [0]]),
        ("ReduceL2", [[0, 1_700_000_050]], [1], [[1_700_000_050]]),
        ("Pow", [3, -7, -1, 5, 2], [39, 21, 101, 0, -1], [3**39, -(7**21), -1, 1, 0]),
        ("MatMul", [[BIG, 3]], [[1, 0], [2, -1]], [[BIG + 6, -3]]),
    ],
)
def test_integers_stay_exact(op, x, other, expected):
    source = model([node(op, "x a", "y")], {"x": (list(np.shape(x)), "int64")}, {"a": other})
    assert ol.onnx.load(source)(np.array(x)).tolist() == expected


def test_broadcasting_before_opset_7():
    x, b = floats(2, 3, 3, 3), floats(3)
    for old, expected in [
        (node("Sub", "x b", "y", broadcast=1, axis=1), x - b[:, None, None]),
        (node("Mul", "x b", "y", broadcast=1, consumed_inputs=[0, 0]), x * b),
        (node("PRelu", "x b", "y"), np.where(x > 0, x, x * b[:, None, None])),
    ]:
        got = ol.onnx.load(model([old], {"x": list(x.shape)}, {"b": b}, opset=5))(x)
        np.testing.assert_allclose(got, expected, rtol=1e-6)


def test_an_index_outside_its_own_axis_is_refused():
    source = model([node("GatherND", "x i", "y")], {"x": list(X.shape)}, {"i": [[0, 6]]})
    with pytest.raises(ol.Error, match="outside"):
        ol.onnx.load(source)(X)


def test_dropout_follows_the_file_and_the_mode():
    ones = np.ones((40, 50), "float32")
    for written_for_training in (False, True):
        stored = {"rate": 0.25, "on": written_for_training}
        network = ol.onnx.load(
            model([node("Dropout", "x rate on", "y mask")], {"x": [40, 50]}, stored, "y mask")
        )
        y, mask = network(ones)
        np.testing.assert_allclose(y, mask / 0.75 if written_for_training else ones)
        assert mask.mean() == pytest.approx(0.75 if written_for_training else 1, abs=0.05)
        network.eval()
        np.testing.assert_array_equal(network(ones)[0], ones)


IMAGE = (2, 4, 5, 4)
HEADS = (1, 2, 3, 4)
SMOOTH = """Abs Asinh Celu Cos Cosh Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu LogSoftmax
    LpNormalization Mish Neg Relu Selu Shrink Sigmoid Sin Sinh Softmax Softplus Softsign Swish Tan
    Tanh Transpose Flatten Trilu GlobalAveragePool GlobalMaxPool MeanVarianceNormalization ReduceL1
    ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare"""
POSITIVE = RNG.uniform(1.2, 2, (2, 3)).astype("float32")
# An op, its inputs, and its attributes. A tuple is the shape of an input that is differentiated, as
# is an array; a list or a number is stored.
GRADIENT_CASES = [
    *[(op, [(2, 2, 2, 3)], {}) for op in SMOOTH.split()],
    *[
        (op, [POSITIVE], {})
        for op in ["Acosh", "Log", "Reciprocal", "Sqrt", "ReduceLogSum", "ReduceProd"]
    ],
    *[
        (op, [(2, 3), (3,)], {})
        for op in ["Add", "Sub", "Mul", "Max", "Min", "Mean", "Sum", "PRelu", "MatMul"]
    ],
    *[(op, [POSITIVE, POSITIVE[::-1] / 3], {}) for op in ["Div", "Pow", "Mod", "GeGLU", "SwiGLU"]],
    *[(op, [POSITIVE - 1.5], {}) for op in ("Acos", "Asin", "Atan", "Atanh")],
    ("AffineGrid", [(2, 2, 3), [2, 1, 2, 3]], {}),
    ("DFT", [(2, 5, 2), 6], {}),
    ("STFT", [(2, 9, 1), 2, (4,)], {}),
    ("RNN", [(3, 2, 2), (1, 2, 2), (1, 2, 2), (1, 4), [2, 3]], {"direction": "reverse"}),
    ("ThresholdedRelu", [(2, 3)], {"alpha": 0.1}),
    ("Clip", [(4, 3), -0.5, 0.5], {}),
    ("Where", [[True, False, True], (2, 3), (3,)], {}),
    ("Gemm", [(3, 2), (4, 3), (4,)], {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0}),
    ("Einsum", [(2, 3, 4), (2, 4, 4), (3,)], {"equation": "b...j,bjj,k->k...b"}),
    ("CumSum", [(2, 3), 1], {"exclusive": 1, "reverse": 1}),
    ("TopK", [(2, 5), [2]], {}),
    ("Gather", [(4, 3), [[1, -1], [1, 0]]], {}),
    ("GatherElements", [(3, 3), [[1, -1], [1, 1]]], {"axis": 1}),
    ("GatherND", [(2, 3, 2), [[[1], [1]], [[0], [2]]]], {"batch_dims": 1}),
    ("ScatterND", [(4, 2), [[3], [1]], (2, 2)], {}),
    ("ScatterElements", [(3, 3), [[1, 1]], (1, 2)], {"axis": 1, "reduction": "add"}),
    ("ReverseSequence", [(3, 2), [2, 3]], {}),
    ("Concat", [(2, 3), (1, 3)], {"axis": 0}),
    ("Tile", [(2, 3), [2, 2]], {}),
    ("Expand", [(2, 1), [3, 1, 4]], {}),
    *[("Pad", [(2, 3), [1, 2, 0, 1]], {"mode": mode}) for mode in ("constant", "edge", "wrap")],
    ("DepthToSpace", [IMAGE], {"blocksize": 2}),
    ("SpaceToDepth", [(1, 2, 4, 4)], {"blocksize": 2}),
    (
        "Conv",
        [IMAGE, (2, 2, 2, 3), (2,)],
        {"group": 2, "auto_pad": "SAME_LOWER", "strides": [2, 1]},
    ),
    ("ConvTranspose", [(1, 2, 3), (2, 2, 3), (2,)], {"strides": [2], "output_shape": [8]}),
    ("Conv", [(1, 2, 4, 3, 2), (2, 1, 2, 2, 1), (2,)], {"group": 2, "dilations": [2, 1, 1]}),
    ("ConvTranspose", [(1, 2, 2, 2, 2), (2, 2, 3, 1, 2), (2,)], {"strides": [2, 1, 2]}),
    ("MaxPool", [(1, 1, 3, 4, 2)], {"kernel_shape": [2, 2, 2]}),
    ("GlobalLpPool", [IMAGE], {}),
    ("MaxPool", [(1, 1, 5, 4)], {"kernel_shape": [2, 2], "dilations": [2, 1], "ceil_mode": 1}),
    ("AveragePool", [(1, *IMAGE)], {"kernel_shape": [2, 2, 2], "pads": [1, 0, 0, 0, 1, 1]}),
    ("LpPool", [IMAGE], {"kernel_shape": [2, 2]}),
    ("LRN", [IMAGE], {"size": 3, "alpha": 1.0}),
    ("BatchNormalization", [(4, 2), (2,), (2,), [0.1, 0.2], [1.0, 2.0]], {}),
    ("InstanceNormalization", [IMAGE, (4,), (4,)], {}),
    ("GroupNormalization", [IMAGE, (4,), (4,)], {"num_groups": 2}),
    ("LayerNormalization", [IMAGE, (5, 4), (4,)], {"axis": 2}),
    ("RMSNormalization", [IMAGE, (4,)], {}),
    *[("Resize", [IMAGE, None, [1.0, 1.0, 1.5, 0.5]], {"mode": m}) for m in ("linear", "cubic")],
    ("GridSample", [(2, 2, 3, 3), (2, 2, 2, 2)], {"mode": "cubic"}),
    ("Attention", [HEADS, (1, 1, 3, 4), (1, 1, 3, 2), (3, 3)], {"is_causal": 1}),
    ("Attention", [HEADS, HEADS, HEADS], {"softcap": 1.0}),
    ("RotaryEmbedding", [HEADS, (1, 3, 2), (1, 3, 2)], {"interleaved": 1}),
    ("LSTM", [(3, 2, 2), (2, 8, 2), (2, 8, 2), (2, 16), [2, 3]], {"direction": "bidirectional"}),
    ("GRU", [(3, 2, 2), (1, 6, 2), (1, 6, 2), (1, 12), None, (1, 2, 2)], {}),
    ("GRU", [(3, 2, 2), (1, 6, 2), (1, 6, 2), (1, 12)], {"activations": ["Sigmoid", "Softsign"]}),
    ("LSTM", [(3, 2, 2), (1, 8, 2), (1, 8, 2), None, [2, 3], None, None, (1, 6)], {}),
    ("SoftmaxCrossEntropyLoss", [(3, 4), [1, 3, 0]], {"ignore_index": 3}),
]


@pytest.mark.parametrize(
    ("op", "given", "attributes"), GRADIENT_CASES, ids=lambda x: x if isinstance(x, str) else ""
)
def test_gradients_match_finite_differences(op, given, attributes):
    rng = np.random.default_rng(1)
    feed, stored = {}, {}
    for i, item in enumerate(given):
        if isinstance(item, tuple):
            # Spaced apart, and away from the kinks at round numbers.
            count = int(np.prod(item))
            spaced = (rng.permutation(count) + 0.37) / count * 2 - 1
            feed[f"x{i}"] = spaced.reshape(item).astype("float32")
        elif item is not None:
            (feed if isinstance(item, np.ndarray) else stored)[f"x{i}"] = item
    names = " ".join("_" if item is None else f"x{i}" for i, item in enumerate(given))
    declared = {name: list(x.shape) for name, x in feed.items()}
    network = ol.onnx.load(
        model([node(op, names, "y", **attributes)], declared, stored), free_batch=False
    )
    inputs = [ol.static.data(name, x.shape) for name, x in feed.items()]
    for variable in inputs:
        variable.stop_gradient = False
    y = network(*inputs)
    weights = rng.normal(size=y.shape).astype("float32")
    executor = ol.static.Executor()
    gradients = executor.run(feed=feed, fetch_list=ol.static.gradients(ol.sum(y * weights), inputs))
    for (name, x), gradient in zip(feed.items(), gradients, strict=True):
        step = rng.choice([-2e-3, 2e-3], x.shape).astype("float32")
        high, low = (
            executor.run(feed=feed | {name: x + s}, fetch_list=[y])[0] for s in (step, -step)
        )
        change = ((high - low).astype("float64") * weights).sum() / 2
        assert np.abs(gradient).max() > 0
        assert (gradient * step).sum() == pytest.approx(change, rel=5e-3, abs=3e-6), name
