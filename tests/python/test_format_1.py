"""What the first release wrote must open for good: see tests/fixtures/format_1/README.md."""

import csv
import hashlib
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol

FILES = Path(__file__).parents[1] / "fixtures/format_1"
DTYPES = {"F32": "float32", "F64": "float64", "F16": "float16", "I64": "int64", "I32": "int32"}
DTYPES |= {"U8": "uint8", "BOOL": "bool"}
ROWS = np.sin(np.arange(88) ** 2).reshape(22, 4).astype("float32")
LABELS = ROWS[:, :3].argmax(1)
# Other processors round otherwise.
ROUNDING = 1e-4

COMMANDS = {
    "lenet": "lenet --data images.npz --optimizer sgd --lr 0.2 --report r.html",
    "tuning": "model.onnx --data table.csv --classes 2 --standardize --lr 0.05 --warmup 9",
}


def recorded(key):
    return json.loads((FILES / "recorded.json").read_text())[key]


def header_of(path):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:start]), content[start:]


def stored(path):
    """The tensors, read without Oarlock."""
    header, data = header_of(path)
    del header["__metadata__"]
    return {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], DTYPES[entry["dtype"]]).reshape(
            entry["shape"]
        )
        for name, entry in header.items()
    }


def assert_holds(tensors, path):
    for name, value in stored(path).items():
        assert_array_equal(tensors[name], value, name, strict=True)


def losses_in(log):
    return [json.loads(line)["loss"] for line in log.read_text().splitlines()]


def network():
    first = ol.nn.Linear(4, 6, bias_attr=False)
    return ol.nn.Sequential(first, ol.nn.BatchNorm1D(6), ol.nn.Dropout(0.25), ol.nn.Linear(6, 3))


def fit(kind, folder, callback):
    model = ol.Model(network())
    watchers = [ol.callbacks.JsonLog(folder / "log"), callback]
    if kind == "scheduled":
        optimizer, amp = ol.optimizer.AdamW(ol.optimizer.lr.ExponentialDecay(0.1, 0.9)), None
        watchers.append(
            ol.callbacks.EarlyStopping(patience=5, verbose=0, restore_best_weights=True)
        )
    else:
        optimizer, amp = (
            ol.optimizer.Momentum(0.1),
            {"level": "O1", "dtype": "float16", "init_loss_scaling": 64},
        )
        watchers.append(ol.callbacks.ReduceLROnPlateau(patience=1, verbose=0))
    model.prepare(optimizer, ol.nn.CrossEntropyLoss(), ol.metric.Accuracy(), amp)
    data = ol.io.TensorDataset([ROWS, LABELS])
    merged = 1 if kind == "scheduled" else 2
    options = {"callbacks": watchers, "accumulate_grad_batches": merged, "resume": folder}
    return model.fit(data, data, batch_size=6, epochs=3, verbose=0, **options)


class Stop(ol.callbacks.Callback):
    """Once so many updates are done."""

    def __init__(self, updates):
        self.updates = updates

    def on_train_batch_end(self, step, logs):
        if self.params["updates"] == self.updates:
            self.model.save_and_stop()


def write_inputs(folder):
    tiny.classifier(folder)
    images = np.sin(np.arange(22 * 144) ** 2).reshape(22, 12, 12).astype("float32")
    np.savez(folder / "images.npz", image=images, label=LABELS)
    with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [[*row, "größer" if row[0] > 0 else "small"] for row in ROWS]
        csv.writer(file).writerows([["a", "b", "c", "d", "size"], *rows])


def train(folder, kind, flags):
    return tiny.Command(folder).losses(
        f"{COMMANDS[kind]} --batch-size 8 --checkpoint-dir . {flags}"
    )


def test_the_files_are_those_of_the_first_release():
    names = {path.name for path in FILES.iterdir()} - {"README.md", "recorded.json"}
    sums = {name: hashlib.sha256((FILES / name).read_bytes()).hexdigest() for name in names}
    assert sums == recorded("sha256")


@pytest.mark.parametrize("path", sorted(FILES.glob("*.safetensors")), ids=lambda path: path.stem)
def test_every_value_is_read_exactly(path):
    tensors, metadata = ol.read_checkpoint(path)
    assert tensors.keys() == stored(path).keys()
    assert_holds(tensors, path)
    written = header_of(path)[0]["__metadata__"]
    assert written["oarlock.version"] == "1"
    assert metadata == {
        key: text for key, text in written.items() if not key.startswith("oarlock.")
    }


@pytest.mark.parametrize("kind", ["scheduled", "plateau"])
def test_fit_takes_up_all_of_its_state(tmp_path, kind):
    """Has the resumed run save again before it makes a step."""

    class SaveAgain(ol.callbacks.Callback):
        def on_train_begin(self, logs):
            (tmp_path / "last.safetensors").unlink()

        def on_epoch_begin(self, epoch, logs):
            self.model.save_and_stop()

    path = FILES / f"{kind}.safetensors"
    assert stored(path)["@run.sample"] == 12
    shutil.copy(path, tmp_path / "last.safetensors")
    (tmp_path / "log").write_text(" " * 9999)
    fit(kind, tmp_path, SaveAgain())
    assert_holds(ol.load(tmp_path / "last.safetensors"), path)


