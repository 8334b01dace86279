"""The shared library, through ctypes."""

import ctypes as c
import json
import math
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import TYPES
from wordpiece import tokenizer_json

LIBRARY = tiny.BUILD / "liboarlock_c.so"
HEADER = (tiny.BUILD.parent / "include/oarlock/c_api.h").read_text()
INVALID_ARGUMENT, FAILED, CANCELLED, BUSY, OUT_OF_MEMORY = 1, 2, 3, 4, 5
TEXT, COUNT, FLAG, REAL, POINTER = c.c_char_p, c.c_int64, c.c_int32, c.c_double, c.c_void_p


def struct(**fields):
    """The layouts are written out here, so that a change to the header fails the tests."""
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


def options(**fields):
    made = struct(size=c.c_uint64, **fields)
    return lambda **values: c.byref(made(**{"size": c.sizeof(made)} | values))


Tensor = struct(dtype=FLAG, rank=FLAG, shape=c.POINTER(COUNT), data=POINTER)
Progress = struct(
    size=COUNT, epoch=COUNT, update=COUNT, updates=COUNT, loss=REAL, rate=REAL, eval_loss=REAL
)
OnProgress = c.CFUNCTYPE(FLAG, c.POINTER(Progress), POINTER)
ENDING = {"output": TEXT, "pool": TEXT, "classes": COUNT, "loss": TEXT}
model_options = options(
    **ENDING, tokenizer=TEXT, max_length=COUNT, weights=TEXT, seed=COUNT, threads=FLAG, stats=FLAG
)
optimizer_options = options(name=TEXT, learning_rate=REAL)
fit_options = options(
    **{"epochs": COUNT, "batch_size": COUNT, "eval_data": POINTER, "progress": OnProgress},
    **{"context": POINTER, "checkpoint_dir": TEXT, "every": COUNT, "resume": FLAG, "ordered": FLAG},
)


class Refused(Exception):  # noqa: N818
    pass


class Api:
    def __init__(self):
        self.library = c.CDLL(LIBRARY)
        self.library.oarlock_status_message.restype = TEXT

    def __getattr__(self, name):
        function = getattr(self.library, f"oarlock_{name}")
        function.restype = POINTER

        def checked(*arguments):
            paths = [bytes(item) if hasattr(item, "parts") else item for item in arguments]
            status = POINTER(function(*paths))
            code = self.library.oarlock_status_code(status)
            message = self.library.oarlock_status_message(status).decode()
            self.library.oarlock_status_free(status)
            if code:
                raise Refused(code, message)

        return checked

    def result(self, name, *arguments, kind=POINTER):
        result = kind()
        getattr(self, name)(*arguments, c.byref(result))
        return result

    def load(self, path, **values):
        return self.result("model_load", path, model_options(threads=1, **values))

    def data(self, *arrays):
        tensors = (Tensor * len(arrays))(*map(tensor, arrays))
        return self.result("data_from_tensors", tensors, COUNT(len(arrays)))

    def step(self, model, data):
        return self.result("model_step", model, data, kind=REAL).value

    def predict(self, model, data):
        outputs = self.result("model_predict", model, data, COUNT(0))
        found = self.result("outputs_get", outputs, COUNT(0), None, kind=Tensor)
        values = c.cast(found.data, c.POINTER(c.c_float))
        array = np.ctypeslib.as_array(values, found.shape[: found.rank]).copy()
        self.library.oarlock_outputs_free(outputs)
        return array


def tensor(array):
    shape = (COUNT * array.ndim)(*array.shape)
    return Tensor(TYPES[array.dtype.name], array.ndim, shape, array.ctypes.data)


api = Api()
X = np.random.default_rng(0).normal(size=(40, 4)).astype("float32")
LABEL = X[:, :3].argmax(1)


def test_it_exports_the_header_and_nothing_else():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY], text=True)
    exported = {line.split()[-1] for line in symbols.splitlines()}
    assert exported == set(re.findall(r"\b(oarlock_\w+)\(", HEADER))


