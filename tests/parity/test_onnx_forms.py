"""The forms of ops that ONNX's operator tests leave out give ONNX Runtime's results."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

import oarlock as ol

RNG = np.random.default_rng(0)
MS, ML = "com.microsoft.", "ai.onnx.ml."


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype("float32")


def int32(*values):
    return np.array(values, "int32")


def one_node(op, given, attributes, outputs):
    """A model of one node, whose first axes are fixed, and its feed. None leaves an input out."""
    domain, _, op = op.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(given)]
    feed = {name: x for name, x in zip(names, given, strict=True) if name}
    results = [f"y{i}" if i in outputs else "" for i in range(max(outputs) + 1)]
    declared = [
        make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    graph = make_graph(
        [make_node(op, names, results, domain=domain, **attributes)],
        "one",
        declared,
        [onnx.ValueInfoProto(name=name) for name in results if name],
    )
    opsets = [make_opsetid(*pair) for pair in {"": 19, MS[:-1]: 1, ML[:-1]: 2}.items()]
    return make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString(), feed


def check(op, given, attributes, outputs=(0,)):
    source, feed = one_node(op, given, attributes, outputs)
    expected = onnxruntime.InferenceSession(source).run(None, feed)
    got = ol.onnx.load(source)(**feed)
    for ours, theirs in zip(got if len(outputs) > 1 else [got], expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def recurrent(op, directions=1, **attributes):
    rows = 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    given = [floats(5, 2, 4), floats(directions, rows, 4), floats(directions, rows, 3)]
    given += [floats(directions, 2 * rows), int32(5, 3), floats(directions, 2, 3)]
    if op == "LSTM":
        given += [2 * floats(directions, 2, 3)]
    if attributes.pop("peepholes", False):
        given += [floats(directions, 9)]
    if directions == 2:
        attributes["direction"] = "bidirectional"
    return op, given, attributes | {"hidden_size": 3}, range(3 if op == "LSTM" else 2)


def attention(mask=None, past=None, bias=None, **attributes):
    width = sum(attributes.get("qkv_hidden_sizes", [24]))
    given = [floats(2, 3, 6), floats(6, width), floats(width), mask, past, bias]
    return MS + "Attention", given, attributes | {"num_heads": 2}, (0,) if past is None else (0, 1)


QKV = [floats(2, 3, 8), floats(2, 4, 8), floats(2, 4, 8)]
SELF = [floats(2, 3, 8) for _ in range(3)]
TABLES = [floats(9, 2), floats(9, 2)]
IMAGES = [floats(2, 3, 5, 5), floats(4, 3, 3, 3), floats(4)]
ROWS = floats(4, 3)
IDS = [int32([1, 4, 2], [0, 3, 3]), int32([0, 0, 1], [0, 1, 1])]
EMBEDDINGS = [floats(5, 4), floats(6, 4), floats(2, 4), floats(4), floats(4)]
LINEAR = {"coefficients": floats(9).tolist(), "intercepts": [0.1, 0.2, -0.3]}
BINARY = {"coefficients": [-1.0, 2.0, -0.5, 1.0, -2.0, 0.5], "intercepts": [0.25, -0.25]}
CASES = [
    recurrent("LSTM", activations=["HardSigmoid", "Relu", "Softsign"], direction="reverse"),
    recurrent("LSTM", 2, clip=0.5, peepholes=True),
    recurrent("LSTM", input_forget=1, peepholes=True),
    recurrent(
        "LSTM",
        2,
        activations=["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"],
        activation_alpha=[0.3, 0.1, 1.5, 0.7],
        activation_beta=[0.4, 0.8],
    ),
    recurrent("GRU", 2, clip=0.6, linear_before_reset=1),
    recurrent("GRU", activations=["HardSigmoid", "Relu"]),
    recurrent("RNN", 2, activations=["Relu", "Sigmoid"], clip=0.8),
    recurrent("RNN", activations=["Affine"], activation_alpha=[0.5], activation_beta=[0.1]),
    attention(),
    attention(int32(3, 2), scale=0.3, qkv_hidden_sizes=[4, 4, 10]),
    attention(int32(3, 2, 1, 0), bias=floats(1, 2, 3, 3)),
    attention(int32([1, 1, 0], [0, 1, 1]), mask_filter_value=-2.0),
    attention(int32([1, 1, 0], [1, 1, 1]), unidirectional=1),
    attention(RNG.integers(2, size=(2, 3, 3)).astype("int32") | np.eye(3, dtype="int32")),
    attention(past=floats(2, 2, 2, 4, 4), unidirectional=1),
    (MS + "MultiHeadAttention", [*QKV, floats(24), int32(4, 2)], {"num_heads": 2}),
    (MS + "MultiHeadAttention", [*QKV, None, None, floats(2, 1, 3, 4)], {"num_heads": 4}),
    (MS + "MultiHeadAttention", [QKV[0], floats(2, 2, 5, 4), floats(2, 2, 5, 4)], {"num_heads": 2}),
    (
        MS + "MultiHeadAttention",
        [*SELF, floats(24), None, None, floats(2, 2, 2, 4), floats(2, 2, 2, 4)],
        {"num_heads": 2, "unidirectional": 1},
        (0, 1, 2),
    ),
    (MS + "RotaryEmbedding", [QKV[0], np.array([2]), *TABLES], {}),
    (MS + "RotaryEmbedding", [floats(2, 2, 3, 4), IDS[0].astype("int64"), *TABLES], {}),
    (
        MS + "RotaryEmbedding",
        [floats(2, 3, 12), IDS[0].astype("int64"), *TABLES],
        {"interleaved": 1, "num_heads": 2, "rotary_embedding_dim": 4},
    ),
    (MS + "Gelu", [ROWS], {}),
    (MS + "QuickGelu", [ROWS], {}),
    (MS + "BiasGelu", [ROWS, floats(3)], {}),
    (MS + "FastGelu", [3 * ROWS, floats(3)], {}),
    (MS + "FusedConv", [*IMAGES, floats(2, 4, 3, 3)], {"activation": "Relu"}),
    (MS + "FusedConv", IMAGES[:2], {"activation": "Clip", "activation_params": [0.0, 0.5]}),
    (MS + "FusedConv", IMAGES, {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
    (MS + "FusedConv", IMAGES, {"activation": "LeakyRelu", "activation_params": [0.3]}),
    (
        MS + "FusedGemm",
        [ROWS, floats(2, 3), floats(2)],
        {"activation": "LeakyRelu", "activation_alpha": 0.3, "alpha": 2.0, "transB": 1},
    ),
    (MS + "FusedMatMul", [floats(2, 4, 3), floats(5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
    (
        MS + "FusedMatMul",
        [floats(3, 2, 6, 4), floats(5, 2, 6, 4)],
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    ),
    (MS + "SkipLayerNormalization", [*SELF[:2], floats(8), floats(8), floats(8)], {}, (0, 3)),
    (MS + "SkipLayerNormalization", [SELF[0], floats(3, 8), floats(8)], {"epsilon": 0.1}),
    (MS + "SkipSimplifiedLayerNormalization", [*SELF[:2], floats(8), floats(8)], {}, (0, 3)),
    ("SimplifiedLayerNormalization", [ROWS, floats(3)], {"epsilon": 0.1}),
    (MS + "EmbedLayerNormalization", [*IDS, *EMBEDDINGS, 1 - IDS[1]], {}, (0, 1, 2)),
    (MS + "EmbedLayerNormalization", [*IDS, *EMBEDDINGS, None, int32([5, 0, 2])], {}, (0, 1)),
    (ML + "Scaler", [ROWS], {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, -1.0]}),
    (ML + "Scaler", [IDS[0]], {"offset": [1.0], "scale": [0.5]}),
    *[(ML + "Normalizer", [ROWS * (ROWS[:, :1] > 0)], {"norm": n}) for n in ("MAX", "L1", "L2")],
    (ML + "Binarizer", [ROWS], {"threshold": 0.2}),
    (
        ML + "Imputer",
        [np.where(ROWS > 0, ROWS, np.nan)],
        {"imputed_value_floats": [1.0, 2.0, 3.0], "replaced_value_float": np.nan},
    ),
    (ML + "ArrayFeatureExtractor", [ROWS, np.array([2, 0])], {}),
    (ML + "ArrayFeatureExtractor", [np.array([7, 8, 9]), np.array([[2], [0]])], {}),
    (ML + "FeatureVectorizer", [ROWS, floats(4, 2)], {"inputdimensions": [2, 3]}),
    (ML + "OneHotEncoder", [np.array([[3], [9], [1]])], {"cats_int64s": [1, 3]}),
    (
        ML + "LabelEncoder",
        [np.array([3, 9, 1])],
        {"keys_int64s": [1, 3], "values_floats": [0.5, 2.0], "default_float": 7.0},
    ),
    (ML + "LinearRegressor", [ROWS], LINEAR | {"targets": 3}),
    *[
        (ML + "LinearClassifier", [ROWS], model | {"post_transform": transform}, (0, 1))
        for model in (
            LINEAR | {"classlabels_ints": [2, 5, 7]},
            BINARY | {"classlabels_ints": [-1, 1]},
        )
        for transform in ("NONE", "SOFTMAX", "LOGISTIC")
    ],
    ("GlobalLpPool", IMAGES[:1], {"p": 3}),
    *[
        ("Conv", [floats(2, 4, 5, 4, 6), floats(6, 2, 3, 2, 3), floats(6)], form | {"group": 2})
        for form in (
            {"strides": [2, 1, 2], "pads": [1, 0, 2, 2, 1, 0], "dilations": [2, 1, 1]},
            {"auto_pad": "SAME_LOWER", "strides": [3, 2, 1]},
        )
    ],
    (
        "ConvTranspose",
        [floats(2, 4, 3, 2, 3), floats(4, 3, 3, 2, 2), floats(6)],
        {"group": 2, "strides": [2, 1, 2], "pads": [1, 0, 1, 0, 1, 0], "dilations": [2, 1, 1]}
        | {"output_padding": [1, 0, 1]},
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].rpartition(".")[2])
def test_one_node_matches_onnx_runtime(case):
    check(*case)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_pooling_matches_onnx_runtime(axes):
    x = floats(2, 2, *[7, 6, 8][:axes])
    for dilation, ceil_mode in itertools.product((1, 2), (0, 1)):
        window = {"kernel_shape": [3, 2, 3][:axes], "strides": [2, 1, 3][:axes]}
        window |= {"pads": [1, 1, 2][:axes] + [1, 0, 1][:axes], "ceil_mode": ceil_mode}
        window |= {"dilations": [dilation] * axes}
        check("MaxPool", [x], window)
        check("AveragePool", [x], window)
        check("AveragePool", [x], window | {"count_include_pad": 1})


@pytest.mark.parametrize(
    "layer",
    [
        torch.nn.Conv3d(2, 4, (3, 2, 3), (2, 1, 1), (1, 0, 1), groups=2),
        torch.nn.ConvTranspose3d(2, 3, 3, 2, 1, 1),
        torch.nn.MaxPool3d(3, 2, 1, ceil_mode=True),
        torch.nn.MaxPool3d(2, 1, dilation=2),
        torch.nn.AvgPool3d(3, 2, 1),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_volumes_get_the_gradients_of_pytorch(layer, tmp_path):
    # Few distinct values, so that maxima are tied.
    x = torch.tensor(floats(3, 2, 5, 4, 6).round(), requires_grad=True)
    torch.onnx.export(layer, (x[:2],), tmp_path / "m.onnx", dynamo=False)
    expected = layer(x)
    (expected * expected).sum().backward()
    with ol.static.program_guard(ol.static.Program(), ol.static.Program()):
        network = ol.onnx.load(tmp_path / "m.onnx")
        volumes = ol.static.data("x", [-1, *x.shape[1:]])
        volumes.stop_gradient = False
        y = network(volumes)
        gradients = ol.static.gradients(ol.sum(y * y), [volumes])
        got = ol.static.Executor().run(feed={"x": x.detach().numpy()}, fetch_list=[y, *gradients])
    np.testing.assert_allclose(got[0], expected.detach(), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(got[1], x.grad, rtol=1e-4, atol=1e-5)
