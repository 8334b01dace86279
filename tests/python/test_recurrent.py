"""What the rows of tests/parity leave out: errors, dropout, precision and threads."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn

KINDS = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


@pytest.fixture(autouse=True)
def fresh_programs():
    """No guard, so that parameters have their values at once."""
    ol.seed(0)


class Tagger(nn.Layer):
    def __init__(self, kind, hidden=8):
        super().__init__()
        self.rnn = kind(3, hidden, 2, "bidirect")
        self.head = nn.Linear(2 * hidden, 2)

    def forward(self, x, lengths):
        return self.head(self.rnn(x, None, lengths)[0])


def batch_of(rng, size, steps=6):
    x = rng.normal(size=(size, steps, 3)).astype("float32")
    return [x, rng.integers(0, steps + 1, size)], (x.cumsum(1)[..., 0] > 0).astype("int64")


def trained(kind, batch, steps, hidden=8, **options):
    ol.seed(0)
    model = ol.Model(Tagger(kind, hidden))
    model.prepare(ol.optimizer.SGD(0.5), nn.CrossEntropyLoss(), **options)
    return [model.train_batch(*batch)[0] for _ in range(steps)], model


@KINDS
@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_follows_float32(kind, level, dtype, rng):
    batch = batch_of(rng, 16)
    exact, _ = trained(kind, batch, 60)
    settings = {"level": level, "dtype": dtype, "init_loss_scaling": 128.0}
    losses, model = trained(kind, batch, 60, amp_configs=settings)
    assert exact[-1] < exact[0] - 0.05
    np.testing.assert_allclose(losses, exact, atol=3e-3)
    assert not [k for k in model.train_report().kernels if k.fallback and "float" in k.value]


@KINDS
@pytest.mark.parametrize(("size", "hidden"), [(1, 300), (5, 300), (64, 40)])
def test_threads_and_neighbours_change_no_result(kind, size, hidden, rng):
    network = Tagger(kind, hidden)
    (x, lengths), _ = batch_of(rng, size)
    results = []
    for threads, order in [(1, slice(None)), (3, slice(None, None, -1))]:
        model = ol.Model(network)
        model.prepare(place=ol.CPUPlace(threads))
        results.append(model.predict_batch([x[order], lengths[order]])[0][order])
    np.testing.assert_allclose(*results, atol=1e-6)


@KINDS
def test_a_sequence_can_be_fed_in_pieces(kind, rng):
    layer = kind(3, 5, 2)
    x = rng.normal(size=(2, 7, 3))
    first, states = layer(x[:, :3])
    second, _ = layer(x[:, 3:], states)
    np.testing.assert_allclose(np.concatenate([first, second], 1), layer(x)[0], atol=1e-6)


@KINDS
def test_dropout_acts_only_between_layers(kind, rng):
    x = rng.normal(size=(2, 4, 3))
    for layers in (1, 2):
        layer = kind(3, 5, layers, dropout=0.5)
        noisy = layer(x)[0]
        layer.eval()
        assert np.all(noisy != 0)
        assert np.array_equal(noisy, layer(x)[0]) == (layers == 1)


@KINDS
@pytest.mark.parametrize("length", [-1, 7])
def test_a_bad_length_refuses_the_step(kind, length, rng):
    batch = batch_of(rng, 4)
    _, model = trained(kind, batch, 1)
    before = model.network.state_dict()
    batch[0][1][2] = length
    with pytest.raises(ol.Error, match=f"length {length}"):
        model.train_batch(*batch)
    np.testing.assert_equal(model.network.state_dict(), before)


@KINDS
def test_a_named_attr_ties_no_weights(kind):
    layer = kind(4, 4, 2, weight_ih_attr="input", bias_hh_attr=False)
    assert [layer.weight_ih_l0.name, layer.weight_ih_l1.name] == ["input", "input_l1"]
    assert len(layer.parameters()) == 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.LSTM(3, 4, direction="backward"), "direction must be"),
        (lambda x: nn.GRU(3, 0), "at least 1"),
        (lambda x: nn.GRU(3, 4, dropout=2), "dropout must be"),
        (lambda x: nn.GRU(3, 4)(x[0]), r"\[batch, length, width\]"),
        (lambda x: nn.GRU(2, 4)(x), "sizes differ"),
        (lambda x: nn.GRU(3, 4)(x, np.zeros((2, 2, 4))), r"must be \[1, batch, hidden\]"),
        (lambda x: nn.GRU(3, 4)(x, np.zeros((1, 3, 4))), "sizes of a state"),
        (lambda x: nn.LSTM(3, 4)(x, np.zeros((1, 2, 4))), "must be a pair"),
        (lambda x: nn.LSTM(3, 4)(x, None, np.ones(2)), "lengths must be integers"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ol.Error, match=message):
        call(np.zeros((2, 5, 3)))
