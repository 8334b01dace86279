"""`mlp` takes a table as it is, and its export takes the rows that docs/data.md describes."""

import csv
import json
import os
import subprocess
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol

pytestmark = pytest.mark.filterwarnings("ignore::oarlock.io.DataWarning")

NAN = float("nan")
COLOURS = ["blue", "green", "red"]
REMARKS = ["came late and was cold", "came early and was warm"]


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tiny.Command(tmp_path)


def write(path, **columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def opened(path="t.csv", tuner=None, **options):
    """The tuner's schema, and each field of all samples."""
    tuner = tuner or ol.fine_tune.Tuner("mlp")
    data = tuner.open_data(path, **options)
    fields = next(iter(ol.io.DataLoader(data, batch_size=len(data))))
    return json.loads(data.schema), fields


def orders(count=60):
    """Writes a column of each kind. Returns the rows as a caller feeds them, and the prices."""
    rng = np.random.default_rng(0)
    size = rng.integers(1000, 9000, count).astype(float)
    size[::7] = NAN
    colour = np.arange(count) % 3
    share = rng.integers(1, 99, count)
    days = rng.integers(19000, 20000, count)
    warm = rng.integers(2, size=count)
    price = 50000 + 9000 * colour + 4000 * warm + rng.integers(500, size=count)
    write(
        "t.csv",
        OrderId=100 + 3 * np.arange(count),
        customer=[f"Ann {chr(65 + i % 26)}{i}" for i in range(count)],
        size=["" if np.isnan(x) else f"${x:,.0f}" for x in size],
        colour=[COLOURS[i] for i in colour],
        share=[f"{x}%" for x in share],
        day=[f"{date(1970, 1, 1) + timedelta(int(x)):%d/%m/%Y}" for x in days],
        remark=[f"{REMARKS[x]} n{i}" for i, x in enumerate(warm)],
        price=price,
    )
    words = sorted({word for remark in REMARKS for word in remark.split()})
    has_word = [[word in REMARKS[x].split() for word in words] for x in warm]
    return np.c_[size, colour, share, days, has_word].astype("float32"), price


def test_each_kind_of_column_becomes_its_raw_numbers():
    rows, price = orders()
    schema, (inputs, labels) = opened(label="price")
    assert_array_equal(inputs, rows)
    assert_array_equal(labels[:, 0], price)
    assert schema["columns"] == ["size", "colour", "share", "day", "remark"]
    assert schema["table"]["ids"] == ["OrderId", "customer"]
    assert schema["table"]["inputs"][1]["values"] == COLOURS
    assert (schema["mean"], schema["std"]) == ([0], [1])


def test_the_export_takes_raw_rows_and_gives_the_labels_units(cli):
    rows, price = orders()
    train = "train mlp --data t.csv --label price --batch-size 10 --optimizer adam --lr 0.003"
    cli(f"{train} --epochs 25 --checkpoint-dir run --out m.onnx")
    (own,) = cli.predict("mlp --weights run/last.safetensors --data t.csv").values()
    (exported,) = ol.inference.create_predictor(ol.inference.Config("m.onnx")).run([rows])
    assert_allclose(exported, own, rtol=1e-5)
    assert np.sqrt(np.mean((own[:, 0] - price) ** 2)) < 0.1 * price.std()

    # Further training of the export must leave the preparation alone.
    cli("train m.onnx --data t.csv --epochs 1 --lr 1e-12 --out again.onnx")
    weights = ol.fine_tune.Tuner("m.onnx").network.parameters()
    assert len(weights) == len(ol.fine_tune.Tuner("mlp").network.parameters())
    assert_allclose(cli.predict("again.onnx --data t.csv")["output"], own, rtol=1e-5)


def test_the_graph_prepares_rows_as_numpy_does(cli):
    write("t.csv", a=[1, "", 3, 8] * 3, c=["x", "y", "", "x"] * 3, label=[1.5, 2, 3, 9] * 3)
    cli("train mlp --data t.csv --epochs 1 --out m.safetensors")
    write("new.csv", c=["y", "unseen", "NA"], a=[2, "-", 5])
    (got,) = cli.predict("mlp --weights m.safetensors --data new.csv").values()

    a = (np.array([2, 4, 5]) - 4) / np.std([1, 3, 8])
    x = np.c_[a, [0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
    weights = ol.load("m.safetensors")
    layers = sorted(name.removesuffix(".weight") for name in weights if name.endswith(".weight"))
    for name in layers:
        x = x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]
        x = x if name == layers[-1] else np.maximum(x, 0)
    labels = np.array([1.5, 2, 3, 9])
    assert_allclose(got, x * labels.std() + labels.mean(), rtol=1e-5)


def test_a_resumed_run_ends_as_an_unbroken_one(cli):
    orders()
    train = "train mlp --data t.csv --label price --eval-split 0.2"
    cli(f"{train} --epochs 2 --out whole.safetensors")
    cli(f"{train} --epochs 1 --checkpoint-dir run")
    cli(f"{train} --epochs 2 --checkpoint-dir run --resume --out parts.safetensors")
    assert Path("parts.safetensors").read_bytes() == Path("whole.safetensors").read_bytes()


def test_a_built_network_refuses_a_checkpoint_of_other_statistics(cli):
    for name, scale in (("a", 1), ("b", 100)):
        write("t.csv", x=scale * np.linspace(0, 1, 8), label=[0, 1] * 4)
        cli(f"train mlp --data t.csv --epochs 1 --out {name}.safetensors")
    model = ol.Model(ol.fine_tune.Tuner("mlp", weights="a.safetensors").network)
    with pytest.raises(ol.Error, match="scaling"):
        model.load("b.safetensors")


@pytest.mark.parametrize(
    ("labels", "loss", "classes"),
    [
        ([0, 1, 2] * 20, "cross_entropy", []),
        ([100, 200, 500] * 20, "cross_entropy", ["100", "200", "500"]),
        (["1 star", "2 stars", "3 stars"] * 20, "cross_entropy", ["1 star", "2 stars", "3 stars"]),
        (["No, never", "Yes", "Maybe"] * 20, "cross_entropy", ["Maybe", "No, never", "Yes"]),
        (["3 stars", "2 stars", "1 star"] * 20, "cross_entropy", ["1 star", "2 stars", "3 stars"]),
        ([f"${price},250" for price in range(1, 61)], "mse", []),
        ([f"{price},25" for price in range(1, 61)], "mse", []),
        ([0.5, 1, 2] * 20, "mse", []),
        (list(range(18, 78)), "mse", []),
        ([f"${price}" for price in range(60)], "mse", []),
        (["a|b", "a", "b", "", "c|a", "c"] * 10, "bce", ["a", "b", "c"]),
        (["['a', 'b']", "['a']", "['b']", "[]"] * 15, "bce", ["a", "b"]),
    ],
)
def test_the_labels_choose_the_task(labels, loss, classes):
    write("t.csv", x=np.linspace(0, 1, 60), label=labels)
    tuner = ol.fine_tune.Tuner("mlp")
    schema, (_, read) = opened(tuner=tuner)
    assert (tuner.describe()["loss"], schema["classes"]) == (loss, classes)
    if loss == "bce":
        assert_array_equal(read, [[name in cell for name in classes] for cell in labels])


def test_several_labels_are_amounts_or_flags():
    write("t.csv", x=[1, 5, 3], u=[0, 1, 1], v=["true", "false", "true"], w=[1.5, 20, 3])
    for names, loss, expected in [
        ("v,u", "bce", [[1, 0], [0, 1], [1, 1]]),
        ("w,u", "mse", [[1.5, 0], [20, 1], [3, 1]]),
    ]:
        tuner = ol.fine_tune.Tuner("mlp")
        schema, (_, labels) = opened(tuner=tuner, label=names)
        assert (tuner.describe()["loss"], schema["table"]["labels"]) == (loss, names.split(","))
        assert_array_equal(labels, expected)
        _, (_, again) = opened(tuner=tuner, label=names[::-1])
        assert_array_equal(again, expected)


def test_bce_reads_numbers_with_commas_as_lists():
    write("t.csv", x=[0.1, 0.5, 0.3], label=["1", "2", "1,2"])
    _, (_, labels) = opened(tuner=ol.fine_tune.Tuner("mlp", loss="bce"))
    assert_array_equal(labels, [[1, 0], [0, 1], [1, 1]])


def test_skipped_labels_are_counted():
    write("t.csv", x=np.linspace(0, 1, 6), label=[-100, 0, 100] * 2)
    with pytest.warns(ol.io.DataWarning, match="2 rows have the label -100"):
        opened()


def test_a_missing_text_has_no_words():
    write("t.csv", text=["N/A", *(f"a long way n{i} off" for i in range(29))], label=[0, 1] * 15)
    _, (rows, _) = opened()
    assert_array_equal(rows[:2], [[0] * 4, [1] * 4])


SIXTY = np.linspace(0, 1, 60)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": SIXTY, "label": list(range(30)) * 2}, "--loss cross_entropy or --loss mse"),
        ({"x": SIXTY, "label": ["Bend, OR", "Salem, OR", "Reno, NV"] * 20}, "or --loss bce"),
        ({"x": SIXTY, "label": [f"{x}kg" for x in range(60)]}, "too few.*--label"),
        ({"x": SIXTY, "label": ["1", "2", "1,2"] * 20}, "--loss mse or --loss bce"),
        ({"x": 1.7e9 + np.arange(60), "label": [0, 1] * 30}, "'x' varies too little"),
        ({"sex": ["f", "m"] * 30, "x": SIXTY}, "--label"),
        ({"x": [*SIXTY[:59], "1.O"], "label": [0, 1] * 30}, "line 61.*'1.O' is not a number"),
        ({"x": [*(f"${x}" for x in range(59)), "€5"], "label": [0, 1] * 30}, r"not in \$"),
        ({"x": ["5%", "0.5", "7%"], "label": [0, 1, 0]}, "'0.5' is not in %"),
        ({"x": ["01/02/2020", "03/04/2020"], "label": [0, 1]}, "day or the month.*--columns"),
        ({"name": ["ann", "bo", "cy"], "label": [0, 1, 0]}, "no column of inputs.*--columns"),
    ],
)
def test_a_doubt_is_a_refusal(columns, message):
    write("t.csv", **columns)
    with pytest.raises(ol.Error, match=message):
        opened()


