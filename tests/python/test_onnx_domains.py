"""The ops of skl2onnx and of ONNX Runtime's optimiser, and what a refusal offers in their place."""

import numpy as np
import pytest
from onnx_files import field, model, node

import oarlock as ol

RNG = np.random.default_rng(0)
ML, MS = {"domain": "ai.onnx.ml"}, {"domain": "com.microsoft"}
ROWS = {"x": ["N", 3]}


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype("float32")


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


def weights(network):
    return {name: list(weight.shape) for name, weight in network.named_parameters()}


X = floats(5, 3)
W = floats(3, 3)


def pipeline(rows=W, intercepts=(0.1, 0.0, -0.2), transform="SOFTMAX", **labels):
    fitted = {"coefficients": rows.ravel().tolist(), "intercepts": list(intercepts)}
    nodes = [
        node("Scaler", "x", "z", offset=[1.0, 0.0, -1.0], scale=[2.0], **ML),
        node(
            "LinearClassifier",
            "z",
            "label p",
            "fit",
            post_transform=transform,
            **ML | fitted | labels,
        ),
        node("Normalizer", "p", "q", norm="L1", **ML),
        node("ZipMap", "q", "probabilities", **ML),
    ]
    return model(nodes, ROWS, outputs="label probabilities")


SCALED = (X - [1, 0, -1]) * 2


def test_a_classifier_trains_its_coefficients_and_not_its_scaler():
    network = ol.onnx.load(pipeline(classlabels_ints=[3, 5, 9]))
    expected = softmax(SCALED @ W.T + [0.1, 0, -0.2])
    label, probabilities = network(X)
    np.testing.assert_allclose(probabilities, expected, rtol=1e-5)
    np.testing.assert_array_equal(label, np.array([3, 5, 9])[expected.argmax(1)])
    assert weights(network) == {"fit.coefficients": [3, 3], "fit.intercepts": [3]}


def test_a_binary_classifier_keeps_one_row():
    source = pipeline(np.stack([-W[0], W[0]]), (-0.5, 0.5), "LOGISTIC", classlabels_ints=[0, 1])
    network = ol.onnx.load(source)
    p = 1 / (1 + np.exp(-(SCALED @ W[0] + 0.5)))
    np.testing.assert_allclose(network(X)[1], np.stack([1 - p, p], 1), rtol=1e-5)
    assert weights(network) == {"fit.coefficients": [1, 3], "fit.intercepts": [1]}


def test_an_unknown_category_stops_the_run_where_the_file_says_so():
    encoder = node("OneHotEncoder", "x", "y", cats_int64s=[4, 2], zeros=0, **ML)
    network = ol.onnx.load(model([encoder], {"x": (["N"], "int64")}))
    np.testing.assert_array_equal(network(np.array([2, 4])), [[0, 1], [1, 0]])
    with pytest.raises(ol.Error, match="OneHotEncoder"):
        network(np.array([2, 3]))


def test_an_optimised_transformer_layer_keeps_its_values_and_weights():
    stored = {"words": floats(7, 4), "places": floats(5, 4), "qkv": floats(4, 12)}
    stored |= {"qkv_bias": floats(12), "w": floats(4, 4)}
    stored |= {name: floats(4) for name in ("g0", "b0", "g1", "b1", "shift")}
    nodes = [
        node("EmbedLayerNormalization", "ids _ words places _ g0 b0 mask", "e lengths", **MS),
        node("Attention", "e qkv qkv_bias lengths", "a", num_heads=2, **MS),
        node("FusedMatMul", "a w", "m", alpha=0.5, transB=1, **MS),
        node("QuickGelu", "m", "q", **MS),
        node("SkipLayerNormalization", "q e g1 b1 shift", "y", **MS),
    ]
    tokens = (["N", "T"], "int32")
    network = ol.onnx.load(model(nodes, {"ids": tokens, "mask": tokens}, stored))
    assert set(weights(network)) == set(stored)

    ids, mask = np.array([[1, 6, 2], [3, 4, 0]], "int32"), np.array([[1, 1, 1], [1, 1, 0]], "int32")
    e = normalized(stored["words"][ids] + stored["places"][:3]) * stored["g0"] + stored["b0"]
    q, k, v = (
        (e @ stored["qkv"] + stored["qkv_bias"]).reshape(2, 3, 3, 2, 2).transpose(2, 0, 3, 1, 4)
    )
    scores = q @ k.swapaxes(2, 3) / np.sqrt(2) - 1e4 * (1 - mask)[:, None, None]
    m = 0.5 * (softmax(scores) @ v).swapaxes(1, 2).reshape(2, 3, 4) @ stored["w"].T
    total = m / (1 + np.exp(-1.702 * m)) + e + stored["shift"]
    expected = normalized(total) * stored["g1"] + stored["b1"]
    np.testing.assert_allclose(network(ids, mask), expected, atol=1e-5)


def test_a_constant_that_tf2onnx_left_among_the_inputs_is_pointed_out():
    mean = "net/normalization/Sub/y:0"
    source = model([node("Sub", f"x {mean}", "y")], ROWS | {mean: [1, 3]}) + field(2, "tf2onnx")
    (note,) = ol.onnx.load(source).notes
    assert mean in note and "--saved-model" in note
    assert ol.onnx.load(source, fixed_inputs={mean: W[:1]}).notes == []


def after_a_layer(*nodes):
    return model([node("MatMul", "x w", "m"), node("Relu", "m", "h"), *nodes], ROWS, {"w": W})


# The file, what its refusal says, and the cut that it names.
REFUSED = [
    (pipeline(classlabels_strings=["a", "b", "c"]), "a value that is string", "probabilities"),
    (pipeline(transform="PROBIT", classlabels_ints=[0, 1, 2]), "post_transform 'PROBIT'", "z"),
    (after_a_layer(node("ArgMax", "h", "i"), node("NonZero", "i", "y")), "the op NonZero", "h"),
    (after_a_layer(node("Cast", "h", "y", to=8)), "string is not supported", "h"),
    (after_a_layer(node("Gelu", "h", "y", novel=1, **MS)), "'novel' of com.microsoft.Gelu", "h"),
    (after_a_layer(node("Attention", "h w", "y", do_rotary=1, **MS)), "do_rotary", "h"),
    (after_a_layer(node("MatMulNBits", "h", "y", **MS)), "before it was optimised", "h"),
]


@pytest.mark.parametrize(("source", "cause", "cut"), REFUSED, ids=[row[1] for row in REFUSED])
def test_a_refusal_names_its_cause_and_a_cut_that_works(source, cause, cut):
    with pytest.raises(ol.Error) as refusal:
        ol.onnx.load(source)
    assert cause in str(refusal.value)
    assert f"--output {cut}," in str(refusal.value)
    assert ol.onnx.load(source, cut)(X).shape == (5, 3)
