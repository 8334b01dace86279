"""The command, Python and C time and inspect the same step, and write the same report."""

import ctypes as c
import json
import math
import signal
from html.parser import HTMLParser

import numpy as np
import pytest
import tiny_models as tiny
from onnx_files import node
from test_c_api import (
    COUNT,
    FAILED,
    FLAG,
    INVALID_ARGUMENT,
    LABEL,
    POINTER,
    REAL,
    TEXT,
    Refused,
    X,
    api,
    model_options,
    options,
)

import oarlock as ol

TIMES = ("step_ms", "compile_ms", "first_step_s", "peak_mib")
THREADS = model_options(threads=1)
ONE_THREAD = c.cast(THREADS, POINTER)
job = options(model=TEXT, model_options=POINTER, data=TEXT, data_options=POINTER, batch_size=COUNT)
step_options = options(
    length=COUNT, freeze=TEXT, amp=TEXT, amp_dtype=TEXT, enable=TEXT, disable=TEXT, budget=REAL
)
bench_options = options(seconds=REAL, trace=TEXT, profile=FLAG, as_text=FLAG)
inspect_options = options(dot=TEXT, train=FLAG, as_text=FLAG)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.classifier(tmp_path)
    tiny.encoder(tmp_path)
    return tiny.Command(tmp_path)


def from_c(name, *arguments):
    text = api.result(f"job_{name}", *arguments)
    result = c.string_at(text).decode()
    api.library.oarlock_text_free(text)
    return result


def timeless(found):
    return {name: value for name, value in found.items() if name not in TIMES}


@pytest.mark.parametrize("model", ["mlp", "model.onnx"])
def test_all_three_run_the_same_steps(cli, model):
    expected = timeless(cli.json(f"bench {model} --seconds 0 --batch-size 3"))
    for _ in range(2):
        ol.seed(0)
        found = ol.profiling.bench(model, seconds=0, batch_size=3, place=ol.CPUPlace(1))
        assert timeless(found.to_dict()) == expected
    assert (found.loss, found.steps, found.kernel_ms) == (expected["loss"], 5, [])
    wanted = job(model=model.encode(), model_options=ONE_THREAD, batch_size=3)
    in_c = json.loads(from_c("bench", wanted, None, bench_options(seconds=1e-12)))
    assert timeless(in_c) == expected


def test_the_loss_and_the_flops_are_those_of_the_model(cli, tmp_path):
    nodes, weights = [node("MatMul", "x w", "y")], {"w": np.zeros((4, 7), "float32")}
    path = tiny.write_model(tmp_path / "zeros.onnx", {"x": ["N", 4]}, nodes, weights)
    found = ol.profiling.bench(path, seconds=0, profile=True, trace="trace.json")
    # Six updates at a rate of 1e-4 leave all classes about equally likely.
    assert found.loss == pytest.approx(math.log(7), abs=5e-3)
    assert found.to_dict()["flops"] == 2 * 2 * 8 * 4 * 7
    names = [kernel.name for kernel in found.plan.kernels]
    assert [row["name"] for row in found.to_dict()["profile"]] == names
    assert [row["ms"] for row in found.to_dict()["profile"]] == found.kernel_ms
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == names
    assert "kernels by kind" in str(found)


def test_all_three_plan_the_same_step(cli):
    flags = "--train --length 5 --freeze words --amp O1 --disable memory_optimize"
    expected = timeless(cli.json(f"inspect encoder.onnx {flags}"))
    assert expected != timeless(cli.json("inspect encoder.onnx --train --length 5"))
    strategy = ol.static.BuildStrategy()
    strategy.memory_optimize = False
    same = {"length": 5, "freeze": "words", "amp": "O1", "build_strategy": strategy}
    found = ol.profiling.inspect("encoder.onnx", train=True, place=ol.CPUPlace(1), **same)
    assert timeless(found.to_dict()) == expected
    assert found.weights == sum(weight.size for weight in tiny.ENCODER.values())
    assert found.contents["inputs"] == expected["inputs"]

    step = step_options(length=5, freeze=b"words", amp=b"O1", disable=b"memory_optimize")
    wanted = job(model=b"encoder.onnx", model_options=ONE_THREAD)
    assert (
        timeless(json.loads(from_c("inspect", wanted, step, inspect_options(train=1)))) == expected
    )
    text = from_c("inspect", wanted, step, inspect_options(train=1, as_text=1))
    assert text.split("batch size 8")[0] == str(found).split("batch size 8")[0]