def test_row_numbers_are_inputs_only_by_name():
    order = np.random.default_rng(0).permutation(60)
    write("t.csv", row=order, store_id=order % 4, x=SIXTY, label=[0, 1] * 30)
    schema, _ = opened()
    kinds = [column["kind"] for column in schema["table"]["inputs"]]
    assert (schema["columns"], kinds) == (["store_id", "x"], ["category", "number"])
    assert_array_equal(opened(inputs=["row"])[1][0][:, 0], order)


def test_the_decimal_mark_of_training_settles_later_doubts():
    Path("t.tsv").write_text("km\tlitres\tlabel\n1.500\t3,5\ta\n7.250\t4,5\tb\n")
    tuner = ol.fine_tune.Tuner("mlp")
    opened("t.tsv", tuner)
    for row, expected in [("9.500\t7", [9500, 7]), ("9.500\t7.5", [9.5, 7.5])]:
        Path("new.tsv").write_text(f"km\tlitres\tlabel\n{row}\ta\n")
        assert_array_equal(opened("new.tsv", tuner)[1][0], [expected])


def test_a_header_of_numpy_names_the_columns():
    np.savetxt("t.csv", [[1, 2, 0], [3, 4, 1]], delimiter=",", header="width,height,label")
    assert opened()[0]["columns"] == ["width", "height"]


