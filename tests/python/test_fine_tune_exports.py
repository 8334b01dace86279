"""A tuned model can stand in for its original, and keeps the precision of its numbers."""

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import model, node, value_info

import oarlock as ol
from oarlock.fine_tune import Tuner

pytestmark = pytest.mark.filterwarnings("ignore::oarlock.io.DataWarning")

X = np.random.default_rng(0).normal(size=(6, 4)).astype("float32")
W = tiny.draw(w=(4, 3))["w"]
START = 1.7e9 + 0.25


@pytest.fixture
def cli(tmp_path):
    return tiny.Command(tmp_path)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("flags", ["", "--classes 2", None])
def test_an_export_takes_what_the_original_took(cli, tmp_path, dtype, flags):
    inputs, stored = {"x": (["N", 4], dtype)}, {"w": W.astype(dtype)}
    tiny.write_model(tmp_path / "m.onnx", inputs, [node("MatMul", "x w", "y")], stored)
    np.savez(tmp_path / "d.npz", x=X, label=np.arange(6) % 2)
    if flags is None:
        ol.onnx.export(ol.onnx.load(tmp_path / "m.onnx"), tmp_path / "t.onnx")
    else:
        cli(f"train m.onnx --data d.npz --lr 0 {flags} --out t.onnx")
    assert value_info("x", inputs["x"]) in (tmp_path / "t.onnx").read_bytes()
    if not flags:
        assert_allclose(cli.predict("t.onnx --data d.npz")["y"], X @ stored["w"], atol=1e-6)


@pytest.fixture
def clock(tmp_path):
    """Seconds since a moment, in float64. float32 has steps of 128 there."""
    nodes = [node("Sub", "x start", "d"), node("Gemm", "d w b", "y")]
    stored = {"start": np.array([START]), "w": np.ones((1, 1)), "b": np.array([START])}
    tiny.write_model(tmp_path / "m.onnx", {"x": (["N", 1], "float64")}, nodes, stored)
    return START + np.array([[1.0], [2.5], [4.0]])


def test_float64_keeps_its_precision_on_every_path(cli, tmp_path, clock):
    np.savez(tmp_path / "d.npz", x=clock, label=clock + 1)
    (tmp_path / "d.csv").write_text("x,label\n" + "".join(f"{x},{x + 1}\n" for x in clock[:, 0]))
    assert_array_equal(ol.onnx.load(tmp_path / "m.onnx")(clock), clock, strict=True)
    for data in ["d.npz", "d.csv"]:
        cli(f"train m.onnx --data {data} --loss mse --optimizer sgd --lr 0.125 --out t.onnx")
        # Each error is -1, so the bias rises by 2 * 0.125, and the weight by that times mean(d).
        wanted = (clock - START) * 1.625 + START + 0.25
        assert_allclose(cli.predict(f"t.onnx --data {data}")["y"], wanted, rtol=0, atol=1e-6)
    assert "no effect" in cli("train m.onnx --data d.npz --loss mse --amp O2", status=1)


def test_large_ids_in_a_table_stay_exact_or_are_refused(cli, tmp_path):
    nodes = [node("Sub", "x first", "y")]
    tiny.write_model(tmp_path / "m.onnx", {"x": (["N", 1], "int64")}, nodes, {"first": [2**40 + 1]})
    (tmp_path / "d.csv").write_text(f"x\n{2**40 + 2}\n{2**40 + 3}\n")
    assert cli.predict("m.onnx --data d.csv")["y"].tolist() == [[1], [2]]
    (tmp_path / "d.csv").write_text(f"x\n{2**53 + 1}\n")
    assert "too large to be read exactly" in cli("predict m.onnx --data d.csv --out p.npz", 1)


@pytest.fixture
def labelled(tmp_path):
    """A classifier as scikit-learn's are written: first the label, from a table of classes."""
    nodes = [
        node("Tanh", "x", "features"),
        node("MatMul", "features w", "logits"),
        node("Softmax", "logits", "y"),
        node("ArgMax", "y", "best", axis=1, keepdims=0),
        node("Gather", "classes best", "label"),
    ]
    stored = {"w": W, "classes": [2, 1, 0]}
    tiny.write_model(tmp_path / "m.onnx", {"x": ["N", 4]}, nodes, stored, "label y features")
    np.savez(tmp_path / "d.npz", x=X, label=np.arange(6) % 3)
    return np.tanh(X) @ W


def test_the_first_output_of_floats_is_trained_with_the_stored_labels(cli, labelled):
    losses = cli.losses("m.onnx --data d.npz --lr 0 --out t.onnx")
    assert_allclose(losses, [tiny.cross_entropy(labelled, 2 - np.arange(6) % 3)], rtol=1e-5)
    assert_allclose(cli.json("eval t.onnx --data d.npz")["loss"], losses[0], rtol=1e-5)
    assert_array_equal(cli.predict("t.onnx --data d.npz")["label"], 2 - labelled.argmax(1))


def test_the_labels_of_other_scores_are_not_taken(cli, tmp_path, labelled):
    nodes = [node("MatMul", "x w", "y"), node("MatMul", "x v", "other")]
    nodes += [node("ArgMax", "other", "best", axis=1), node("Gather", "classes best", "label")]
    stored = {"w": W, "v": W * 2, "classes": [2, 1, 0]}
    tiny.write_model(tmp_path / "m.onnx", {"x": ["N", 4]}, nodes, stored, "y label")
    loss = cli.json("eval m.onnx --data d.npz")["loss"]
    assert_allclose(loss, tiny.cross_entropy(X @ W, np.arange(6) % 3), rtol=1e-5)


