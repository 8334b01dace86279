"""Loop, Scan and the recurrent layers that are written out step by step, against NumPy."""

import numpy as np
import pytest
import tiny_models as tiny
from onnx_files import graph, model, node

import oarlock as ol

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (2, 4, 3)).astype("float32")
W = RNG.uniform(-1, 1, (3, 3)).astype("float32")
CELL = [node("MatMul", "h w", "m"), node("Add", "m now", "a"), node("Tanh", "a", "next")]


def states(w=W, x=X):
    """Those of a simple recurrent layer that starts at the first step, as [steps, batch, 3]."""
    found = [x[:, 0]]
    for t in range(x.shape[1]):
        found.append(np.tanh(found[-1] @ w + x[:, t]))
    return np.stack(found[1:])


def body(nodes, inputs, outputs, stored=None):
    return graph(nodes, {name: [] for name in inputs.split()}, stored, outputs)


def recurrence(loop, length=4, **stored):
    nodes = [node("Shape", "x", "s"), node("Gather", "s one", "n")]
    nodes += [node("Gather", "x zero", "first", axis=1), loop]
    stored |= {"zero": 0, "one": 1, "yes": True}
    return model(nodes, {"x": ["N", length, 3]}, stored, "y")


READ = node("Gather", "x t", "now", axis=1)
COUNTED = body([READ, *CELL], "t go h", "go next next", {"w": W})
LOOPS = {
    "a count from a shape": recurrence(node("Loop", "n _ first", "last y", body=COUNTED)),
    "a counter and a condition, as tf2onnx writes them": recurrence(
        node(
            "Loop",
            "_ yes zero first w",
            "_ _ _ y",
            body=body(
                [READ, *CELL, node("Add", "t one", "u"), node("Less", "u n", "again")],
                "step go t h w",
                "again u next w next",
            ),
        ),
        w=W,
    ),
    "a scan": recurrence(
        node(
            "Scan",
            "first x",
            "last y",
            body=body(CELL, "h now", "next next", {"w": W}),
            num_scan_inputs=1,
            scan_input_axes=[1],
        )
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_the_weight_in_a_body_trains(name):
    network = ol.onnx.load(LOOPS[name])
    np.testing.assert_allclose(network(X), states(), atol=1e-6)
    ((weight_name, weight),) = network.named_parameters()
    assert weight_name == "w"
    ol.optimizer.SGD(1.0).minimize(ol.sum(network(ol.static.data("x", [-1, 4, 3]))))
    executor = ol.static.Executor()
    executor.run(ol.static.default_startup_program())
    executor.run(feed={"x": X})
    nudges = 1e-5 * np.eye(9).reshape(9, 3, 3)
    gradient = [(states(W + nudge) - states(W - nudge)).sum() / 2e-5 for nudge in nudges]
    np.testing.assert_allclose((W - weight.numpy()).ravel(), gradient, atol=1e-5)


def test_a_free_length_is_taken_from_each_call():
    network = ol.onnx.load(recurrence(node("Loop", "n _ first", "last y", body=COUNTED), "T"))
    assert "count of steps must be a fixed number" in network.notes[0]
    for x in (X, X[:, :2]):
        np.testing.assert_allclose(network(x), states(x=x), atol=1e-6)


def test_the_command_trains_a_free_length_once_it_is_given(tmp_path):
    loop = node("Loop", "n _ first", "y", body=COUNTED)
    (tmp_path / "m.onnx").write_bytes(recurrence(loop, "T"))
    np.savez(tmp_path / "d.npz", x=X, label=[0, 2])
    cli = tiny.Command(tmp_path)
    assert "--max-length N" in cli("train m.onnx --data d.npz", status=1)
    cli("train m.onnx --data d.npz --max-length 4 --epochs 2 --out tuned.onnx")
    cli("predict tuned.onnx --data d.npz --out p.npz")
    (weight,) = ol.onnx.load(tmp_path / "tuned.onnx").state_dict().values()
    assert np.abs(weight - W).max() > 0
    np.testing.assert_allclose(np.load(tmp_path / "p.npz")["y"], states(weight)[-1], atol=1e-6)


def test_a_loop_that_ends_on_data_is_refused_with_a_cut():
    step = [node("Mul", "h h", "next"), node("ReduceMax", "next", "most", keepdims=0)]
    step.append(node("Greater", "most least", "again"))
    loop = node("Loop", "_ yes first", "y", body=body(step, "t go h", "again next"))
    source = model(
        [node("Tanh", "x", "first"), loop], {"x": ["N", 100]}, {"yes": True, "least": 0.1}
    )
    with pytest.raises(ol.Error, match=r"(?s)condition .* depends on data.*--output first,"):
        ol.onnx.load(source)


def test_a_scan_follows_its_axes_and_directions():
    step = body([node("Add", "total now", "next")], "total now", "next next")
    options = {"scan_input_axes": [-2], "scan_input_directions": [1]}
    options |= {"scan_output_axes": [-1], "scan_output_directions": [1]}
    scan = node("Scan", "first x", "last y", body=step, num_scan_inputs=1, **options)
    expected = X[:, :1] + X[:, ::-1].cumsum(1)[:, ::-1]
    np.testing.assert_allclose(ol.onnx.load(recurrence(scan))(X), expected.swapaxes(1, 2), 1e-5)


def test_bodies_may_use_the_same_names():
    def scaling(source, result, factor):
        step = body([node("Mul", "x w", "y")], "t go x", "go y", {"w": factor})
        return node("Loop", f"two _ {source}", result, body=step)

    nodes = [scaling("x", "h", 2.0), scaling("h", "g", 3.0), node("Add", "g x", "y")]
    network = ol.onnx.load(model(nodes, {"x": list(X.shape)}, {"two": 2}))
    np.testing.assert_allclose(network(X), 37 * X, rtol=1e-6)


def test_a_loop_without_end_is_refused():
    endless = node("Loop", "_ yes first", "y", body=body([], "t go h", "go h"))
    with pytest.raises(ol.Error, match="limit of 10000 steps"):
        ol.onnx.load(recurrence(endless))


def test_an_lstm_with_other_activations_a_clip_and_peepholes():
    w, r, p = (RNG.uniform(-1, 1, s).astype("float32") for s in ((1, 8, 3), (1, 8, 2), (1, 6)))
    options = {"activations": ["HardSigmoid", "LeakyRelu", "Softsign"], "clip": 0.75}
    options |= {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
    lstm = node("LSTM", "x w r _ _ _ _ p", "_ y", **options)
    network = ol.onnx.load(model([lstm], {"x": list(X.shape)}, {"w": w, "r": r, "p": p}))

    def gate(z):
        return np.clip(0.3 * z.clip(-0.75, 0.75) + 0.4, 0, 1)

    h = c = np.zeros((4, 2))
    for x in X:
        i, o, f, g = np.split(x @ w[0].T + h @ r[0].T, 4, 1)
        g = g.clip(-0.75, 0.75)
        c = gate(f + p[0, 4:] * c) * c + gate(i + p[0, :2] * c) * np.maximum(g, 0.1 * g)
        h = gate(o + p[0, 2:4] * c) * c / (1 + abs(c))
    np.testing.assert_allclose(network(X)[0], h, atol=1e-6)