def test_a_large_table_is_not_held_as_text():
    def peak_bytes(rows):
        with open("t.csv", "w") as file:
            file.write(",".join(f"c{i}" for i in range(100)) + ",label\n")
            file.writelines(f"{'0.12345678901234567,' * 100}{i % 2}\n" for i in range(rows))
        words = ["eval", "mlp", "--data", "t.csv", "--threads", "1"]
        job = subprocess.Popen([tiny.BUILD / "oarlock", *words], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(job.pid, 0)
        job.returncode = status
        assert status == 0
        return 1024 * usage.ru_maxrss

    small = peak_bytes(2_000)
    assert peak_bytes(22_000) - small < 1.5 * 20_000 * 100 * 4


def test_a_few_far_numbers_do_not_erase_a_column(cli):
    size = np.random.default_rng(0).uniform(30, 50, 200).round(1)
    label = np.where(size > 40, "large", "small")
    write("clean.csv", size=size, label=label)
    usual = size[2:].copy()
    size[:2] = -9999
    write("t.csv", size=size, label=label)
    (column,) = opened()[0]["table"]["inputs"]
    assert_allclose([column["graph_mean"], column["graph_std"]], [usual.mean(), usual.std()], 1e-5)
    cli("train mlp --data t.csv --epochs 30 --out m.onnx")
    assert json.loads(cli("eval m.onnx --data clean.csv --json"))["accuracy"] > 0.95


@pytest.mark.parametrize("summed", ["units", "label"])
def test_a_row_of_totals_is_refused(summed):
    rng = np.random.default_rng(0)
    columns = {"units": rng.integers(1, 9, 30) * 1.0, "label": rng.uniform(1, 9, 30).round(2)}
    write("t.csv", **columns)
    assert len(opened()[1][0]) == 30
    columns[summed][-1] = columns[summed][:-1].sum()
    write("t.csv", **columns)
    with pytest.raises(ol.Error, match="line 31: this row holds the totals"):
        opened()


DAYS = np.array([18262, 18275, 18321, 18500, 18627, 18700])


@pytest.mark.parametrize(
    "form",
    [
        "%d-%b-%Y",
        "%d %B %Y",
        "%b %d, %Y",
        "%B %dth, %Y",
        "%Y-%b-%d",
        "%d%b%Y",
        "%d-%b-%y",
        "%m/%d/%y",
    ],
)
def test_dates_may_have_names_of_months_and_short_years(form):
    cells = [(date(1970, 1, 1) + timedelta(int(day))).strftime(form) for day in DAYS]
    write("t.csv", when=cells, label=[0, 1] * 3)
    assert_array_equal(opened()[1][0][:, 0], DAYS)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["06:00", "1:30 PM", "12:00 am", "11:15:36 PM"], [0.25, 0.5625, 0, 0.969167]),
        (["Feb 1970", "March 1970", "Jan 2, 1970, 6:00 PM", "3 Jan 1970"], [31, 59, 1.75, 2]),
        (["12/31/99", "1/1/00", "1/2/70", "1/3/70"], [10956, 10957, 1, 2]),
    ],
)
def test_times_and_dates_become_days(cells, expected):
    write("t.csv", when=cells, label=[0, 1] * 2)
    assert_allclose(opened()[1][0][:, 0], expected, 1e-6)


