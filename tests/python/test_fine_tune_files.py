"""A tuned model reads its data the same way, whichever files carry the two."""

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose
from onnx_files import node
from PIL import Image
from tiny_models import cross_entropy, log_softmax, logits_of

import oarlock as ol
from oarlock.fine_tune import Tuner

pytestmark = pytest.mark.filterwarnings("ignore::oarlock.io.DataWarning")

FLAT = tiny.draw(w=(36, 3))
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 6, 6), "uint8")
CLASSES = np.arange(12) % 3


@pytest.fixture
def cli(tmp_path):
    return tiny.Command(tmp_path)


@pytest.fixture
def table(tmp_path, rng):
    """Rows that are far from standard, as the model sees them, and their classes."""
    x = rng.normal(50, 10, (12, 4)).round(2)
    lines = [",".join([*map(str, row), "abc"[k]]) for row, k in zip(x, CLASSES, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(["p,q,r,s,label", *lines]))
    tiny.classifier(tmp_path)
    return (x - x.mean(0)) / x.std(0)


def fitted(folder, **options):
    tuner = Tuner(folder / "model.onnx", threads=1, **options)
    data = tuner.open_data(folder / "t.csv", standardize=True)
    model = tuner.model(ol.optimizer.SGD(0.0))
    model.fit(data, batch_size=12, verbose=0, save_dir=folder)
    return model, data


@pytest.mark.parametrize("file", ["last", "final", "0"])
def test_each_checkpoint_of_a_model_carries_the_scaling(cli, tmp_path, table, file):
    fitted(tmp_path)
    loss = cli.json(f"eval model.onnx --data t.csv --weights {file}.safetensors")["loss"]
    assert_allclose(loss, cross_entropy(logits_of(table), CLASSES), rtol=1e-5)


def test_a_checkpoint_of_a_model_carries_its_head(cli, tmp_path, table):
    model, data = fitted(tmp_path, classes=5)
    loss = cli.json("eval model.onnx --data t.csv --weights final.safetensors")["loss"]
    assert_allclose(loss, model.evaluate(data, batch_size=12, verbose=0)["loss"], rtol=1e-5)


def test_a_model_exports_as_its_tuner_does(cli, tmp_path, table):
    model, _ = fitted(tmp_path)
    model.save(tmp_path / "tuned", training=False)
    found = cli.predict("tuned.onnx --data t.csv")["y"]
    assert_allclose(found, np.exp(log_softmax(logits_of(table))), atol=1e-5)


def test_loading_a_checkpoint_settles_how_data_is_read(tmp_path, table):
    fitted(tmp_path)
    tuner = Tuner(tmp_path / "model.onnx")
    model = tuner.model()
    model.load(tmp_path / "final")
    loss = model.evaluate(tuner.open_data(tmp_path / "t.csv"), batch_size=12, verbose=0)["loss"]
    assert_allclose(loss, cross_entropy(logits_of(table), CLASSES), rtol=1e-5)
    model.load(tmp_path / "last")

    late = Tuner(tmp_path / "model.onnx")
    late.open_data(tmp_path / "t.csv")
    with pytest.raises(ol.Error, match=r"differ in their scaling, .* load the checkpoint first"):
        late.model().load(tmp_path / "final")


@pytest.fixture
def flat(cli, tmp_path):
    """A model with a flat input, and IDX files for it."""
    tiny.write_model(tmp_path / "flat.onnx", {"x": ["N", 36]}, [node("MatMul", "x w", "y")], FLAT)
    (tmp_path / "idx").mkdir()
    (tmp_path / "idx/train-images-idx3-ubyte").write_bytes(tiny.idx(PIXELS))
    (tmp_path / "idx/train-labels-idx1-ubyte").write_bytes(tiny.idx(CLASSES.astype("uint8")))
    cli("train flat.onnx --data idx --mean 0.5 --std 0.25 --lr 0 --out tuned.onnx")
    return (PIXELS.reshape(12, 36) / 255 - 0.5) / 0.25 @ FLAT["w"]


@pytest.mark.parametrize("shape", [(36,), (6, 6), (1, 6, 6), (6, 6, 1)])
def test_arrays_of_pixels_are_scaled_as_the_training_images_were(cli, tmp_path, flat, shape):
    np.savez(tmp_path / "u.npz", x=PIXELS.reshape(12, *shape), label=CLASSES)
    assert_allclose(cli.predict("tuned.onnx --data u.npz")["y"], flat, atol=1e-4)
    cli("train mlp --data idx --mean 0.5 --std 0.25 --out mlp.safetensors")
    both = [cli.predict(f"mlp --weights mlp.safetensors --data {d}") for d in ("idx", "u.npz")]
    assert_allclose(both[0]["output"], both[1]["output"], atol=1e-5)


def test_images_for_a_flat_input_are_divided_by_255(cli, tmp_path, flat):
    np.savez(tmp_path / "u.npz", x=PIXELS[:, None], label=CLASSES)
    plain = PIXELS.reshape(12, 36) / 255 @ FLAT["w"]
    assert_allclose(cli.predict("flat.onnx --data u.npz --mean 0 --std 1")["y"], plain, atol=1e-4)
    np.savez(tmp_path / "u.npz", x=PIXELS, label=CLASSES)
    scaled = cli.predict("flat.onnx --data u.npz --mean 0.5 --std 0.25")["y"]
    assert_allclose(scaled, flat, atol=1e-4)


def test_a_table_of_bytes_for_a_model_of_images_is_refused(tmp_path, flat):
    np.savetxt(tmp_path / "t.csv", np.c_[PIXELS.reshape(12, 36), CLASSES], "%d", ",")
    with pytest.raises(ol.Error, match="divide them by 255"):
        Tuner(tmp_path / "tuned.onnx").open_data(tmp_path / "t.csv")


def test_pixels_of_a_wider_integer_are_refused(tmp_path, flat):
    np.savez(tmp_path / "u.npz", x=PIXELS.astype("int64"), label=CLASSES)
    with pytest.raises(ol.Error, match="save them as an array of uint8"):
        Tuner(tmp_path / "tuned.onnx").open_data(tmp_path / "u.npz")


@pytest.mark.parametrize("takes", ["flat", "nhwc"])
@pytest.mark.parametrize("stored", ["last", "first"])
def test_colour_keeps_the_order_of_the_training_arrays(cli, tmp_path, rng, takes, stored):
    weights = tiny.draw(w=(90, 3))
    nodes = [node("Flatten", "x", "f"), node("MatMul", "f w", "y")]
    shape = ["N", 90] if takes == "flat" else ["N", 6, 5, 3]
    tiny.write_model(tmp_path / "m.onnx", {"x": shape}, nodes, weights)
    pixels = rng.integers(0, 256, (12, 6, 5, 3), "uint8")
    axes = (0, 1, 2, 3) if stored == "last" or takes == "nhwc" else (0, 3, 1, 2)
    arrays = {"last": pixels, "first": pixels.transpose(0, 3, 1, 2)}
    arrays["rows"] = arrays[stored].reshape(12, 90)
    for name, x in arrays.items():
        np.savez(tmp_path / f"{name}.npz", x=x, label=CLASSES)

    cli(f"train m.onnx --data {stored}.npz --mean 0.1,0.5,0.9 --lr 0 --out t.onnx")
    scaled = (pixels / 255 - [0.1, 0.5, 0.9]).transpose(axes).reshape(12, 90)
    for name in arrays:
        found = cli.predict(f"t.onnx --data {name}.npz")["y"]
        assert_allclose(found, scaled @ weights["w"], atol=1e-4, err_msg=name)

    cli("train t.onnx --data rows.npz --output y --classes 3 --lr 0 --out h.onnx")
    head = ol.onnx.load(tmp_path / "h.onnx").state_dict()
    wanted = scaled @ weights["w"] @ head["head.weight"] + head["head.bias"]
    for name in arrays:
        assert_allclose(cli.predict(f"h.onnx --data {name}.npz")["y"], wanted, atol=1e-3)


def test_labels_that_are_class_names_mean_the_same_in_every_format(cli, tmp_path, flat):
    write_folders(tmp_path / "named", CLASSES + 1)
    np.savez(tmp_path / "named.npz", x=PIXELS, label=CLASSES + 1)
    (tmp_path / "idx/train-labels-idx1-ubyte").write_bytes(tiny.idx((CLASSES + 1).astype("uint8")))
    cli("train flat.onnx --data named --mean 0.5 --std 0.25 --lr 0 --out t.onnx")
    for data in ("named", "named.npz", "idx"):
        loss = cli.json(f"eval t.onnx --data {data}")["loss"]
        assert_allclose(loss, cross_entropy(flat, CLASSES), rtol=1e-4)
    np.savez(tmp_path / "positions.npz", x=PIXELS, label=CLASSES)
    assert "label 0 is none of the classes" in cli("eval t.onnx --data positions.npz", status=1)
    (tmp_path / "idx/train-labels-idx1-ubyte").write_bytes(tiny.idx(CLASSES[::-1].astype("uint8")))
    with pytest.raises(ol.Error, match="label 0 is none of the classes"):
        Tuner(tmp_path / "t.onnx").open_data(tmp_path / "idx")


def write_folders(root, labels):
    """Without the class 0."""
    for i in np.flatnonzero(labels):
        (root / str(labels[i])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[i]).save(root / f"{labels[i]}/{i}.png")


def test_numbered_folders_keep_their_numbers(cli, tmp_path, flat):
    kept = CLASSES > 0
    write_folders(tmp_path / "part", CLASSES)
    for model in ("tuned.onnx", "flat.onnx --mean 0.5 --std 0.25"):
        loss = cli.json(f"eval {model} --data part")["loss"]
        assert_allclose(loss, cross_entropy(flat[kept], CLASSES[kept]), rtol=1e-4)
    (tmp_path / "part/2").rename(tmp_path / "part/cats")
    assert "'cats', but the model's classes have numbers" in cli(
        "eval tuned.onnx --data part", status=1
    )


@pytest.mark.parametrize("model", ["mlp", "model.onnx"])
def test_the_array_of_labels_is_remembered(cli, tmp_path, table, model):
    np.savez(tmp_path / "d.npz", x=table, y=CLASSES, weights=np.ones(12))
    cli(f"train {model} --data d.npz --columns x --label y --lr 0 --out w.safetensors")
    line = f"eval {model} --weights w.safetensors --data"
    loss = cli.json(f"{line} d.npz --columns x --label y")["loss"]
    assert cli.json(f"{line} d.npz --columns x")["loss"] == loss
    if model == "mlp":
        assert "takes one input" in cli(f"{line} d.npz", status=1)
    for label in ("label", "y"):
        cells, header = np.c_[CLASSES, table], f"{label},p,q,r,s"
        np.savetxt(tmp_path / "u.csv", cells, "%.9g", ",", header=header, comments="")
        assert_allclose(cli.json(f"{line} u.csv")["loss"], loss, 1e-5)

    other = (CLASSES + 1) % 3
    np.savez(tmp_path / "e.npz", x=table, y=CLASSES, z=other)
    in_place = "--weights w.safetensors --out w.safetensors"
    cli(f"train {model} {in_place} --data e.npz --columns x --label z")
    assert cli.json(f"{line} e.npz --columns x") == cli.json(f"{line} e.npz --columns x --label z")


def test_the_arrays_of_several_inputs_are_remembered(cli, tmp_path, rng):
    inputs = {"a": ["N", 3], "b": ["N", 3]}
    nodes = [node("Sub", "a b", "d"), node("Mul", "d w", "y")]
    tiny.write_model(tmp_path / "pair.onnx", inputs, nodes, tiny.draw(w=(3,)))
    a, b = rng.normal(size=(2, 12, 3))
    np.savez(tmp_path / "d.npz", a=a, b=b, label=CLASSES)
    cli("train pair.onnx --data d.npz --columns b,a --lr 0 --out tuned.onnx")
    found = cli.predict("tuned.onnx --data d.npz")["y"]
    assert_allclose(found, (b - a) * tiny.draw(w=(3,))["w"], atol=1e-5)

    for name, flags in [("plain", ""), ("named", "--columns b,a")]:
        cli(f"train tuned.onnx --data d.npz --classes 3 {flags} --out {name}.onnx")
    assert (tmp_path / "plain.onnx").read_bytes() == (tmp_path / "named.onnx").read_bytes()

    cli("train tuned.onnx --data d.npz --columns a,b --lr 0 --out again.onnx")
    assert_allclose(cli.predict("again.onnx --data d.npz")["y"], -found, atol=1e-5)


@pytest.mark.parametrize("model", ["mlp", "model.onnx"])
@pytest.mark.parametrize(
    ("loss", "last", "words"),
    [
        ("bce", [0, 2, 0], "the label 2 is no probability"),
        ("cross_entropy", [2, -1, 0], "the label 2 is no probability"),
        ("cross_entropy", [0.2, 0.7, 0.6], "do not sum to 1"),
    ],
)
def test_every_label_is_checked(cli, tmp_path, model, loss, last, words):
    tiny.classifier(tmp_path, "Identity")
    label = np.eye(3)[np.arange(100) % 3]
    label[-1] = last
    np.savez(tmp_path / "d.npz", x=np.ones((100, 4)), label=label)
    assert words in cli(f"train {model} --data d.npz --loss {loss}", status=1)


def test_many_classes_are_no_labels_for_bce(cli, flat):
    assert "3 classes, but bce needs" in cli("train mlp --data idx --loss bce", status=1)


@pytest.mark.parametrize(
    "line",
    [
        "predict model.onnx --data t.csv --out ./t.csv",
        "train model.onnx --data t.csv --log t.csv",
        "train model.onnx --data t.csv --report link",
        "train model.onnx --data t.csv --log model.onnx",
        "train model.onnx --data t.csv --log new.onnx --out new.onnx",
        "train model.onnx --data t.csv --checkpoint-dir . --out last.safetensors",
        "train model.onnx --data t.csv --tokenizer . --log tokenizer.json",
        "inspect model.onnx --dot model.onnx",
        "bench model.onnx --trace model.onnx",
    ],
)
def test_an_output_does_not_replace_an_input(cli, tmp_path, table, line):
    (tmp_path / "link").symlink_to("t.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "would replace" in cli(line, status=2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_model_is_tuned_in_place_and_a_report_keeps_its_mode(cli, tmp_path, table):
    (tmp_path / "r.html").touch(0o600)
    cli("train model.onnx --data t.csv --out model.onnx --report r.html")
    assert "oarlock.schema" in ol.onnx.load(tmp_path / "model.onnx").metadata
    assert (tmp_path / "r.html").stat().st_mode & 0o777 == 0o600
