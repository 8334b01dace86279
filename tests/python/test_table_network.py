"""The network that the recipe trains on a table, and what is fitted before it trains."""

import json

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose

import oarlock as ol

QUIET = {"place": ol.CPUPlace(1), "verbose": 0}


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tiny.Command(tmp_path, recipe=True)


def write(path, x, y):
    names = [f"x{i}" for i in range(x.shape[1])]
    np.savetxt(path, np.c_[x, y], "%.9g", ",", header=",".join([*names, "label"]), comments="")


def error(model, x, y, **options):
    write("new.csv", x, y)
    (got,) = ol.job.predict(model, "new.csv", **QUIET, **options).outputs.values()
    return np.sqrt(np.mean((got[:, 0] - y) ** 2))


def untrained(data="t.csv", **options):
    ol.job.train(
        "tabular", data, epochs=1, learning_rate=0, out="w.safetensors", **QUIET, **options
    )
    return ol.load("w.safetensors")


@pytest.mark.parametrize(("rows", "columns"), [(200, 12), (30, 60)])
def test_amounts_start_at_a_ridge_regression(rows, columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, columns)) + rng.normal(
        size=(rows, columns)
    )
    y = x[:, :5].sum(1) + rng.normal(size=rows)
    write("t.csv", x, y)
    weight = untrained()["baseline.weight"][:, 0]

    x, y = (x - x.mean(0)) / x.std(0), (y - y.mean()) / y.std()
    # At a ridge solution the gradient of the squared error is a multiple of the weights.
    penalty = (x.T @ (y - x @ weight)) @ weight / (weight @ weight)
    exact = np.linalg.solve(x.T @ x + penalty * np.eye(columns), x.T @ y)
    assert_allclose(weight, exact, atol=1e-3)
    assert np.std(y - x @ weight) < 0.5


def test_linear_data_is_fitted_as_well_as_by_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 10))
    y = x @ rng.normal(size=10) * 10 + rng.normal(size=2000)
    write("t.csv", x[:1000], y[:1000])
    ol.job.train("mlp", "t.csv", out="m.onnx", **QUIET)
    weight = np.linalg.lstsq(x[:1000], y[:1000])[0]
    assert error("m.onnx", x[1000:], y[1000:]) < 1.05 * np.std(x[1000:] @ weight - y[1000:])


def test_a_step_gets_a_bin_between_the_rows_beside_it():
    rng = np.random.default_rng(0)
    x = np.c_[rng.uniform(size=300), rng.integers(2, size=300)]
    write("t.csv", x, x[:, 0] > 0.37)
    weights = untrained()
    steps = (weights["ramps.slope"] > 0).sum(1)
    assert steps.tolist() == [9, 0]
    centre = weights["ramps.centre"][0, 8] * x[:, 0].std() + x[:, 0].mean()
    assert_allclose(centre, (x[x[:, 0] < 0.37, 0].max() + x[x[:, 0] > 0.37, 0].min()) / 2, 1e-5)


def test_what_was_fitted_stays_under_further_training():
    x = np.random.default_rng(0).normal(size=(120, 2))
    write("t.csv", x[:60], x[:60, 0] ** 3)
    write("other.csv", x[60:], x[60:, 1])
    first = untrained()
    ol.job.train("mlp", "other.csv", weights="w.safetensors", epochs=1, out="m.onnx", **QUIET)
    ol.job.train("m.onnx", "other.csv", epochs=1, out="again.safetensors", **QUIET)
    again = ol.load("again.safetensors")
    assert not np.array_equal(again["last.weight"], first["last.weight"])
    for name in ["ramps.slope", "ramps.centre", "baseline.weight", "baseline.error"]:
        assert_allclose(again[name], first[name], err_msg=name)


@pytest.mark.parametrize("network", ["tabular", "mlp"])
def test_a_new_head_on_an_export_replaces_its_last_layer(cli, network):
    x = np.random.default_rng(0).normal(size=(300, 3))
    write("prices.csv", x, 50000 + 9000 * x[:, 0] + 3000 * x[:, 1])
    write("classes.csv", x, np.digitize(x[:, 1], [-0.5, 0.5]))
    cli(f"train {network} --data prices.csv --epochs 5 --out m.onnx")
    cli("train m.onnx --data classes.csv --classes 3 --out classes.onnx")
    assert json.loads(cli("eval classes.onnx --data classes.csv --json"))["accuracy"] > 0.9
