"""The command on full disks, closed pipes, files that were cut short, and too little memory."""

import gzip
import json
import os
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_array_equal
from PIL import Image

import oarlock as ol

TRAIN = "train model.onnx --data data.npz --batch-size 2 --epochs 3"
OLD = b"an earlier result"


class Site:
    """A folder with a model and its data, and a temporary folder of its own."""

    def __init__(self, root, rng):
        self.folder, self.temporary = root / "work", root / "tmp"
        self.folder.mkdir()
        self.temporary.mkdir()
        x = rng.normal(size=(200, 4)).astype("float32")
        np.savez(self / "data.npz", x=x, label=x[:, :3].argmax(1))
        tiny.classifier(self.folder)

    def __truediv__(self, name):
        return self.folder / name

    def start(self, line, limits=None, **streams):
        def limit():
            for kind, most in (limits or {}).items():
                resource.setrlimit(kind, (most, most))

        return subprocess.Popen(
            [tiny.BUILD / "oarlock", *line.split(), "--threads", "1"],
            cwd=self.folder,
            env=os.environ | {"TMPDIR": str(self.temporary)},
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "preexec_fn": limit} | streams,
        )

    def run(self, line, *words, status=1, **options):
        """Returns standard output. `words` are wanted in standard error."""
        process = self.start(line, **options)
        out, self.errors = process.communicate(timeout=120)
        assert process.returncode == status, self.errors
        assert all(word in self.errors for word in words), self.errors
        assert not list(self.folder.rglob(".*"))
        return out

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def assert_trained(self, path):
        self.run(f"{TRAIN} --out whole.safetensors", status=0)
        got = ol.load(self / path)
        for name, value in ol.load(self / "whole.safetensors").items():
            assert_array_equal(got[name], value)

    def rescued(self):
        (path,) = re.findall("the weights are in (.*), for --weights", self.errors)
        assert set(self.temporary.iterdir()) <= {Path(path)}
        return path


@pytest.fixture
def site(tmp_path, rng):
    return Site(tmp_path, rng)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def disk_of(size):
    return {resource.RLIMIT_FSIZE: size}


@pytest.mark.parametrize("flag", ["--out", "--log", "--report", "--checkpoint-dir"])
@pytest.mark.parametrize(
    "path",
    ["/proc/a.onnx", "data.npz/a.onnx", "full.onnx", "a" * 300 + ".onnx"],
    ids=["read-only", "under a file", "full device", "too long"],
)
def test_a_place_that_cannot_be_written_is_found_before_training(site, flag, path):
    (site / "full.onnx").symlink_to("/dev/full")
    assert site.run(f"{TRAIN} {flag} {path}", "cannot write", path) == ""


@pytest.mark.parametrize(
    ("flags", "room"),
    [
        ("--out old.onnx", 100),
        ("--checkpoint-dir .", 100),
        ("--log old", 0),
        ("--report old.html", 0),
    ],
)
def test_a_full_disk_is_found_before_training(site, flags, room):
    for name in ("old", "old.html", "old.onnx", "last.safetensors"):
        (site / name).write_bytes(OLD)
    before = site.files()
    assert site.run(f"{TRAIN} {flags}", "cannot write", "too large", limits=disk_of(room)) == ""
    assert site.files() == before


@pytest.mark.parametrize(
    "line",
    [
        "predict model.onnx --data data.npz --out old.csv",
        "predict model.onnx --data data.npz --out old.npz",
        "inspect model.onnx --dot old.dot",
        "bench model.onnx --seconds 0 --trace old.json",
    ],
)
def test_a_disk_that_fills_up_leaves_the_old_file(site, line):
    name = line.split()[-1]
    (site / name).write_bytes(b'{"traceEvents": []}' if "--trace" in line else OLD)
    before = site.files()
    site.run(line, "cannot write", name, "too large", limits=disk_of(100))
    assert site.files() == before


