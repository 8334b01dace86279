"""Python and C give the command's results, for a ready network and for an ONNX file."""

import ctypes as c
import os
import signal

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal
from test_c_api import (
    CANCELLED,
    COUNT,
    FLAG,
    INVALID_ARGUMENT,
    POINTER,
    REAL,
    TEXT,
    OnProgress,
    Refused,
    api,
    fit_options,
    model_options,
    optimizer_options,
    options,
)
from tiny_runs import AfterAnEpoch, X, Y

import oarlock as ol

MODELS = pytest.mark.parametrize("model", ["mlp", "model.onnx"])
FLAGS = "--epochs 2 --batch-size 8 --accumulate 2 --eval-split 0.2 --schedule linear --seed 5"
ONE_THREAD = {"place": ol.CPUPlace(1), "verbose": 0}

OnNote = c.CFUNCTYPE(None, TEXT, POINTER)
job = options(
    model=TEXT, model_options=POINTER, data=TEXT, data_options=POINTER, batch=COUNT, note=OnNote
)
train_options = options(
    **{"epochs": COUNT, "eval_data": TEXT, "eval_split": REAL, "optimizer": TEXT, "rate": REAL},
    **{"decay": POINTER, "clip": REAL, "schedule": TEXT, "warmup": COUNT, "amp": TEXT},
    **{"amp_dtype": TEXT, "accumulate": COUNT, "replicas": COUNT, "budget": REAL, "freeze": TEXT},
    **{"checkpoint_dir": TEXT, "every": COUNT, "log": TEXT, "report": TEXT, "out": TEXT},
    **{"progress": OnProgress, "recompute": FLAG, "ordered": FLAG, "resume": FLAG, "new": FLAG},
)


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [",".join([*map(str, row), "pqr"[label]]) for row, label in zip(X, Y, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(["a,b,c,d,kind", *rows]))
    tiny.classifier(tmp_path)
    return tiny.Command(tmp_path)


def run_the_command(cli, model):
    cli(f"train {model} --data t.csv {FLAGS} --log a.log --out a.onnx")
    cli("predict a.onnx --data t.csv --out a.csv")
    return cli.json("eval a.onnx --data t.csv")


def assert_same_files(folder):
    for ending in ("log", "onnx", "csv"):
        assert (folder / f"b.{ending}").read_bytes() == (folder / f"a.{ending}").read_bytes()


def c_job(model, seed=0, **fields):
    loading = model_options(threads=1, seed=seed)
    made = job(
        model=model.encode(), model_options=c.cast(loading, POINTER), data=b"t.csv", **fields
    )
    made._obj.kept = loading
    return made


@MODELS
def test_python_gives_the_commands_results(cli, tmp_path, model):
    expected, notes = run_the_command(cli, model), []
    run = {"epochs": 2, "batch_size": 8, "accumulate": 2, "eval_split": 0.2, "schedule": "linear"}
    files = {"log": "b.log", "out": tmp_path / "b.onnx", "on_note": notes.append}
    result = ol.job.train(model, "t.csv", seed=5, **run, **files, **ONE_THREAD)
    assert (result.updates, result.saved) == (4, str(tmp_path / "b.onnx"))
    assert f"{model}: 32 samples to train on, 8 to evaluate on" in notes
    predictions = ol.job.predict("b.onnx", "t.csv", "b.csv", **ONE_THREAD)
    assert_same_files(tmp_path)
    (scores,) = predictions.outputs.values()
    assert predictions.classes == ["pqr"[best] for best in scores.argmax(1)]
    evaluation = ol.job.evaluate("b.onnx", "t.csv", **ONE_THREAD)
    assert evaluation.results == {"loss": expected["loss"], "acc": expected["accuracy"]}


@MODELS
def test_c_gives_the_commands_results(cli, tmp_path, model):
    expected, notes, updates = run_the_command(cli, model), [], []
    note = OnNote(lambda text, _: notes.append(text.decode()))
    progress = OnProgress(lambda at, _: updates.append((at[0].update, at[0].updates)) or 0)
    run = {"epochs": 2, "accumulate": 2, "eval_split": 0.2, "schedule": b"linear"}
    files = {"log": b"b.log", "out": b"b.onnx", "progress": progress}
    api.job_train(c_job(model, seed=5, batch=8, note=note), train_options(**run, **files))
    assert f"{model}: 32 samples to train on, 8 to evaluate on" in notes
    assert updates == [(update, 4) for update in (1, 2, 2, 3, 4, 4)]
    api.job_predict(c_job("b.onnx"), b"b.csv", None)
    assert_same_files(tmp_path)
    loss = REAL()
    api.job_evaluate(c_job("b.onnx"), c.byref(loss), None)
    assert loss.value == expected["loss"]


def test_a_c_job_is_cancelled_or_refused_with_its_status(tmp_path):
    stop = OnProgress(lambda *_: 1)
    with pytest.raises(Refused, match="weights so far are in w") as refusal:
        api.job_train(
            c_job("mlp", batch=8), train_options(epochs=1, out=b"w.safetensors", progress=stop)
        )
    assert refusal.value.args[0] == CANCELLED
    assert (tmp_path / "w.safetensors").exists()
    with pytest.raises(Refused, match="need --checkpoint-dir") as refusal:
        api.job_train(c_job("mlp"), train_options(resume=1))
    assert refusal.value.args[0] == INVALID_ARGUMENT


def test_a_ready_network_suits_the_data_in_a_loop_of_ones_own(cli):
    cli("train mlp --data t.csv --no-shuffle --optimizer sgd --out w.safetensors")
    expected = cli.predict("mlp --weights w.safetensors --data t.csv")["output"]

    ol.seed(0)
    tuner = ol.fine_tune.Tuner("mlp", threads=1)
    data = tuner.open_data("t.csv", label="kind")
    tuner.model(ol.optimizer.SGD(0.01)).fit(data, batch_size=64, shuffle=False, verbose=0)
    assert_array_equal(tuner.predict(data)["output"], expected)

    model = api.load(b"mlp")
    api.model_set_optimizer(model, optimizer_options(name=b"sgd"))
    data = api.result("data_open", model, b"t.csv", None)
    api.model_fit(model, data, fit_options(ordered=1))
    assert_array_equal(api.predict(model, data), expected)

    # The weights alone say how large the network is.
    ol.fine_tune.Tuner("mlp", weights="w.safetensors").export_onnx("w.onnx")
    assert_allclose(cli.predict("w.onnx --data t.csv")["output"], expected, atol=1e-6)


def test_ctrl_c_saves_before_it_is_raised():
    notes = []
    interrupt = AfterAnEpoch(lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        ol.job.train(
            "mlp", "t.csv", epochs=9, out="w.safetensors", callbacks=interrupt, on_note=notes.append
        )
    assert "the weights so far are in w.safetensors" in notes[-1]
    assert np.isfinite(ol.job.evaluate("mlp", "t.csv", weights="w.safetensors").results["loss"])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_callback_has_the_jobs_model():
    stopper = AfterAnEpoch(lambda: setattr(stopper.model, "stop_training", True))
    assert ol.job.train("mlp", "t.csv", epochs=9, callbacks=stopper, **ONE_THREAD).updates == 1


def test_freeze_takes_several_patterns():
    ol.job.train("model.onnx", "t.csv", epochs=1, freeze=["w1", "b."], out="w.safetensors")
    weights = ol.load("w.safetensors")
    changed = [name for name, value in tiny.CLASSIFIER.items() if (weights[name] != value).any()]
    assert changed == ["w2"]


def test_train_takes_the_compilers_switches(cli):
    line = "train mlp --data t.csv --disable recompute"
    cli(line)
    assert "both on and off" in cli(f"{line} --recompute", status=2)


def test_an_option_that_the_model_cannot_take_is_refused():
    with pytest.raises(ol.Error, match="--pool is for ONNX files"):
        ol.job.train("mlp", "t.csv", pool="mean")
    with pytest.raises(TypeError, match="epochs"):
        ol.job.evaluate("mlp", "t.csv", epochs=2)