def test_a_step_is_gradient_descent_and_prediction_follows_it(tmp_path):
    model, data = api.load(tiny.classifier(tmp_path)), api.data(X, LABEL)
    chances = np.exp(tiny.log_softmax(tiny.logits_of(X)))
    assert_allclose(api.predict(model, data), chances, atol=1e-6)
    api.model_freeze(model, b"w.|b1")
    api.model_set_optimizer(model, optimizer_options(name=b"sgd", learning_rate=2))
    assert_allclose(api.step(model, data), tiny.cross_entropy(tiny.logits_of(X), LABEL), rtol=1e-5)

    logits = tiny.logits_of(X) - 2 * (chances - np.eye(3)[LABEL]).mean(0)
    assert_allclose(api.predict(model, data), np.exp(tiny.log_softmax(logits)), atol=1e-6)
    accuracy = api.result("model_evaluate", model, data, COUNT(7), None, kind=REAL)
    assert accuracy.value == np.mean(logits.argmax(1) == LABEL)
    api.model_export(model, tmp_path / "tuned.onnx")
    tuned = api.load(tmp_path / "tuned.onnx")
    assert_allclose(api.predict(tuned, api.data(X)), api.predict(model, data), atol=1e-6)
    api.library.oarlock_model_free(model)
    api.library.oarlock_data_free(data)


def test_amounts_need_the_loss_mse(tmp_path):
    path, data = tiny.classifier(tmp_path, "Identity"), api.data(X, X[:, :3].copy())
    with pytest.raises(Refused, match="choose the loss mse"):
        api.step(api.load(path), data)
    wanted = ((tiny.logits_of(X) - X[:, :3]) ** 2).mean()
    assert_allclose(api.step(api.load(path, loss=b"mse"), data), wanted, rtol=1e-5)
    np.savez(tmp_path / "d.npz", x=X, label=X[:, :3])
    opened = api.result("data_open", api.load(path, loss=b"mse"), tmp_path / "d.npz", None)
    assert_allclose(api.step(api.load(path, loss=b"mse"), opened), wanted, rtol=1e-5)
    with pytest.raises(Refused, match="made for a model with the loss mse"):
        api.step(api.load(path), opened)


def test_a_checkpoint_brings_its_scaling(tmp_path):
    path, rows = tiny.classifier(tmp_path, "Identity"), tmp_path / "d.npz"
    np.savez(rows, x=X, label=np.arange(len(X)) % 3)
    tiny.Command(tmp_path)("train model.onnx --data d.npz --mean 5 --lr 0 --checkpoint-dir .")
    model = api.load(path)
    api.model_load_checkpoint(model, tmp_path / "last")
    found = api.predict(model, api.result("data_open", model, rows, None))
    assert_allclose(np.squeeze(found), tiny.logits_of(X - 5), atol=1e-5)


def test_a_checkpoint_holds_the_optimizer(tmp_path):
    path, data = tiny.classifier(tmp_path), api.data(X, LABEL)
    first, second = api.load(path, classes=4), api.load(path, classes=4, seed=1)
    api.step(first, data)
    api.model_save_checkpoint(first, tmp_path / "kept")
    api.model_load_checkpoint(second, tmp_path / "kept")
    third = api.load(path, weights=bytes(tmp_path / "kept.safetensors"))
    assert_array_equal(api.predict(third, data), api.predict(first, data))
    assert [api.step(first, data) for _ in "abc"] == [api.step(second, data) for _ in "abc"]


@pytest.mark.parametrize("from_thread", [False, True])
def test_a_cancelled_fit_resumes_with_the_same_bits(tmp_path, from_thread):
    path, data = tiny.classifier(tmp_path), api.data(X, LABEL)
    whole, parts, resumed = (api.load(path, classes=3) for _ in "abc")
    seen = []

    def on_progress(progress, _):
        now = progress.contents
        seen.append((now.epoch, now.update, now.updates, math.isnan(now.eval_loss)))
        if now.update == 4 and from_thread:
            with ThreadPoolExecutor() as pool:
                seen.append(pool.submit(api.step, parts, data).exception().args[0])
                pool.submit(api.library.oarlock_model_cancel, parts)
        return now.update == 4 and not from_thread

    run = {"epochs": 2, "batch_size": 16, "eval_data": data}
    kept = run | {"checkpoint_dir": bytes(tmp_path / "kept"), "resume": 1}
    api.model_fit(whole, data, fit_options(**run))
    with pytest.raises(Refused, match=f"{CANCELLED}, 'cancelled after 4"):
        api.model_fit(parts, data, fit_options(**kept, progress=OnProgress(on_progress)))
    assert seen[2:] == [(1, 3, 6, True), (1, 3, 6, False), (2, 4, 6, True), *[BUSY] * from_thread]
    api.model_fit(resumed, data, fit_options(**kept))
    assert_array_equal(api.predict(resumed, data), api.predict(whole, data))