def test_a_log_and_a_report_that_fail_cost_no_weights(site):
    (site / "old.html").write_bytes(OLD)
    line = f"{TRAIN} --log log --report old.html --out w.safetensors"
    site.run(line, "cannot write log", "cannot write 'old.html'", limits=disk_of(3000))
    assert (site / "old.html").read_bytes() == OLD
    steps = [json.loads(text)["step"] for text in (site / "log").read_text().splitlines()]
    assert 10 < steps[-1] == len(steps) < 100
    site.assert_trained("w.safetensors")


def test_a_last_checkpoint_that_fails_costs_no_weights(site):
    site.run(TRAIN.replace("--epochs 3", "--epochs 2 --checkpoint-dir run"), status=0)
    before = (site / "run/last.safetensors").read_bytes()
    line = f"{TRAIN} --checkpoint-dir run --resume"
    site.run(f"{line} --out w.safetensors", "last.safetensors", limits=disk_of(3000))
    assert (site / "run/last.safetensors").read_bytes() == before
    site.assert_trained("w.safetensors")
    site.run(line, "last.safetensors", limits=disk_of(3000))
    site.assert_trained(site.rescued())


def test_an_earlier_checkpoint_that_fails_stops_the_run_and_spares_out(site):
    (site / "old.onnx").write_bytes(OLD)
    line = f"{TRAIN} --checkpoint-dir run --out old.onnx"
    site.run(line, "last.safetensors", "stopped after 100 updates", limits=disk_of(3000))
    assert (site / "old.onnx").read_bytes() == OLD
    site.run(f"eval model.onnx --data data.npz --weights {site.rescued()}", status=0)


@pytest.mark.parametrize("name", ["w.onnx", "w.safetensors"])
def test_weights_whose_folder_has_gone_are_kept_elsewhere(site, name):
    (site / "out").mkdir()
    os.mkfifo(site / "log")
    with site.start(f"{TRAIN} --out out/{name} --log log") as process:
        # The run has checked --out, and now waits for the log to be opened.
        assert any("samples to train on" in line for line in process.stderr)
        (site / "out").rmdir()
        (site / "out").write_bytes(OLD)
        (site / "log").read_text()
        site.errors = process.stderr.read()
    assert process.returncode == 1
    site.assert_trained(site.rescued())


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_closed_pipe_costs_no_weights(site, closed_pipe, stream):
    words = ["standard output: Broken pipe"] if stream == "stdout" else []
    site.run(f"{TRAIN} --out w.safetensors", *words, **{stream: closed_pipe})
    site.assert_trained("w.safetensors")


def test_closed_streams_do_not_end_up_in_the_log(site):
    streams = {"stdout": None, "stderr": None, "preexec_fn": lambda: os.closerange(0, 3)}
    site.run(f"{TRAIN} --log log", **streams)
    assert len([json.loads(line) for line in (site / "log").read_text().splitlines()]) == 300


@pytest.mark.parametrize(
    "line",
    [
        "train model.onnx --data data.npz --epochs 1000000000",
        "eval model.onnx --data data.npz --json",
        "inspect model.onnx",
        "bench model.onnx --seconds 0",
        "train --help",
    ],
)
def test_results_that_cannot_be_written_are_an_error(site, closed_pipe, line):
    site.run(line, "standard output: Broken pipe", stdout=closed_pipe)
    with Path("/dev/full").open("w") as full:
        site.run(line, "standard output: No space left", stdout=full)


def test_a_graph_can_go_down_a_pipe(site):
    assert site.run("inspect mlp --dot /dev/stdout", status=0).startswith("digraph")


def test_the_library_installs_no_signal_handler(python):
    script = """
import re
import numpy as np
def handled():
    # Those from 32 on are the C library's own.
    masks = re.findall(r"Sig(?:Cgt|Ign):\\s*(\\w+)", open("/proc/self/status").read())
    return [int(mask, 16) % 2**31 for mask in masks]
import signal
for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
before = handled()
import oarlock as ol
class Watch(ol.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        print(handled() == before)
model = ol.Model(ol.nn.Linear(1, 1))
model.prepare(ol.optimizer.SGD(0.1), ol.nn.MSELoss())
model.fit(ol.io.TensorDataset([np.ones((2, 1), "float32")] * 2), verbose=0, callbacks=[Watch()])
"""
    assert python("-c", script) == "True\n"