def test_a_ready_network_takes_its_weights(cli):
    np.savez("data.npz", x=X, label=LABEL)
    cli("train mlp --data data.npz --out w.safetensors")
    weights = ol.load("w.safetensors")
    # With these, every sample's scores are the last bias, which gives a loss of 0 or 1000.
    marked = {name: np.zeros_like(value) for name, value in weights.items()}
    marked[max(name for name in marked if name.endswith("bias"))][0] = 1000
    ol.save(marked, "marked.safetensors", metadata=ol.read_checkpoint("w.safetensors")[1])
    assert ol.profiling.bench("mlp", weights="marked.safetensors", seconds=0).loss > 100


def test_it_leaves_the_callers_programs_and_weights_alone(cli):
    tuner = ol.fine_tune.Tuner("model.onnx")
    before = str(ol.static.default_main_program()), str(ol.static.default_startup_program())
    for model in ("mlp", "model.onnx"):
        ol.profiling.bench(model, seconds=0)
    assert before == (
        str(ol.static.default_main_program()),
        str(ol.static.default_startup_program()),
    )
    np.testing.assert_array_equal(tuner.network.state_dict()["w1"], tiny.CLASSIFIER["w1"])


@pytest.mark.parametrize("model", [{"model": "mlp"}, {"model": "model.onnx", "classes": 5}])
def test_the_callers_guards_change_nothing(cli, model):
    ol.seed(0)
    expected = ol.profiling.bench(**model, seconds=0).loss
    main, startup = ol.static.Program(), ol.static.Program()
    empty = str(main)
    with ol.static.program_guard(main, startup):
        ol.seed(0)
        assert ol.profiling.bench(**model, seconds=0).loss == expected
    assert (str(main), str(startup)) == (empty, empty)


def test_a_signal_ends_a_long_benchmark():
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            ol.profiling.bench("mlp", seconds=1e9)
    finally:
        signal.signal(signal.SIGALRM, before)


def test_a_refused_file_lists_its_cuts_in_every_language(cli, tmp_path):
    nodes = [node("Tanh", "x", "usable"), node("Wibble", "usable", "y")]
    path = tiny.write_model(tmp_path / "odd.onnx", {"x": ["N", 4]}, nodes, {})
    with pytest.raises(ol.Error, match=r"(?s)Wibble.*values to cut at.*usable"):
        ol.profiling.inspect(path)
    with pytest.raises(Refused, match="values to cut at") as caught:
        from_c("inspect", job(model=b"odd.onnx"), None, None)
    assert caught.value.args[0] == FAILED


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"seconds": math.inf}, "seconds"),
        ({"seconds": -1}, "seconds"),
        ({"length": 0}, "length"),
        ({"length": 3}, "no free size"),
        ({"batch_size": 0}, "batch"),
        ({"trace": "model.onnx"}, "would replace"),
    ],
)
def test_wrong_options_are_refused(cli, wrong, words):
    with pytest.raises(ol.Error, match=words):
        ol.profiling.bench("model.onnx", **{"seconds": 0} | wrong)


@pytest.mark.parametrize(
    ("wanted", "step"),
    [
        ({"data": b"data.npz"}, {}),
        ({}, {"enable": b"turbo"}),
        ({}, {"enable": b"recompute,winograd", "disable": b"winograd"}),
        ({}, {"length": -1}),
    ],
)
def test_wrong_calls_from_c_are_refused(wanted, step):
    with pytest.raises(Refused) as caught:
        from_c("inspect", job(model=b"mlp", **wanted), step_options(**step), None)
    assert caught.value.args[0] == INVALID_ARGUMENT


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.texts.append(data)


def test_fit_reports_any_metric_and_keeps_its_name_as_text(tmp_path):
    def page(name):
        network = ol.nn.Linear(4, 3)
        model = ol.Model(network)
        optimizer = ol.optimizer.SGD(0.1, parameters=network.parameters())
        model.prepare(optimizer, ol.nn.CrossEntropyLoss(), ol.metric.Accuracy(name=name))
        data = ol.io.TensorDataset([X, LABEL])
        report = ol.callbacks.HtmlReport(tmp_path / "r.html", name)
        model.fit(data, data, batch_size=16, verbose=0, callbacks=report)
        return Page(tmp_path / "r.html")

    odd = "\"><script src='x'>{0}&lt;"
    assert {odd, f"{odd} in evaluation", "Memory plan"} <= set(page(odd).texts)
    assert page(odd).tags == page("plain").tags


def test_fit_in_c_writes_the_report(cli, tmp_path):
    earlier = dict.fromkeys(["epochs", "batch_size", "eval", "progress", "context", "dir"], COUNT)
    fit_options = options(**earlier, every=COUNT, resume=FLAG, ordered=FLAG, report=TEXT)
    model, data = api.load(b"model.onnx"), api.data(X, LABEL)
    api.model_fit(model, data, fit_options(batch_size=10, report=b"r.html"))
    assert any(text.startswith("4 updates.") for text in Page(tmp_path / "r.html").texts)
