"""What `train` does without --epochs."""

import json
import subprocess

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import model as onnx_model
from onnx_files import node
from tiny_runs import AfterAnEpoch

import oarlock as ol

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 4)).astype("float32")
# No line separates these classes.
Y = (X[:, 0] * X[:, 1] > 0).astype(int)


def write_table(path, x, labels):
    rows = [",".join(map(str, [*row, label])) for row, label in zip(x, labels, strict=True)]
    path.write_text("\n".join(["a,b,c,d,label", *rows]))


def train(model, data, **options):
    notes = []
    result = ol.job.train(
        model, data, place=ol.CPUPlace(1), verbose=0, on_note=notes.append, **options
    )
    return result, "\n".join(notes)


def events(path, kind):
    return [e for e in map(json.loads, path.read_text().splitlines()) if e["event"] == kind]


def assert_same_weights(first, second):
    first, second = ol.load(first), ol.load(second)
    assert first.keys() == second.keys()
    for name, value in first.items():
        assert_array_equal(value, second[name], name)


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "t.csv", X, Y)
    np.savez("d.npz", x=X, label=tiny.hidden_of(X)[:, :2].argmax(1))
    tiny.classifier(tmp_path)
    return tiny.Command(tmp_path, recipe=True)


def test_a_table_needs_no_flag(cli, tmp_path):
    cli("train mlp --data t.csv --out w.safetensors")
    new = RNG.normal(size=(300, 4))
    write_table(tmp_path / "new.csv", new, (new[:, 0] * new[:, 1] > 0).astype(int))
    assert cli.json("eval mlp --weights w.safetensors --data new.csv")["accuracy"] > 0.85


@pytest.mark.parametrize("line", ["mlp --data t.csv", "model.onnx --classes 2 --data d.npz"])
def test_the_printed_flags_repeat_the_run(cli, line):
    words = [tiny.BUILD / "oarlock", "train", *line.split(), "--out", "a.safetensors"]
    told = subprocess.run([*words, "--threads", "1"], capture_output=True, text=True, check=True)
    (flags,) = [note[8:] for note in told.stderr.splitlines() if note.startswith("recipe: ")]
    if line.startswith("mlp"):
        line = line.removeprefix("mlp")
    cli(f"train {flags} {line} --out b.safetensors")
    assert_same_weights("a.safetensors", "b.safetensors")


def test_a_flag_overrides_its_part_only():
    result, _ = train("mlp", "t.csv", learning_rate=0.02, keep_best=False, patience=1)
    assert "--lr 0.02 " in result.recipe
    assert "--schedule cosine" in result.recipe
    assert "--keep-best" not in result.recipe
    assert result.best_epoch is None


def test_with_epochs_nothing_is_chosen(tmp_path):
    result, notes = train("mlp", "t.csv", epochs=2, log="log")
    assert (result.recipe, result.updates) == ("", 8)
    assert "200 samples to train on, 0 to evaluate on" in notes
    assert {event["lr"] for event in events(tmp_path / "log", "step")} == {0.001}


def test_it_stops_when_it_no_longer_gains_and_keeps_the_best(cli, tmp_path):
    write_table(tmp_path / "few.csv", X[:60], Y[:60])
    write_table(tmp_path / "held.csv", X[60:], Y[60:])
    result, _ = train("mlp", "few.csv", eval_data="held.csv", patience=5, log="log", out="m.onnx")
    losses = [event["loss"] for event in events(tmp_path / "log", "eval")]
    assert len(losses) == result.best_epoch + 5
    assert result.best_epoch == np.argmin(losses) + 1
    assert_allclose(cli.json("eval m.onnx --data held.csv")["loss"], min(losses), 1e-5)


def test_it_never_ships_a_worse_model_than_it_began_with(cli):
    np.savez("known.npz", x=X, label=tiny.logits_of(X).argmax(1))
    np.savez("wrong.npz", x=X, label=tiny.logits_of(X).argmin(1))
    result, notes = train("model.onnx", "wrong.npz", eval_data="known.npz", out="m.onnx")
    assert result.best_epoch == 0
    assert "no epoch did better" in notes
    assert_array_equal(*(cli.predict(f"{m} --data d.npz")["y"] for m in ("m.onnx", "model.onnx")))


@pytest.mark.parametrize("seed", range(3))
def test_the_split_keeps_the_share_of_each_class(tmp_path, seed):
    # Without training, the accuracy is the share of class 0, which wins each tie.
    write_table(tmp_path / "t.csv", X, RNG.permutation([0] * 160 + [1] * 40))
    result, notes = train("mlp", "t.csv", learning_rate=0, patience=1, seed=seed)
    assert "170 samples to train on, 30 to evaluate on" in notes
    assert_allclose(result.eval["acc"], 0.8)


