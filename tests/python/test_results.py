"""Scores beside the baseline's, the head of the report, and the table of predictions."""

import base64
import csv
import ctypes as c
import io
import json
import re
import subprocess
from dataclasses import astuple
from html import unescape

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import node
from PIL import Image
from test_c_api import COUNT, POINTER, TEXT, api, options

import oarlock as ol

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 3)).astype("float32")
NOISY = X + RNG.normal(size=X.shape).astype("float32")


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tiny.Command(tmp_path)


def echo(folder, shape=(3,), last="Identity"):
    """A model whose scores are its inputs, so that a test chooses them."""
    nodes = [node("MatMul", "x w", "scores"), node(last, "scores", "y")]
    weights = {"w": np.eye(shape[-1], dtype="float32")}
    return tiny.write_model(folder / "echo.onnx", {"x": ["N", *shape]}, nodes, weights)


def scorecard(folder, x, label, **more):
    np.savez(folder / "d.npz", x=x, label=label)
    model = echo(folder, x.shape[1:])
    return ol.job.evaluate(model, folder / "d.npz", batch_size=7, verbose=0, **more).scorecard


def figures(card):
    return {score.name: (score.value, score.baseline) for score in card.scores}


def f1(truth, guess, axis=0):
    return 2 * (truth & guess).sum(axis) / (truth.sum(axis) + guess.sum(axis))


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def section(page, heading):
    return page.split(f"<h2>{heading}</h2>")[1].split("<h2>")[0]


def cells(markup):
    rows = [re.split(r"<t[dh][^>]*>", row)[1:] for row in markup.split("<tr>")[1:]]
    return [[unescape(re.sub("<[^>]*>", "", cell)).strip() for cell in row] for row in rows]


@pytest.mark.parametrize("shape", [(50, 3), (10, 5, 3)])
def test_classes(tmp_path, shape):
    label = np.where(np.arange(50) % 9 == 4, -100, NOISY.argmax(1))
    card = scorecard(tmp_path, X.reshape(shape), label.reshape(shape[:-1]))
    truth, guess = (np.eye(3, dtype=bool)[k[label >= 0]] for k in (label, X.argmax(1)))
    commonest = truth.sum(0).argmax()
    constant = np.broadcast_to(np.arange(3) == commonest, truth.shape)
    assert (card.samples, card.baseline) == (shape[0], f"always '{commonest}'")
    assert_allclose(
        figures(card)["accuracy"], [(truth & g).any(1).mean() for g in (guess, constant)]
    )
    assert_allclose(figures(card)["macro_f1"], [f1(truth, g).mean() for g in (guess, constant)])
    right = (truth & guess).sum(0)
    expected = [truth.sum(0), right / guess.sum(0), right / truth.sum(0), f1(truth, guess)]
    assert_allclose([astuple(row)[1:] for row in card.classes], np.transpose(expected))


def test_a_lone_logit_is_two_classes(tmp_path):
    truth, guess = NOISY[:, 0] > 0.5, X[:, 0] > 0
    card = scorecard(tmp_path, X[:, :1], truth.astype("float32"), loss="bce")
    assert_allclose(figures(card)["accuracy"], [np.mean(truth == guess), np.mean(~truth)])
    assert_allclose([row.f1 for row in card.classes], [f1(~truth, ~guess), f1(truth, guess)])


def test_several_labels(tmp_path):
    truth, guess = NOISY > [-2, 1, 1], X > 0
    card = scorecard(tmp_path, X, truth.astype("float32"), loss="bce")
    guesses = guess, np.broadcast_to([True, False, False], truth.shape)
    assert card.baseline == "always '0'"
    assert_allclose(figures(card)["micro_f1"], [f1(truth, g, None) for g in guesses])
    assert_allclose(figures(card)["macro_f1"], [f1(truth, g).mean() for g in guesses])
    assert_allclose(figures(card)["accuracy"], [(truth == g).all(1).mean() for g in guesses])


@pytest.mark.parametrize(("width", "offset"), [(1, 0), (1, 1e6), (3, 0)])
def test_amounts(tmp_path, width, offset):
    x, label = X[:, :width] + np.float32(offset), NOISY[:, :width] + np.float32(offset)
    found = figures(scorecard(tmp_path, x, label, loss="mse"))
    label = label.astype(float)
    errors = x - label, label.mean() - label
    assert_allclose(found["rmse"], [np.sqrt(np.mean(e**2)) for e in errors], rtol=1e-8)
    assert_allclose(found["mae"], [np.abs(e).mean() for e in errors], rtol=1e-8)
    assert_allclose(found["r2"], [1 - np.mean(errors[0] ** 2) / label.var(), 0], rtol=1e-8)


