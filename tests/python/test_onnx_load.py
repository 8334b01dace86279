"""Reading ONNX files: what is trained, what is refused, and how."""

import subprocess
import sys

import numpy as np
import pytest
from onnx_files import External, Reference, field, function, graph, model, node, tensor

import oarlock as ol

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 3)).astype("float32")
W = RNG.normal(size=(3, 4)).astype("float32")
B = RNG.normal(size=4).astype("float32")
ROWS = {"x": ["batch", 3]}
DENSE = [node("MatMul", "x w", "h"), node("Add", "h b", "z"), node("Tanh", "z", "y")]


def dense(w=W, **options):
    return model(DENSE, ROWS, {"w": w, "b": B}, **options)


def trained(network):
    return sorted(name for name, _ in network.named_parameters())


def refusal(source, **options):
    with pytest.raises(ol.Error) as caught:
        ol.onnx.load(source, **options)
    assert not isinstance(caught.value, ol.InternalError)
    return str(caught.value)


def test_a_file_describes_itself(tmp_path):
    (tmp_path / "m.onnx").write_bytes(dense(metadata={"classes": "é,b"}))
    network = ol.onnx.load(tmp_path / "m.onnx")
    assert network.inputs == [ol.static.InputSpec([None, 3], "float32", "x")]
    assert (network.output_names, network.metadata) == (["y"], {"classes": "é,b"})
    assert network.value_names() == ["x", "h", "z", "y"]
    assert network.source_of("z") == ("Add", ["h", "b"])
    np.testing.assert_allclose(network(x=X), np.tanh(X @ W + B), atol=1e-6)


def test_a_cut_shares_its_weights_and_two_loads_do_not():
    network, twin = ol.onnx.load(dense()), ol.onnx.load(dense())
    body = network.cut("h")
    assert trained(body) == ["w"]
    x = ol.static.data("x", [None, 3])
    loss = ol.sum(body(x)) + ol.sum(twin(x)) * 0
    ol.optimizer.SGD(0.5, parameters=body.parameters()).minimize(loss)
    ol.static.Executor().run(ol.static.default_startup_program())
    ol.static.Executor().run(feed={"x": X})
    np.testing.assert_allclose(network.state_dict()["w"], W - 0.5 * X.sum(0)[:, None], atol=1e-6)
    np.testing.assert_array_equal(twin.state_dict()["w"], W)
    with pytest.raises(ol.Error, match="no value 'nothing'"):
        network.cut("nothing")


def test_evident_constants_are_not_trained():
    nodes = [
        node("MatMul", "x w", "a"),
        node("Add", "a lone", "b"),
        node("Mul", "b scale", "c"),
        node("Mul", "c wrapped_scale", "d"),
        node("Add", "d mask", "e"),
        node("Mul", "e keep", "f"),
        node("Add", "f positions", "g"),
        node("Pow", "g powers", "y"),
    ]
    stored = {"w": W[:, :1], "lone": [0.0], "scale": 0.125, "wrapped_scale": [0.5]}
    stored |= {"mask": [0.0, -1e9], "keep": [1.0, 0.0], "positions": [0.0, 0.0]}
    source = model(nodes, ROWS, stored | {"powers": [2.0, 3.0]})
    network = ol.onnx.load(source)
    assert trained(network) == ["lone", "positions", "w"]
    assert network.constant_names() == ["keep", "mask", "powers", "scale", "wrapped_scale"]
    assert "scale" in trained(ol.onnx.load(source, trainable="scale"))
    assert "no float initializer 'other'" in refusal(source, trainable="other")


def test_tables_of_positions_are_not_trained():
    nodes = [
        node("Add", "x table", "a"),
        node("Cast", "steps", "positions", to=1),
        node("MatMul", "positions frequencies", "angles"),
        node("Cos", "angles", "waves"),
        node("Mul", "a waves", "b"),
        node("MatMul", "b w", "c"),
        node("Mul", "c thirty", "d"),
        node("Sin", "d", "y"),
    ]
    steps = np.arange(5)[:, None]
    stored = {
        "table": np.sin(steps / [1, 10, 100]),
        "steps": steps,
        "frequencies": [[1, 0.1, 0.01]],
    }
    assert trained(
        ol.onnx.load(model(nodes, {"x": [5, 3]}, stored | {"w": W, "thirty": 30.0}))
    ) == ["w"]


def test_folded_zeros_are_not_trained():
    nodes = [
        node("Less", "x lowest", "hidden"),
        node("Where", "hidden lowest blank", "mask"),
        node("Where", "hidden token x", "filled"),
        node("Sum", "filled mask zeros_like_2", "y"),
    ]
    stored = {name: np.zeros(3) for name in ("blank", "token", "zeros_like_2")}
    assert trained(ol.onnx.load(model(nodes, ROWS, stored | {"lowest": -1e9}))) == ["token"]


def norms(first, second, name=""):
    nodes = [node("LayerNormalization", f"x {first}", "h", name)]
    return [*nodes, node("LayerNormalization", f"h {second}", "y", name)]


