"""Loading and resuming never part a tuned model's weights from how its data was read."""

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose
from onnx_files import node
from wordpiece import tokenizer_json

import oarlock as ol
from oarlock.fine_tune import Tuner

pytestmark = pytest.mark.filterwarnings("ignore::oarlock.io.DataWarning")

ROWS = np.random.default_rng(0).normal(50, 10, (12, 4)).round(2)
CLASSES = np.arange(12) % 3


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.classifier(tmp_path)
    write_table("t.csv")


@pytest.fixture
def cli(tmp_path):
    return tiny.Command(tmp_path)


def write_table(path, rows=ROWS, columns="p,q,r,s", names="abc"):
    cells = np.c_[rows, [names[k] for k in CLASSES]]
    np.savetxt(path, cells, "%s", ",", header=f"{columns},label", comments="")


def save(model="model.onnx", data="t.csv", **reading):
    tuner = Tuner(model)
    tuner.open_data(data, **reading)
    tuner.model().save("saved")
    return tuner


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("model.onnx --standardize", "model.onnx", "scaling"),
        ("model.onnx", "model.onnx --columns s,r,q,p", "columns"),
        ("mlp", "mlp --mean 3", "scaling"),
        ("mlp", "mlp --columns s,r,q,p", "columns"),
    ],
)
def test_a_resumed_run_must_read_its_data_as_before(cli, tmp_path, first, second, cause):
    cli(f"train {first} --data t.csv --checkpoint-dir run")
    before = (tmp_path / "run/last.safetensors").read_bytes()
    line = f"train {second} --data t.csv --checkpoint-dir run --resume --epochs 2"
    assert f"differ in their {cause}" in cli(line, status=1)
    assert (tmp_path / "run/last.safetensors").read_bytes() == before


@pytest.mark.parametrize("model", ["mlp", "model.onnx --standardize"])
def test_a_changed_table_resumes_with_the_checkpoints_schema(cli, model):
    line = f"train {model} --data t.csv --checkpoint-dir run --resume"
    cli(line)
    schema = ol.read_checkpoint("run/last.safetensors")[1]["schema"]
    write_table("t.csv", names="bcd")
    assert "differ in their classes" in cli(f"{line} --epochs 2", status=1)
    write_table("t.csv", ROWS + 1)
    assert "--weights" in cli(f"{line} --epochs 2", status=1)
    cli(f"{line} --epochs 2 --weights run/last.safetensors --allow-new-data")
    tensors, metadata = ol.read_checkpoint("run/last.safetensors")
    assert (tensors["@run.epoch"], metadata["schema"]) == (2, schema)


@pytest.mark.parametrize(
    ("trained", "loading", "words"),
    [
        ({"classes": 3, "loss": "mse"}, {"classes": 3}, "loss 'mse', and not 'cross_entropy'"),
        ({"classes": 3, "output": "sums"}, {"classes": 3}, "output 'sums', and not ''"),
    ],
)
def test_a_checkpoint_of_another_ending_is_refused(trained, loading, words):
    Tuner("model.onnx", **trained).model().save("saved")
    with pytest.raises(ol.Error, match=words):
        Tuner("model.onnx", **loading).model().load("saved")


def test_the_same_ending_in_other_words_loads():
    trained = Tuner("model.onnx", output="sums", classes=3)
    data = trained.open_data("t.csv", standardize=True)
    trained.export_onnx("tuned.onnx")
    trained.model(ol.optimizer.SGD(0.5)).fit(data, batch_size=12, verbose=0, save_dir=".")
    exported = Tuner("tuned.onnx")
    exported.model().load("final")
    assert_allclose(exported.predict(data)["y"], trained.predict(data)["y"], atol=1e-6)

    save(standardize=True)
    named = Tuner("model.onnx", output="y")
    named.model().load("saved")
    assert_allclose(named.describe()["schema"]["mean"], ROWS.mean(0))


@pytest.mark.parametrize("first", ["", "--max-length 6"])
def test_a_resumed_run_must_cut_its_texts_as_before(cli, tmp_path, first):
    (tmp_path / "tokenizer.json").write_text(tokenizer_json())
    (tmp_path / "t.csv").write_text("text,label\ngood boat,yes\nbad,no\n")
    tiny.encoder(tmp_path)
    line = "train encoder.onnx --data t.csv --tokenizer . --pool mean --classes 2 --resume"
    line += " --checkpoint-dir run"
    cli(f"{line} {first}")
    assert "greatest length" in cli(f"{line} --epochs 2 --max-length 3", status=1)
    cli(f"{line} --epochs 2 {first}")


def test_pooling_and_its_tokenizer_must_be_the_checkpoints(tmp_path):
    (tmp_path / "tokenizer.json").write_text(tokenizer_json())
    nodes = [node("Gather", "words input_ids", "e"), node("Tanh", "e", "y")]
    inputs = {"input_ids": (["N", "T"], "int64")}
    tiny.write_model(tmp_path / "ids.onnx", inputs, nodes, tiny.draw(words=(40, 6)))
    options = {"pool": "mean", "classes": 2, "tokenizer": "tokenizer.json"}
    trained = Tuner("ids.onnx", **options)
    trained.model().save("saved")
    for change, words in [({"pool": "first"}, "pool 'mean'"), ({"tokenizer": None}, "padding")]:
        with pytest.raises(ol.Error, match=words):
            Tuner("ids.onnx", **options | change).model().load("saved")
    loaded = Tuner("ids.onnx", **options)
    loaded.model().load("saved")
    texts = trained.texts(["good", "the boat row the boat"])
    assert_allclose(loaded.predict(texts)["y"], trained.predict(texts)["y"])


@pytest.mark.parametrize(
    ("path", "reading", "cause"),
    [("t.csv", {"mean": 5}, None), ("t.csv", {}, "scaling"), ("u.csv", {"mean": 5}, "columns")],
)
def test_open_data_without_labels_must_agree_too(path, reading, cause):
    save(mean=5)
    write_table("u.csv", ROWS[:, ::-1], "s,r,q,p")
    tuner = Tuner("model.onnx")
    data = tuner.open_data(path, labels="none", **reading)
    if cause:
        with pytest.raises(ol.Error, match=f"differ in their {cause}"):
            tuner.model().load("saved")
    else:
        tuner.model().load("saved")
        wanted = np.exp(tiny.log_softmax(tiny.logits_of(ROWS - 5)))
        assert_allclose(tuner.predict(data)["y"], wanted, atol=1e-5)


def test_open_rows_are_not_the_pixels_of_a_checkpoint():
    pixels = ROWS.astype("uint8")
    np.savez("images.npz", x=pixels.reshape(12, 2, 2), label=CLASSES)
    np.savez("rows.npz", x=pixels, label=CLASSES)
    save(data="images.npz", mean=0, std=1)
    tuner = Tuner("model.onnx")
    tuner.open_data("rows.npz")
    with pytest.raises(ol.Error, match="differ in their image shape"):
        tuner.model().load("saved")


def test_an_export_of_the_network_alone_keeps_the_schema(cli):
    ol.onnx.export(save(standardize=True).network, "logits.onnx", output_names="z")
    wanted = tiny.logits_of((ROWS - ROWS.mean(0)) / ROWS.std(0))
    assert_allclose(cli.predict("logits.onnx --data t.csv")["z"], wanted, atol=1e-5)