def test_fit_goes_on_with_the_recorded_losses(tmp_path):
    shutil.copy(FILES / "scheduled.safetensors", tmp_path / "last.safetensors")
    assert fit("scheduled", tmp_path, Stop(None)).updates == 12
    assert_allclose(losses_in(tmp_path / "log"), recorded("scheduled"), ROUNDING)


def adam_of_a_new_process():
    with ol.utils.unique_name.guard():
        optimizer = ol.optimizer.Adam(ol.optimizer.lr.StepDecay(0.1, 1))
        optimizer.minimize((network()(ol.static.data("x", [None, 4])) ** 2).mean())
    ol.static.Executor().run(ol.static.default_startup_program())
    return optimizer


def test_an_optimizer_finds_its_state_under_the_made_up_names():
    optimizer = adam_of_a_new_process()
    optimizer.set_state_dict(ol.load(FILES / "optimizer.safetensors"))
    assert_holds(optimizer.state_dict(), FILES / "optimizer.safetensors")


@pytest.mark.parametrize("kind", COMMANDS)
def test_the_command_goes_on_with_the_recorded_losses(tmp_path, kind):
    write_inputs(tmp_path)
    shutil.copy(FILES / f"{kind}.safetensors", tmp_path / "last.safetensors")
    assert_allclose(train(tmp_path, kind, "--resume --epochs 3"), recorded(kind), ROUNDING)
    if kind == "lenet":
        curve = ol.load(tmp_path / "last.safetensors")["@run.callbacks.Curves.0.train loss"]
        assert_array_equal(curve[:, 0], np.arange(1, 10))


def test_a_finished_run_keeps_its_accuracy_and_knows_the_size_of_its_data(tmp_path):
    write_inputs(tmp_path)
    shutil.copy(FILES / "lenet.safetensors", tmp_path / "last.safetensors")
    line = f"train {COMMANDS['lenet']} --checkpoint-dir . --resume"
    tiny.Command(tmp_path)(line)
    accuracy = stored(FILES / "lenet.safetensors")["@run.train_logs.accuracy"]
    assert f"accuracy {accuracy:.2%}" in (tmp_path / "r.html").read_text()
    assert "22 samples, and not 11" in tiny.Command(tmp_path)(f"{line} --eval-split 0.5", status=1)


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("lenet", "lenet --data images.npz --weights lenet.safetensors"),
        ("tuning", "model.onnx --data table.csv --weights tuning.safetensors"),
        ("tuning", "tuned.onnx --data table.csv"),
    ],
)
def test_the_metadata_stands_in_for_the_flags(tmp_path, kind, line):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)
    write_inputs(tmp_path)
    loss = tiny.Command(tmp_path).json(f"eval {line}")["loss"]
    assert_allclose(loss, recorded(f"{kind} eval"), ROUNDING)


def test_an_export_keeps_its_weights_and_its_schema(tmp_path):
    weights = dict(ol.onnx.load(FILES / "tuned.onnx").named_parameters())
    assert weights.keys() == {"w1", "b1", "head.weight", "head.bias"}
    for name, value in ol.onnx.load(FILES / "tuned.onnx").state_dict().items():
        assert_array_equal(value, stored(FILES / "tuning.safetensors")[name])
    shutil.copy(FILES / "tuned.onnx", tmp_path)
    contents = tiny.Command(tmp_path).json("inspect tuned.onnx")
    schema = contents["schema"]
    assert (contents["loss"], schema["label"]) == ("cross_entropy", "size")
    assert (schema["columns"], schema["classes"]) == (list("abcd"), ["größer", "small"])
    assert_allclose([schema["mean"], schema["std"]], [ROWS.mean(0), ROWS.std(0)], atol=1e-6)


def with_metadata(source, path, changes):
    """A copy whose header has the checksum that docs/checkpoints.md describes."""
    header, data = header_of(source)
    metadata = header["__metadata__"] = header["__metadata__"] | changes
    del metadata["oarlock.crc32"]
    lines = [f"{name}\n{x.dtype}{list(x.shape)}\n" for name, x in sorted(stored(source).items())]
    lines += [f"{key}\n{text}\n" for key, text in sorted(metadata.items())]
    metadata["oarlock.crc32"] = f"{zlib.crc32(''.join(lines).encode()):08x}"
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def test_an_added_key_is_ignored_and_a_newer_version_is_refused(tmp_path):
    source = FILES / "dtypes.safetensors"
    assert_holds(ol.load(with_metadata(source, tmp_path / "a", {"oarlock.new": "x"})), source)
    with pytest.raises(ol.Error, match=r"format version 99.*use a newer Oarlock"):
        ol.load(with_metadata(source, tmp_path / "b", {"oarlock.version": "99"}))


def test_a_users_metadata_is_not_taken_for_the_tuners(tmp_path):
    write_inputs(tmp_path)
    ol.save(tiny.CLASSIFIER, tmp_path / "w.safetensors", metadata={"classes": "cat,dog,eel"})
    np.savez(tmp_path / "data.npz", x=ROWS, label=LABELS)
    figures = tiny.Command(tmp_path).json("eval model.onnx --data data.npz --weights w.safetensors")
    assert_allclose(figures["loss"], tiny.cross_entropy(tiny.logits_of(ROWS), LABELS), 1e-5)
