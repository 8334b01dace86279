"""That each layer's arguments reach the library, and the tree of layers."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol
from oarlock import nn
from oarlock.nn import functional as F
from oarlock.nn.initializer import Assign, Constant

X = np.random.default_rng(2).normal(size=(2, 4, 6, 6)).astype("float32")
W = X[0, :, :3, :3].reshape(2, 2, 3, 3)
LOGITS, LABELS = X[0, 0], np.array([0, 5, 2, 2, 1, 3])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def normalised(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def windows(x, size, stride=1):
    return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]


def padded(x, rows, columns, mode="constant"):
    return np.pad(x, [(0, 0), (0, 0), rows, columns], mode)


def grouped_conv(x):
    parts = np.split(windows(x, 3, 2), 2, axis=1)
    return np.stack([np.einsum("nchwij,cij->nhw", *pair) for pair in zip(parts, W, strict=True)], 1)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (nn.ReLU, np.maximum(X, 0)),
        (nn.ReLU6, X.clip(0, 6)),
        (lambda: nn.GELU(True), X / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (X + 0.044715 * X**3)))),
        (lambda: nn.LeakyReLU(0.2), np.where(X > 0, X, 0.2 * X)),
        (lambda: nn.PReLU(4, 0.3), np.where(X > 0, X, 0.3 * X)),
        (lambda: nn.ELU(2), np.where(X > 0, X, 2 * np.expm1(X))),
        (lambda: nn.SELU(2, 3), 2 * np.where(X > 0, X, 3 * np.expm1(X))),
        (nn.Swish, X * sigmoid(X)),
        (nn.Mish, X * np.tanh(np.log1p(np.exp(X)))),
        (lambda: nn.Softplus(2, 1), np.where(X > 0.5, X, np.log1p(np.exp(2 * X)) / 2)),
        (nn.Softsign, X / (1 + abs(X))),
        (lambda: nn.Hardtanh(-0.5, 2), X.clip(-0.5, 2)),
        (nn.Hardsigmoid, (X / 6 + 0.5).clip(0, 1)),
        (nn.Hardswish, X * (X / 6 + 0.5).clip(0, 1)),
        (nn.LogSigmoid, np.log(sigmoid(X))),
        (lambda: nn.GLU(1), X[:, :2] * sigmoid(X[:, 2:])),
        (lambda: nn.Softmax(1), softmax(X, 1)),
        (nn.LogSoftmax, np.log(softmax(X))),
        (nn.Flatten, X.reshape(2, -1)),
        (lambda: nn.Linear(6, 6, Assign(LOGITS), Constant(2)), X @ LOGITS + 2),
        (lambda: nn.MaxPool2D(3, 2), windows(X, 3, 2).max((4, 5))),
        (
            lambda: nn.AvgPool2D(2, 1, 1, exclusive=False),
            windows(padded(X, (1, 1), (1, 1)), 2).mean((4, 5)),
        ),
        (lambda: nn.AdaptiveAvgPool2D([None, 1]), X.mean(3, keepdims=True)),
        (lambda: nn.AdaptiveMaxPool2D(2), windows(X, 3, 3).max((4, 5))),
        (lambda: nn.Upsample(scale_factor=2), X.repeat(2, 2).repeat(2, 3)),
        (lambda: nn.Pad2D([1, 2, 0, 1], "reflect"), padded(X, (0, 1), (1, 2), "reflect")),
        (lambda: nn.BatchNorm2D(4, epsilon=0.1), normalised(X, (0, 2, 3), 0.1)),
        (lambda: nn.LayerNorm([6, 6], 0.1, False, Constant(1)), normalised(X, (2, 3), 0.1) + 1),
        (lambda: nn.InstanceNorm2D(4), normalised(X, (2, 3))),
        (lambda: nn.GroupNorm(2, 4), normalised(X.reshape(2, 2, -1), 2).reshape(X.shape)),
        (lambda: nn.RMSNorm(6), X / np.sqrt((X**2).mean(-1, keepdims=True) + 1e-6)),
        (
            lambda: nn.Conv2D(4, 2, 3, 2, "SAME", 1, 2, weight_attr=Assign(W)),
            grouped_conv(padded(X, (0, 1), (0, 1))),
        ),
        (
            lambda: nn.Conv2D(4, 2, 3, 2, 1, 1, 2, "circular", Assign(W)),
            grouped_conv(padded(X, (1, 1), (1, 1), "wrap")),
        ),
        (
            lambda: lambda x: F.conv2d(x, W, None, 2, [[0, 0], [0, 0], [1, 0], [0, 3]], 1, 2),
            grouped_conv(padded(X, (1, 0), (0, 3))),
        ),
        (
            lambda: nn.Conv2DTranspose(4, 4, 2, 2, groups=4, weight_attr=Constant(1)),
            X.repeat(2, 2).repeat(2, 3),
        ),
    ],
)
def test_layer_agrees_with_numpy(run, make, expected):
    got = run(make()(ol.static.data("x", [None, 4, 6, 6])), x=X)
    assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


PICKED = -np.log(softmax(LOGITS))[range(6), LABELS]
TARGET = sigmoid(X[1, 0])
GAP = abs(LOGITS - TARGET)


@pytest.mark.parametrize(
    ("loss", "label", "expected"),
    [
        (nn.CrossEntropyLoss(ignore_index=2), LABELS, PICKED[LABELS != 2].mean()),
        (nn.CrossEntropyLoss(np.arange(6.0), reduction="sum"), LABELS, PICKED @ LABELS),
        (nn.CrossEntropyLoss(soft_label=True), np.eye(6)[LABELS], PICKED.mean()),
        (nn.NLLLoss(reduction="none"), LABELS, -LOGITS[range(6), LABELS]),
        (nn.MSELoss(), TARGET, (GAP**2).mean()),
        (nn.L1Loss("sum"), TARGET, GAP.sum()),
        (nn.SmoothL1Loss("none", 0.5), TARGET, np.where(GAP < 0.5, GAP**2 / 2, GAP / 2 - 0.125)),
        (
            nn.BCEWithLogitsLoss(None, "none", 2.0),
            TARGET,
            -2 * TARGET * np.log(sigmoid(LOGITS)) - (1 - TARGET) * np.log(sigmoid(-LOGITS)),
        ),
    ],
)
def test_loss_agrees_with_numpy(loss, label, expected):
    assert_allclose(loss(LOGITS, label=label), expected, rtol=1e-4, atol=1e-6)


def test_attention_takes_paddles_layout(run):
    x = ol.to_tensor(X)
    scores = np.einsum("bqhd,bkhd->bhqk", X, X) / 6**0.5 - 1e4 * np.triu(np.ones((4, 4)), 1)
    expected = np.einsum("bhqk,bkhd->bqhd", softmax(scores), X)
    assert_allclose(
        run(F.scaled_dot_product_attention(x, x, x, is_causal=True)), expected, atol=1e-5
    )


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gain = self.create_parameter([6], default_initializer=Constant(2))
        self.register_buffer("mask", ol.tril(ol.ones([8, 8])))
        self.register_buffer("shift", np.ones(6, "float32"), persistable=False)
        self.layers = nn.LayerList([nn.Linear(6, 6), nn.BatchNorm1D(6), nn.Dropout()])
        self.tied = self.layers[0]

    def forward(self, x, scale=1):
        rows = x.shape[0]
        x = self.mask[:rows, :rows] @ x * self.gain + self.shift
        return {"out": self.layers[2](self.tied(x)) * scale, "rows": 7}


def started(layer):
    ol.static.Executor().run(ol.static.default_startup_program())
    return layer


def test_the_tree_of_a_subclass():
    block = started(Block())
    weights = ["gain", "layers.0.weight", "layers.0.bias", "layers.1.weight", "layers.1.bias"]
    assert [name for name, _ in block.named_parameters()] == weights
    assert [name for name, _ in block.named_buffers()] == [
        "mask",
        "layers.1._mean",
        "layers.1._variance",
    ]
    assert [name for name, _ in block.named_sublayers()] == [
        "layers",
        "layers.0",
        "layers.1",
        "layers.2",
    ]
    assert block.tied.weight is block.parameters()[1]
    assert "tied.weight" in block.state_dict()
    assert "0: Linear(weight: [6, 6], bias: [6])" in repr(block)
    block.tied = None
    del block.layers[1]
    assert len(block.parameters()) == 3
    with pytest.raises(TypeError, match="set_value"):
        block.gain = np.ones(6)


def test_calling_on_arrays_runs_at_once():
    block = started(Block())
    block.eval()
    result = block(LOGITS.astype("float64"), scale=3)
    expected = (LOGITS.cumsum(0) * 2 + 1) @ block.tied.weight.numpy() * 3
    assert_allclose(result["out"], expected, rtol=1e-4, atol=1e-5)
    assert result["rows"] == 7
    block.train()
    assert 5 < (block(LOGITS)["out"] == 0).sum() < 31


def test_a_result_of_running_at_once_cannot_cut_a_gradient_unnoticed():
    positions = started(nn.Embedding(4, 6))(np.arange(4))
    x = ol.static.data("x", [None, 4, 6])
    for constant in (positions, positions[None]):
        with pytest.raises(ol.Error, match="no gradient would reach"):
            x + constant
    assert (x + positions.copy()).shape == (-1, 4, 6)


def test_state_dict_round_trip():
    first, second = nn.Linear(6, 2), started(nn.Linear(6, 2))
    assert second.set_state_dict(first.state_dict()) == ([], [])
    assert_array_equal(first(LOGITS), second(LOGITS))
    with pytest.warns(UserWarning, match="bias"):
        second.set_state_dict({"weight": first.weight})
    with pytest.raises(ol.Error, match="bias"):
        second.set_state_dict({"weight": first.weight}, strict=True)


def test_a_library_layer_calls_a_python_sublayer():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    attention = nn.MultiHeadAttention(6, 2, bias_attr=False)
    original, doubled = attention.out_proj, started(Doubled(6, 6, bias_attr=False))
    assert isinstance(original, nn.Linear)
    assert original.bias is None
    before = attention(X[0])
    doubled.weight = original.weight
    attention.out_proj = doubled
    del doubled
    assert_allclose(attention(X[0]), 2 * before, rtol=1e-5, atol=1e-6)


def test_an_encoder_has_new_weights_in_each_layer():
    layer = nn.TransformerEncoderLayer(6, 2, 8, dropout=0, activation="gelu")
    encoder = started(nn.TransformerEncoder(layer, 2))
    assert len(encoder.parameters()) == 2 * len(layer.parameters())
    assert_allclose(encoder(X[0]), encoder.layers[1](layer(X[0])), atol=1e-5)


def test_a_missing_super_init_is_explained():
    class Forgetful(nn.Layer):
        def __init__(self):
            self.inner = nn.ReLU()

    with pytest.raises(ol.Error, match=r"super\(\).__init__"):
        Forgetful()


@pytest.mark.parametrize(
    ("initializer", "mean", "std"),
    [
        (nn.initializer.Uniform(1, 3), 2, 3**-0.5),
        (nn.initializer.Normal(1, 2), 1, 2),
        (nn.initializer.TruncatedNormal(1, 2), 1, 2 * 0.8796),
        (nn.initializer.XavierUniform(1, 7), 0, 0.5),
        (nn.initializer.XavierNormal(), 0, (2 / 300) ** 0.5),
        (nn.initializer.KaimingUniform(), 0, (2 / 100) ** 0.5),
        (nn.initializer.KaimingNormal(4, 1, "leaky_relu"), 0, 0.5),
        (lambda shape, dtype: ol.randn(shape, dtype) * 3, 0, 3),
    ],
)
def test_initializer(run, initializer, mean, std):
    values = run(ol.create_parameter([100, 200], "float32", attr=initializer))
    assert_allclose([values.mean(), values.std()], [mean, std], atol=0.03 * std)


@pytest.mark.parametrize("name", ol.models.__all__)
def test_ready_network(name):
    text = name.startswith("gpt")
    shape = [None, None] if text else [None, 1 if name in ("mlp", "lenet") else 3, 28, 28]
    logits = getattr(ol.models, name)()(ol.static.data("x", shape, "int64" if text else "float32"))
    assert logits.shape == ((-1, -1, 256) if text else (-1, 10))