def test_constant_amounts_have_no_r2(tmp_path):
    card = scorecard(tmp_path, X[:, :1], np.ones(50, "float32"), loss="mse")
    assert np.isnan(figures(card)["r2"]).all()
    assert "R² undefined" in str(card)


def write_table(path, labels, x=X):
    with open(path, "w", newline="") as file:
        rows = [[*row, label] for row, label in zip(x.tolist(), labels, strict=True)]
        csv.writer(file).writerows([["u", "v", "w", "label"], *rows])


NAMES = np.array(["<b>", "class", "plain"])


def test_a_run_prints_a_line_an_epoch_and_then_its_score(cli, tmp_path):
    write_table("t.csv", NAMES[NOISY.argmax(1)])
    line = "train mlp --data t.csv --eval-data t.csv --epochs 3 --out m.onnx"
    done = subprocess.run([tiny.BUILD / "oarlock", *line.split()], capture_output=True, text=True)
    assert re.findall(r"^epoch \d|^eval", done.stderr + done.stdout, re.M) == [
        f"epoch {number}" for number in (1, 2, 3)
    ]
    shown = cli("eval m.onnx --data t.csv").split("\n", 2)[2]
    assert done.stdout.endswith(shown)
    assert "Scores on 50 held-out samples" in done.stdout
    assert "Scores on 50 training samples" in cli("train mlp --data t.csv --epochs 1")

    texts = []
    on_scores = c.CFUNCTYPE(None, TEXT, POINTER)
    fields = dict.fromkeys(["data_options", "batch", "note", "context"], COUNT)
    job = options(model=TEXT, model_options=POINTER, data=TEXT, **fields, scores=on_scores)
    taker = on_scores(lambda text, _: texts.append(json.loads(text)))
    api.job_evaluate(job(model=b"m.onnx", data=b"t.csv", scores=taker), None, None)
    assert texts == [cli.json("eval m.onnx --data t.csv")["scorecard"]]


def test_a_split_is_scored_on_the_samples_that_were_held_out(cli):
    write_table("t.csv", NAMES[NOISY.argmax(1)])
    run = {"eval_split": 0.4, "seed": 3, "checkpoint_dir": "run", "verbose": 0}
    for more in ({"epochs": 5}, {"epochs": 20, "resume": True}):
        result = ol.job.train("mlp", "t.csv", **run | more)
        assert (result.scorecard.split, result.scorecard.samples) == ("held-out", 20)
        assert result.scorecard.scores[0].value == pytest.approx(result.eval["acc"])


def test_the_report_leads_with_the_result(cli, tmp_path):
    label, guess = NOISY.argmax(1), X.argmax(1)
    write_table("t.csv", NAMES[label])
    echo(tmp_path)
    cli("train echo.onnx --data t.csv --eval-data t.csv --epochs 2 --lr 0 --report r.html")
    page = (tmp_path / "r.html").read_text()
    headings = ["Result", "Confusion matrix", "Worst examples", "Training", "Memory plan", "Passes"]
    assert re.findall("<h2>(.*?)</h2>", page) == headings
    assert "<b>" not in page
    assert f"<strong>{np.mean(label == guess):.2%}</strong>" in page
    counts = [[np.sum((label == i) & (guess == j)) for j in range(3)] for i in range(3)]
    matrix = cells(section(page, "Confusion matrix"))
    assert [row[0] for row in matrix[1:]] == matrix[0][1:] == list(NAMES)
    assert [[int(cell or 0) for cell in row[1:]] for row in matrix[1:]] == counts
    losses = -tiny.log_softmax(X)[np.arange(50), label]
    worst = [i for i in np.argsort(-losses) if label[i] != guess[i]][:12]
    shown = cells(section(page, "Worst examples"))[1:]
    assert [row[1] for row in shown] == list(NAMES[label[worst]])
    assert [row[2].split(" (")[0] for row in shown] == list(NAMES[guess[worst]])
    lines = (tmp_path / "t.csv").read_text().splitlines()
    assert [(row[0], row[3]) for row in shown] == [(f"line {i + 2}", lines[i + 1]) for i in worst]