def write_other_data(site):
    pixels = np.arange(160, dtype="uint8").reshape(10, 4, 4)
    (site / "idx").mkdir()
    (site / "idx/train-labels-idx1-ubyte").write_bytes(tiny.idx(np.arange(10, dtype="uint8") % 2))
    (site / "idx/train-images-idx3-ubyte.gz").write_bytes(gzip.compress(tiny.idx(pixels)))
    for name in ("a/1.png", "b/1.jpg"):
        (site / "photos" / name).parent.mkdir(parents=True)
        Image.fromarray(pixels.reshape(16, 10)).save(site / "photos" / name)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("model.onnx", TRAIN),
        ("data.npz", TRAIN),
        ("run/last.safetensors", f"{TRAIN} --checkpoint-dir run --resume --log log"),
        ("run/last.safetensors", f"{TRAIN} --weights run/last.safetensors"),
        ("idx/train-labels-idx1-ubyte", "train mlp --data idx"),
        ("idx/train-images-idx3-ubyte.gz", "train mlp --data idx"),
        ("photos/a/1.png", "train mlp --data photos"),
        ("photos/b/1.jpg", "train mlp --data photos"),
    ],
)
def test_a_file_that_was_cut_short_is_named_and_changes_nothing(site, name, line):
    write_other_data(site)
    site.run(f"{TRAIN} --checkpoint-dir run --log log --out old.onnx", status=0)
    whole = (site / name).read_bytes()
    for length in (0, 5, len(whole) // 2, len(whole) - 20 if "photos" in name else len(whole) - 1):
        (site / name).write_bytes(whole[:length])
        before = site.files()
        site.run(f"{line} --out old.onnx", Path(name).name)
        assert site.files() == before


def test_a_batch_too_large_is_refused_but_can_be_inspected(site):
    for model, batch in (("lenet", 10**9), ("model.onnx", 10**11)):
        line = f"inspect {model} --train --json --batch-size {batch}"
        assert json.loads(site.run(line, status=0))["arena_bytes"] > 2**40
    site.run(f"inspect lenet --batch-size {10**11}", "the limit is 2^44 elements")
    small = {resource.RLIMIT_DATA: 2**30}
    words = ("GiB of arena", "ulimit -d", "batch size", "recompute", "AMP")
    site.run("bench resnet18 --batch-size 2000", *words, limits=small)


def test_recompute_shrinks_the_arena_and_changes_no_loss(site):
    write_other_data(site)
    logs = []
    for flag in ("", "--recompute"):
        site.run(f"train mobilenetv2 --data idx --log log --report r.html {flag}", status=0)
        logs.append((site / "log").read_text())
        assert ('recompute_pass<td class="number">off' in (site / "r.html").read_text()) == (
            not flag
        )
    assert logs[0] == logs[1]
    plans = (
        site.run(f"inspect gpt --train --json {flag}", status=0) for flag in ("", "--recompute")
    )
    plain, recomputed = (json.loads(plan)["arena_bytes"] for plan in plans)
    assert recomputed < plain / 2


def test_the_reports_curves_do_not_grow_with_the_run(site):
    flags = "--batch-size 1 --epochs 25 --lr 0.5 --schedule linear --checkpoint-dir . --report r"
    site.run(f"train model.onnx --data data.npz {flags}", status=0)
    steps, rates, counts = ol.load(site / "last.safetensors")["@run.callbacks.Curves.0.rate"].T
    assert (len(counts), counts.sum()) == (625, 5000)
    np.testing.assert_allclose(rates / counts, 0.5 * (1 - (steps / counts - 1) / 5000), atol=1e-6)