@pytest.mark.parametrize(
    ("cells", "doubt"),
    [
        (["1/2/20", "3/4/20"], "the day or the month"),
        (["10/01/01", "24/12/01"], "is the year"),
        (["20-12-31", "20-11-14"], "is the year"),
        (["98-12-31", "99-01-14"], "is the year"),
        (["12/31/55", "01/14/72"], "their century"),
    ],
)
def test_a_short_year_in_doubt_is_a_refusal(cells, doubt):
    write("t.csv", when=cells, label=[0, 1])
    with pytest.raises(ol.Error, match=f"{doubt}.*Write them as 2024-12-31"):
        opened()


@pytest.mark.parametrize(("trained", "new"), [("15/3/1955", "15/3/45"), ("15/3/95", "15/3/55")])
def test_a_later_short_year_in_doubt_is_refused(trained, new):
    tuner = ol.fine_tune.Tuner("mlp")
    write("t.csv", born=[trained, "16" + trained[2:]], label=[0, 1])
    opened(tuner=tuner)
    write("new.csv", born=[trained, new], label=[0, 1])
    with pytest.raises(ol.Error, match=r"line 3.*does not show its century"):
        opened("new.csv", tuner)


@pytest.mark.parametrize(
    "cells", [["1.2.10", "1.3.11"], ["01/02/24", "01/03/24"], ["20:00", "1:05:00"]]
)
def test_versions_durations_and_a_few_unclear_dates_are_categories(cells):
    write("t.csv", version=cells * 3, label=[0, 1] * 3)
    assert opened()[0]["table"]["inputs"][0]["kind"] == "category"


def test_days_that_count_the_rows_are_an_input():
    write("t.csv", No=range(1, 61), dayOfTrial=range(1, 61), x=SIXTY, label=[0, 1] * 30)
    schema, _ = opened()
    assert (schema["columns"], schema["table"]["ids"]) == (["dayOfTrial", "x"], ["No"])


def test_an_unknown_category_counts_as_the_one_that_differs_only_in_case():
    write("t.csv", c=["Male", "Aa", "AA"] * 2, label=[0, 1] * 3)
    tuner = ol.fine_tune.Tuner("mlp")
    with pytest.warns(ol.io.DataWarning, match="'AA' and 'Aa' in the column 'c' are two"):
        assert opened(tuner=tuner)[0]["table"]["inputs"][0]["values"] == ["AA", "Aa", "Male"]
    write("new.csv", c=["MALE", "Aa", "aa", "male"], label=[0, 1] * 2)
    assert_array_equal(opened("new.csv", tuner)[1][0][:, 0], [2, 1, -1, 2])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<i2"])
def test_a_large_array_is_converted_in_pieces(order, dtype):
    x = np.random.default_rng(0).normal(0, 99, (6001, 9, 11)).astype(dtype, order=order)
    np.savez("a.npz", x=x)
    np.save("a.npy", x)
    assert_array_equal(ol.io.read_npz("a.npz")["x"], x)
    assert_array_equal(ol.io.read_npy("a.npy"), x)
    for path in ["a.npz", "a.npy"]:
        (got,) = next(
            iter(ol.io.DataLoader(ol.io.open_data(path, labels="none"), batch_size=len(x)))
        )
        assert_array_equal(got, x.astype("float32"))


def test_a_far_label_is_noted_and_missing_ones_are_counted():
    write("t.csv", x=SIXTY, label=[*(np.arange(30) + 0.5), 999999, *(np.arange(29) + 0.5)])
    with pytest.warns(ol.io.DataWarning, match="line 32: this label is so far"):
        opened()
    write("t.csv", x=SIXTY, label=["a", "b", ""] * 20)
    with pytest.raises(ol.Error, match="Remove the rows without one: 20 of 60"):
        opened()