def test_the_report_plots_residuals_and_names_the_best_epoch(cli, tmp_path):
    np.savez("d.npz", x=X, label=NOISY[:, 0])
    np.savez("e.npz", x=X[:20], label=-NOISY[:20, 0])
    line = "train mlp --data d.npz --eval-data e.npz --loss mse --epochs 6 --batch-size 4"
    cli(f"{line} --report r.html --log log")
    page = (tmp_path / "r.html").read_text()
    assert section(page, "Residuals").count("<circle") == 20
    events = map(json.loads, (tmp_path / "log").read_text().splitlines())
    best = min((event["loss"], event["epoch"]) for event in events if event["event"] == "eval")
    assert f"lowest after epoch {best[1]}, at {best[0]:.4g}." in page
    assert section(page, "Training").count('class="faint"') == 1


@pytest.fixture
def photos(cli, tmp_path):
    """Dark and light ones, and a light one among the dark."""
    for kind, level, count in [("dark", 0, 6), ("light", 200, 6), ("dark", 200, 1)]:
        (tmp_path / "photos" / kind).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = RNG.integers(level, level + 50, (4, 5, 3), "uint8")
            Image.fromarray(pixels).save(tmp_path / "photos" / kind / f"{level}-{number}.png")
    return tmp_path / "photos"


def test_the_report_shows_the_worst_photos(cli, photos, tmp_path):
    cli(f"train mlp --data {photos} --epochs 6 --report r.html")
    page = (tmp_path / "r.html").read_text()
    data, name = re.search(r'src="data:image/png;base64,(.*?)" alt="(.*?)"', page).groups()
    assert name == "dark/200-0.png"
    shown = Image.open(io.BytesIO(base64.b64decode(data, validate=True)))
    assert_array_equal(shown, Image.open(photos / name))
    assert str(tmp_path) not in page


@pytest.mark.parametrize("last", ["Identity", "Softmax", "LogSoftmax"])
def test_probabilities_lie_under_the_names_of_the_classes(cli, tmp_path, last):
    write_table("t.csv", NAMES[NOISY.argmax(1)])
    echo(tmp_path, last=last)
    cli("train echo.onnx --data t.csv --epochs 1 --lr 0 --out m.onnx")
    found = ol.job.predict("m.onnx", "t.csv", "p.csv", verbose=0)
    rows = rows_of("p.csv")
    assert list(rows[0]) == ["class", "<b>", "probability_class", "plain"]
    assert [row["class"] for row in rows] == found.classes == list(NAMES[X.argmax(1)])
    chances = np.exp(tiny.log_softmax(X))
    assert_allclose([list(map(float, list(row.values())[1:])) for row in rows], chances, atol=1e-6)
    assert_allclose(found.probabilities, chances, atol=1e-6)
    assert found.class_names == list(NAMES)


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
def test_a_lone_score_gives_both_probabilities(cli, tmp_path, last):
    np.savez("d.npz", x=X[:, :1])
    found = ol.job.predict(echo(tmp_path, (1,), last), "d.npz", loss="bce", verbose=0)
    chance = 1 / (1 + np.exp(-X[:, 0]))
    assert_allclose(found.probabilities, np.transpose([1 - chance, chance]), atol=1e-6)
    assert found.classes == [str(int(value > 0)) for value in X[:, 0]]


def test_the_name_of_a_lone_score_is_that_of_class_1(cli, tmp_path):
    rows = [f"{value},{'b' if value > 0 else 'a'}" for value in X[:, 0]]
    (tmp_path / "t.csv").write_text("\n".join(["x,label", *rows]))
    echo(tmp_path, (1,))
    cli("train echo.onnx --data t.csv --loss bce --epochs 1 --lr 0 --out m.onnx")
    # A folder's id2label can name a lone output so.
    model = tmp_path / "m.onnx"
    renamed, count = re.subn(
        rb'\["a", ?"b"\]', lambda found: b'["toxic"]'.ljust(len(found[0])), model.read_bytes()
    )
    assert count > 0
    model.write_bytes(renamed)
    np.savez("d.npz", x=X[:, :1], label=(X[:, 0] > 1).astype("float32"))
    found = ol.job.predict(model, "d.npz", verbose=0)
    assert found.classes == ["toxic" if value > 0 else "not toxic" for value in X[:, 0]]
    card = ol.job.evaluate(model, "d.npz", verbose=0).scorecard
    assert {row.name: row.support for row in card.classes}["toxic"] == np.sum(X[:, 0] > 1)