def test_a_new_head_keeps_the_outputs_that_stay_true(tmp_path, labelled):
    tuner = Tuner(tmp_path / "m.onnx", classes=2)
    assert "an export will lack the output 'label'" in tuner.notes
    tuner.export_onnx(tmp_path / "t.onnx")
    scores, features = ol.onnx.load(tmp_path / "t.onnx")(X)
    assert scores.shape == (6, 2)
    assert_allclose(features, np.tanh(X), atol=1e-6)


def test_an_output_that_cannot_be_imported_is_copied(tmp_path):
    last = node("Describe", "y", "words", domain="custom")
    nodes = [node("MatMul", "x w", "y"), last]
    tiny.write_model(tmp_path / "m.onnx", {"x": ["N", 4]}, nodes, {"w": W}, "y words")
    Tuner(tmp_path / "m.onnx").export_onnx(tmp_path / "t.onnx")
    with pytest.raises(ol.Error, match=r"custom\.Describe, in node 'words'"):
        ol.onnx.load(tmp_path / "t.onnx")
    assert_allclose(ol.onnx.load(tmp_path / "t.onnx", "y")(X), X @ W, atol=1e-6)


def test_a_node_that_holds_a_trained_weight_is_not_copied(tmp_path):
    nodes = [node("MatMul", "x w", "y"), node("Describe", "y w", "words", domain="custom")]
    tiny.write_model(tmp_path / "m.onnx", {"x": ["N", 4]}, nodes, {"w": W}, "y words")
    with pytest.raises(ol.Error, match="Describe"):
        Tuner(tmp_path / "m.onnx")
    assert Tuner(tmp_path / "m.onnx", output="y").notes == [
        "an export will lack the output 'words'"
    ]


@pytest.mark.parametrize(
    ("flags", "labels", "kept"),
    [("--classes 3", "abc", False), ("", "xyz", False), ("", "abc", True), ("", "012", True)],
)
def test_metadata_about_other_classes_is_dropped(cli, tmp_path, flags, labels, kept):
    stays, names = (
        {"license": "MIT", "model_class": "Linear", "label_smoothing": "0.1"},
        {"names": "a, b, c", "id2label": "a b c"},
    )
    source = model([node("MatMul", "x w", "y")], {"x": ["N", 4]}, {"w": W}, metadata=stays | names)
    (tmp_path / "m.onnx").write_bytes(source)
    (tmp_path / "d.csv").write_text("p,q,r,s,label\n" + "".join(f"1,2,3,4,{k}\n" for k in labels))
    cli(f"train m.onnx --data d.csv {flags} --out t.onnx")
    metadata = ol.onnx.load(tmp_path / "t.onnx").metadata
    foreign = {key: text for key, text in metadata.items() if not key.startswith("oarlock.")}
    assert foreign == (stays | names if kept else stays)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_diverged_weights_leave_the_earlier_export(tmp_path, bad):
    network = ol.onnx.load(tiny.classifier(tmp_path))
    good = (tmp_path / "model.onnx").read_bytes()
    network.set_state_dict(network.state_dict() | {"b2": np.full(3, bad, "float32")})
    with pytest.raises(ol.Error, match="'b2' is not finite"):
        ol.onnx.export(network, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_bytes() == good


def test_the_value_of_an_earlier_network_is_not_exported(tmp_path):
    def build(width):
        startup = ol.static.Program()
        with ol.static.program_guard(ol.static.Program(), startup), ol.utils.unique_name.guard():
            return ol.nn.Linear(4, width), startup

    ol.static.Executor().run(build(3)[1])
    with pytest.raises(ol.Error, match=r"float32\[.*6\], but its value is float32\[.*3\]"):
        ol.onnx.export(build(6)[0], tmp_path / "m.onnx", [ol.static.InputSpec([None, 4])])


def test_scores_that_are_nan_have_no_class(cli, tmp_path, labelled):
    x = np.where(np.arange(6)[:, None] == 4, np.nan, X)
    np.savez(tmp_path / "nan.npz", x=x)
    with pytest.raises(ol.Error, match=r"sample 4 .* so it has no 'label'"):
        Tuner(tmp_path / "m.onnx").predict(ol.io.TensorDataset([x]))
    tiny.classifier(tmp_path)
    cli("predict model.onnx --data nan.npz --out p.csv")
    cells = [line.split(",")[0].strip('"') for line in (tmp_path / "p.csv").read_text().split()[1:]]
    assert cells == ["" if i == 4 else str(k) for i, k in enumerate(tiny.logits_of(X).argmax(1))]


def test_each_input_of_one_number_takes_the_column_of_its_name(cli, tmp_path):
    nodes = [node("Concat", "age height", "x", axis=1), node("MatMul", "x w", "y")]
    inputs = {"age": ["N", 1], "height": ["N", 1]}
    tiny.write_model(tmp_path / "m.onnx", inputs, nodes, {"w": [[1.0], [10.0]]})
    (tmp_path / "d.csv").write_text("height,label,age\n1,12,2\n3,36,4\n")
    assert "--loss mse" in cli("train m.onnx --data d.csv", status=1)
    assert cli.losses("m.onnx --data d.csv --loss mse --lr 0 --out t.onnx") == [2]
    assert cli.predict("t.onnx --data d.csv")["y"].tolist() == [[12], [34]]