def test_models_on_several_threads_do_not_meet(tmp_path):
    path, data = tiny.classifier(tmp_path), api.data(X, LABEL)

    def tuned(_):
        model = api.load(path, classes=3)
        api.model_fit(model, data, fit_options(epochs=3, batch_size=7))
        return api.predict(model, data)

    with ThreadPoolExecutor(4) as pool:
        for result in list(pool.map(tuned, range(8))):
            assert_array_equal(result, tuned(0))


def test_text_from_a_table_and_from_memory(tmp_path):
    (tmp_path / "tokenizer.json").write_text(tokenizer_json())
    (tmp_path / "t.csv").write_text("text,label\ngood boat,yes\nbad,no\n")
    model = api.load(tiny.encoder(tmp_path), pool=b"mean", classes=2, tokenizer=bytes(tmp_path))
    table = api.result("data_open", model, tmp_path / "t.csv", None)
    texts = api.result("data_from_texts", model, (TEXT * 2)(b"good boat", b"bad"), COUNT(2), None)
    assert_array_equal(api.predict(model, texts), api.predict(model, table))
    described = json.loads(api.result("model_describe", model, kind=TEXT).value)
    assert described["schema"]["classes"] == ["no", "yes"]
    assert b"attention_mask" in api.result("model_take_notes", model, kind=TEXT).value
    with pytest.raises(Refused, match="not UTF-8"):
        api.result("data_from_texts", model, (TEXT * 1)(b"\xff"), COUNT(1), None)


def test_null_is_refused_by_every_function():
    functions = re.findall(r"oarlock_status\* oarlock_(\w+)\(([^)]*)\)", HEADER)
    assert len(functions) > 12
    for name, parameters in functions:
        with pytest.raises(Refused, match=rf"\({INVALID_ARGUMENT},"):
            getattr(api, name)(*[None] * len(parameters.split(",")))
    for name in ["model_free", "data_free", "outputs_free", "status_free", "model_cancel"]:
        getattr(api.library, f"oarlock_{name}")(None)


def test_errors_have_a_code_and_a_cause_and_change_nothing(tmp_path):
    path = tiny.classifier(tmp_path)
    model, data = api.load(path), api.data(X, LABEL)
    before = api.predict(model, data)
    newer = options(name=TEXT, known=COUNT * 6, unknown=COUNT)
    api.model_set_optimizer(model, newer())
    for call, code, words in [
        (lambda: api.load(tmp_path / "absent.onnx"), FAILED, "absent.onnx"),
        (lambda: api.load(path, loss=b"hinge"), FAILED, "hinge"),
        (lambda: api.load(path, classes=10**12), OUT_OF_MEMORY, "are available"),
        (lambda: api.load(path, size=0), INVALID_ARGUMENT, "size"),
        (lambda: api.model_set_optimizer(model, newer(unknown=1)), INVALID_ARGUMENT, "version"),
        (lambda: api.model_freeze(model, b"("), FAILED, "regular expression"),
        (lambda: api.model_fit(model, data, fit_options(epochs=-1)), INVALID_ARGUMENT, "epochs"),
        (lambda: api.model_fit(model, None, None), INVALID_ARGUMENT, "data is null"),
        (lambda: api.step(model, api.data(X)), FAILED, "labels"),
        (lambda: api.step(model, api.data(X, LABEL + 3)), FAILED, "outside"),
        (lambda: api.data(X, LABEL[1:]), FAILED, "40 and 39"),
    ]:
        with pytest.raises(Refused, match=rf"\({code},.*{words}"):
            call()
    assert_array_equal(api.predict(model, data), before)


def test_the_example_in_c(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.tile(X, (8, 1)), label=np.tile(X[:, 0] > 0, 8))
    words = [tiny.BUILD / "examples/fine_tune", tiny.classifier(tmp_path), "data.npz", "2"]
    done = subprocess.run([*words, "tuned.onnx"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    chances = tiny.Command(tmp_path).predict("tuned.onnx --data data.npz")["y"]
    accuracy = np.mean(chances[:40].argmax(1) == (X[:, 0] > 0))
    assert accuracy > 0.9
    assert done.stdout.split()[-1] == f"{accuracy:.3f}"