@pytest.mark.parametrize(
    ("nodes", "scale", "expected"),
    [
        ([node("Identity", "s", "t"), *norms("s", "t")], np.ones(3), ["s", "t"]),
        (norms("s", "s"), np.ones(3), ["s"]),
        (norms("s", "s", "node_layer_norm"), np.ones(3), ["s", "s#1"]),
        (norms("s", "s", "node_layer_norm"), np.arange(3.0), ["s"]),
    ],
)
def test_equal_initial_values_are_separate_and_tied_weights_stay_tied(nodes, scale, expected):
    network = ol.onnx.load(model(nodes, ROWS, {"s": scale}))
    assert trained(network) == expected
    network.parameters()[0].set_value(np.full(3, 9, "float32"))
    for other in network.parameters()[1:]:
        np.testing.assert_array_equal(other.numpy(), scale)


def test_weights_in_constant_nodes_are_trained():
    nodes = [node("Constant", "", "w", value=W), node("Constant", "", "b", value=B), *DENSE]
    assert trained(ol.onnx.load(model(nodes, ROWS))) == ["b", "w"]


@pytest.mark.parametrize("update", [False, True])
def test_batch_norm_keeps_its_statistics_unless_asked(update, run):
    nodes = [node("BatchNormalization", "x one zero zero one", "y", momentum=0.75)]
    source = model(nodes, ROWS, {"one": np.ones(3), "zero": np.zeros(3)})
    network = ol.onnx.load(source, update_statistics=update)
    assert trained(network) == ["one", "zero"]
    y = run(network(ol.static.data("x", [None, 3])), x=X)
    np.testing.assert_allclose(y, (X - X.mean(0)) / X.std(0) if update else X, atol=1e-3)
    mean = network.buffers()[0].numpy()
    np.testing.assert_allclose(mean, X.mean(0) * 0.25 if update else 0, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_trained_in_float32(dtype):
    exact = np.round(W * 16) / 16
    halves = (exact.view("uint32") >> 16).astype("uint16").tobytes()
    stored = field(1, W.shape) + field(2, 16) + field(9, halves)
    network = ol.onnx.load(dense(stored if dtype == "bfloat16" else exact.astype(dtype)))
    np.testing.assert_array_equal(network.state_dict()["w"], exact, strict=True)


def test_local_functions_are_inlined():
    leak = function("Leak", "a", "b", [node("LeakyRelu", "a", "b", alpha=Reference("k"))], k=0.5)
    calls = [
        node("Leak", "a", "t", domain="local"),
        node("Leak", "t", "b", domain="local", k=Reference("n")),
    ]
    nodes = [
        node("Twice", "x", "t", domain="local", n=0.25),
        node("Twice", "t", "y", domain="local"),
    ]
    network = ol.onnx.load(model(nodes, ROWS, functions=[leak, function("Twice", "a", "b", calls)]))
    np.testing.assert_allclose(network(X), np.where(X > 0, X, X / 32))


def test_nodes_may_come_in_any_order():
    network = ol.onnx.load(model(DENSE[::-1], ROWS, {"w": W, "b": B}))
    np.testing.assert_allclose(network(X), np.tanh(X @ W + B), atol=1e-6)


def test_one_error_lists_all_that_is_unsupported():
    nodes = [
        node("Relu", "x", "h", novel=1),
        node("NonZero", "h", "a", "first"),
        node("NonZero", "a", "b", "second"),
        node("Fused", "b q", "y", "third", "vendor"),
    ]
    source = model(nodes, ROWS, {"q": np.zeros(2, "int8")})
    message = refusal(source)
    assert "the op NonZero, in node 'first' (NonZero) and 1 more" in message
    assert "the op vendor.Fused, in node 'third'" in message
    assert "the attribute 'novel' of Relu" in message
    assert "int8, in 'q'" in message
    np.testing.assert_array_equal(ol.onnx.load(source, "x")(X), X)


SELF = function("Self", "a", "b", [node("Self", "a", "b", domain="local")])
VOLUME = {"x": [1, 1, 2, 2, 2]}
BAD = {
    "it is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "zip archive": b"PK\x03\x04....",
    "not an ONNX model": b"<!DOCTYPE html>",
    "cut short": dense()[:-60],
    "needs 48 bytes, but it has 4": dense(field(1, [3, 4]) + field(2, 1) + field(9, bytes(4))),
    "needs 1099511627776 values": dense(field(1, [2**40]) + field(2, 1)),
    "the tensor 'w'": dense(field(1, [2**40, 2**40]) + field(2, 1)),
    "string, in 'w'": dense(field(1, [1]) + field(2, 8)),
    "loaded by its path": dense(External((3, 4), {"location": "w.bin"})),
    "its own result": model([node("Relu", "y", "h"), node("Relu", "h", "y")], ROWS),
    "two nodes compute": model([node("Relu", "x", "y"), node("Tanh", "x", "y")], ROWS),
    "nothing computes the value 'h'": model([node("Relu", "h", "y")], ROWS),
    "calls itself": model([node("Self", "x", "y", domain="local")], ROWS, functions=[SELF]),
    "node 'h' (MatMul): matmul(": dense(W.T),
    "lacks its input 2": model([node("Add", "x", "y")], ROWS),
    "has the wrong type": model([node("Softmax", "x", "y", axis=1.0)], ROWS),
    "convolution over 4 axes": model([node("Conv", "x x", "y")], {"x": [1] * 6}),
    "output 2 of node": model([node("MaxPool", "x", "h y", kernel_shape=[1, 1, 1])], VOLUME),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_refused_with_the_cause(message):
    assert message in refusal(BAD[message])


def test_a_damaged_file_loads_or_is_refused():
    whole = dense()
    for position in range(len(whole)):
        for damaged in (whole[:position], whole[:position] + b"\x7f" + whole[position + 1 :]):
            try:
                ol.onnx.load(damaged)
            except ol.Error as error:
                assert not isinstance(error, ol.InternalError)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    for place in (tmp_path, tmp_path / "model"):
        (place / "w.bin").write_bytes(bytes(8) + W.tobytes())
    return tmp_path / "model"


def with_external(path, **entries):
    path.write_bytes(dense(External((3, 4), {"offset": 8} | entries)))
    return path


def test_external_data_is_read(folder):
    network = ol.onnx.load(with_external(folder / "m.onnx", location="./w.bin", length=48))
    np.testing.assert_array_equal(network.state_dict()["w"], W)


def test_external_data_stays_in_the_folder(folder):
    (folder / "link.bin").symlink_to(folder.parent / "w.bin")
    (folder / "up").symlink_to(folder.parent)
    for location in ("../w.bin", "a/../../w.bin", folder.parent / "w.bin", "link.bin", "up/w.bin"):
        assert "outside the model's folder" in refusal(
            with_external(folder / "m.onnx", location=location)
        )


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "gone.bin': No such file"),
        ({"offset": 12}, "cut short"),
        ({"offset": 2**64 - 1}, "cut short"),
        ({"offset": -1}, "offset is '-1'"),
        ({"length": 44}, "needs 48 bytes"),
    ],
)
def test_wrong_external_data_is_refused(folder, entries, message):
    assert message in refusal(with_external(folder / "m.onnx", **{"location": "w.bin"} | entries))