def test_data_that_is_too_small_is_all_trained_on(tmp_path):
    write_table(tmp_path / "few.csv", X[:20], Y[:20])
    result, notes = train("mlp", "few.csv")
    assert "too few samples to hold any out" in notes
    assert "20 samples to train on" in notes
    assert result.train["acc"] > 0.8


def test_a_new_head_trains_first_and_alone(cli):
    still = {"epochs": 1, "learning_rate": 0, "classes": 2}
    train("model.onnx", "d.npz", head_epochs=100, out="w.safetensors", **still)
    weights = ol.load("w.safetensors")
    assert_array_equal(weights["w1"], tiny.CLASSIFIER["w1"])
    logits = tiny.hidden_of(X) @ weights["head.weight"] + weights["head.bias"]
    assert np.mean(logits.argmax(1) == np.load("d.npz")["label"]) > 0.9


def test_a_new_head_reaches_large_amounts_and_rare_labels():
    hidden = tiny.hidden_of(X)
    still = {"epochs": 1, "learning_rate": 0, "classes": 1, "head_epochs": 100}
    prices = 5000 + 800 * hidden[:, :1]
    np.savez("prices.npz", x=X, label=prices)
    result, _ = train("model.onnx", "prices.npz", loss="mse", **still)
    assert result.train["loss"] < 0.1 * prices.var()

    np.savez("rare.npz", x=X, label=(np.arange(len(X)) % 40 == 0).astype("float32"))
    result, _ = train("model.onnx", "rare.npz", loss="bce", **still)
    assert result.train["loss"] < -(0.025 * np.log(0.025) + 0.975 * np.log(0.975))


def test_a_fixed_batch_size_costs_no_class_its_share(tmp_path):
    # The softmax over the samples keeps the batch size fixed, and adds the same to each class.
    nodes = [node("Softmax", "x", "s", axis=0), node("MatMul", "s w", "y")]
    weights = {"w": np.ones((4, 2), "float32")}
    (tmp_path / "fixed.onnx").write_bytes(onnx_model(nodes, {"x": [8, 4]}, weights, "y"))
    np.savez("two.npz", x=X[:104], label=np.arange(104) % 2)
    result, notes = train("fixed.onnx", "two.npz", learning_rate=0, patience=1, eval_split=0.14)
    assert "96 samples to train on, 8 to evaluate on" in notes
    assert result.eval["acc"] == 0.5


@pytest.mark.parametrize(
    ("model", "data", "options"), [("mlp", "t.csv", {}), ("model.onnx", "d.npz", {"classes": 2})]
)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(model, data, options):
    options = options | {"patience": 3}
    whole, _ = train(model, data, seed=4, out="a.safetensors", **options)
    stop = AfterAnEpoch(lambda: stop.model.save_and_stop())
    assert train(model, data, seed=4, checkpoint_dir="run", callbacks=stop, **options)[
        0
    ].interrupted
    rest, _ = train(model, data, checkpoint_dir="run", resume=True, out="b.safetensors", **options)
    assert (rest.updates, rest.best_epoch) == (whole.updates, whole.best_epoch)
    assert rest.recipe == whole.recipe
    assert_same_weights("a.safetensors", "b.safetensors")


def test_a_run_without_the_recipe_resumes_without_it():
    train("mlp", "t.csv", epochs=1, checkpoint_dir="run")
    result, notes = train("mlp", "t.csv", checkpoint_dir="run", resume=True)
    assert result.recipe == ""
    assert "nothing left to train" in notes


@pytest.mark.parametrize("flag", ["--keep-best", "--stratify", "--augment", "--head-epochs 3"])
def test_a_part_that_can_have_no_effect_is_refused(cli, flag):
    assert flag.split()[0] in cli(f"train mlp --data t.csv --epochs 1 {flag}", status=1)


@pytest.mark.parametrize("split", [None, 0.2])
def test_python_prints_one_line_an_epoch(capfd, split):
    result = ol.job.train("mlp", "t.csv", epochs=2, eval_split=split, on_note=lambda _: None)
    lines = [line for line in capfd.readouterr().err.splitlines() if "loss" in line]
    assert [line.split()[:2] for line in lines] == [["epoch", "1/2"], ["epoch", "2/2"]]
    assert f"train  loss {result.train['loss']:.4f}" in lines[1]
    assert split is None or f"eval  loss {result.eval['loss']:.4f}" in lines[1]


@pytest.mark.parametrize("option", [{"classes": 0}, {"freeze": ""}])
def test_an_option_that_would_do_nothing_is_refused(option):
    with pytest.raises(ol.Error, match=next(iter(option))):
        train("model.onnx", "d.npz", **option)