def test_an_amount_is_the_column_prediction(cli):
    write_table("t.csv", 5000 + 1000 * X[:, 0])
    cli("train mlp --data t.csv --loss mse --epochs 2 --out m.onnx")
    cli("predict m.onnx --data t.csv --out p.csv")
    assert list(rows_of("p.csv")[0]) == ["prediction"]
    errors = [float(row["prediction"]) for row in rows_of("p.csv")] - (5000 + 1000 * X[:, 0])
    rmse = cli.json("eval m.onnx --data t.csv")["scorecard"]["scores"][0]
    assert (rmse["name"], rmse["value"]) == (
        "rmse",
        pytest.approx(np.sqrt(np.mean(errors**2)), 1e-4),
    )


def test_a_bad_photo_costs_no_other_prediction(cli, photos):
    cli("train mlp --data photos --epochs 1 --out m.onnx")
    cli("predict m.onnx --data photos --out whole.csv")
    bad = photos / "dark/0-2.png"
    bad.write_bytes(bad.read_bytes()[:60])
    told = cli("predict m.onnx --data photos --out p.csv", status=1)
    assert "0-2.png" in told
    assert "1 of 13 samples have no prediction" in told
    for before, after in zip(rows_of("whole.csv"), rows_of("p.csv"), strict=True):
        if after["file"].endswith("dark/0-2.png"):
            assert (after["class"], after["dark"], "0-2.png" in after["problem"]) == (
                "",
                "nan",
                True,
            )
        else:
            assert (after["class"], after["problem"]) == (before["class"], "")
            assert float(after["dark"]) == pytest.approx(float(before["dark"]), abs=1e-6)


def test_a_sample_that_the_model_refuses_costs_no_other(cli, tmp_path):
    table = tiny.draw(table=(5, 3))
    nodes = [node("Gather", "table ids", "y")]
    tiny.write_model(tmp_path / "m.onnx", {"ids": (["N"], "int64")}, nodes, table)
    np.savez("d.npz", ids=[1, 4, 9, 0, 7])
    found = ol.job.predict("m.onnx", "d.npz", batch_size=2, verbose=0)
    assert list(found.problems) == [2, 4]
    assert_array_equal(found.outputs["y"][[0, 1, 3]], table["table"][[1, 4, 0]])
    assert np.isnan(found.outputs["y"][[2, 4]]).all()
    np.savez("d.npz", ids=[9, 7])
    with pytest.raises(ol.Error, match="9"):
        ol.job.predict("m.onnx", "d.npz", verbose=0)


def test_a_file_that_may_be_no_classifier_keeps_its_numbers(cli, tmp_path):
    np.savez("d.npz", x=X)
    assert ol.job.predict(echo(tmp_path), "d.npz", "p.csv", verbose=0).probabilities is None
    assert list(rows_of("p.csv")[0]) == ["class", "y_0", "y_1", "y_2"]
    assert_allclose([float(row["y_1"]) for row in rows_of("p.csv")], X[:, 1], rtol=1e-6)


def test_ids_pass_through_and_a_bad_row_keeps_its_place(cli, tmp_path):
    rows = [f"{100 + i},{u},{v},{'hi' if u > 0 else 'lo'}" for i, (u, v, _) in enumerate(X)]
    (tmp_path / "t.csv").write_text("\n".join(["id,u,v,label", *rows]))
    cli("train mlp --data t.csv --epochs 30 --out m.onnx")
    (tmp_path / "new.csv").write_text("id,u,v\n007,2,0\n8,oops,0\n9,-2,0\n")
    assert "oops" in cli("predict m.onnx --data new.csv --out p.csv", status=1)
    found = rows_of("p.csv")
    assert list(found[0]) == ["id", "class", "hi", "lo", "problem"]
    assert [(row["id"], row["class"]) for row in found] == [("007", "hi"), ("8", ""), ("9", "lo")]
    assert ["oops" in row["problem"] for row in found] == [False, True, False]


def test_each_of_several_amounts_has_its_column_and_its_scores(cli):
    write_table("t.csv", 1000 * X[:, 0])
    cli("train mlp --data t.csv --label w,label --loss mse --epochs 2 --out m.onnx")
    cli("predict m.onnx --data t.csv --out p.csv")
    scores = cli.json("eval m.onnx --data t.csv")["scorecard"]["scores"]
    for name, label in [("w", X[:, 2]), ("label", 1000 * X[:, 0])]:
        errors = [float(row[f"prediction_{name}"]) for row in rows_of("p.csv")] - label
        (mae,) = (row["value"] for row in scores if (row["name"], row["label"]) == ("mae", name))
        assert mae == pytest.approx(np.abs(errors).mean(), 1e-4)