def test_a_cache_of_links_works(folder):
    snapshot = folder.parent / "snapshot"
    snapshot.mkdir()
    (snapshot / "m.onnx").symlink_to(with_external(folder / "0a1b", location="m.onnx_data"))
    (snapshot / "m.onnx_data").symlink_to(folder / "w.bin")
    np.testing.assert_array_equal(ol.onnx.load(snapshot / "m.onnx").state_dict()["w"], W)


def test_an_input_that_holds_a_shape():
    source = model([node("Reshape", "x to", "y")], ROWS | {"to": ([2], "int64")})
    network = ol.onnx.load(source)
    assert network(X, np.array([3, -1])).shape == (3, 5)
    with pytest.raises(ol.Error, match=r"input 'to' decide a shape.*fixed_inputs"):
        network(ol.static.data("x", [None, 3]), ol.static.data("to", [2], "int64"))
    assert ol.onnx.load(source, fixed_inputs={"to": [-1, 1]})(X).shape == (15, 1)


def test_if_follows_the_shapes():
    branches = {
        "then_branch": graph([node("Neg", "x", "a")], outputs="a"),
        "else_branch": graph([node("Abs", "x", "b")], outputs="b"),
    }
    nodes = [
        node("Size", "x", "n"),
        node("Greater", "n six", "c"),
        node("If", "c", "y", **branches),
    ]
    network = ol.onnx.load(model(nodes, ROWS, {"six": 6}))
    assert "must be a fixed number" in network.notes[0]
    np.testing.assert_array_equal(network(X), -X)
    np.testing.assert_array_equal(network(X[:2]), abs(X[:2]))


def test_a_size_that_does_not_fit_names_its_node(run):
    source = model([node("Reshape", "x to", "y", "pairs")], ROWS, {"to": [-1, 2]})
    with pytest.raises(ol.Error, match=r"at node 'pairs' \(Reshape\)"):
        run(ol.onnx.load(source)(ol.static.data("x", [None, 3])), x=X)


def test_the_conformance_runner_tells_right_from_wrong(tmp_path, request):
    for name, op, expected in [("good", "Neg", -X), ("bad", "Neg", X), ("other", "Det", X)]:
        data = tmp_path / name / "test_data_set_0"
        data.mkdir(parents=True)
        (data.parent / "model.onnx").write_bytes(model([node(op, "x", "y")], ROWS))
        (data / "input_0.pb").write_bytes(tensor(X))
        (data / "output_0.pb").write_bytes(tensor(expected))
    root = request.path.parents[2]
    command = [sys.executable, root / "tools/onnx_conformance.py"]
    options = {"cwd": root, "env": {"PYTHONPATH": ol.__path__[0] + "/.."}, "text": True}
    done = subprocess.run([*command, tmp_path], capture_output=True, check=False, **options)
    assert done.returncode == 1
    assert "all tests: 3: 1 passed, 1 refused, 1 wrong, 0 crashed" in done.stdout
    table = subprocess.check_output([*command, "--table"], **options)
    assert table in (root / "docs/onnx.md").read_text()
