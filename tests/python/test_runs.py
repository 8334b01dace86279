"""A run loses no work, and is never passed off as another."""

import json
import os
import re
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import External, node
from PIL import Image
from tiny_runs import AfterAnEpoch, Rows, X, Y, classifier, command_in, data, files, fit

import oarlock as ol
from oarlock import callbacks, nn


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return command_in(tmp_path)


@pytest.mark.parametrize(
    "saving",
    [
        lambda: {"checkpoint_dir": "run"},
        lambda: {"save_dir": "run"},
        lambda: {"callbacks": [callbacks.ModelCheckpoint(save_dir="run/")]},
    ],
)
def test_a_folder_serves_one_model_and_one_live_run(saving):
    def with_callback(callback):
        options = saving()
        return options | {"callbacks": [callback, *options.get("callbacks", [])]}

    def second_run():
        with pytest.raises(ol.Error, match="in use by another run"):
            fit(**saving())

    model = classifier()
    fit(model=model, **with_callback(AfterAnEpoch(second_run)))
    # The same model goes on from its own weights, so it may replace its own files.
    fit(model=model, **with_callback(callbacks.JsonLog("log")))
    before = files()
    with pytest.raises(ol.Error, match="of an earlier run"):
        fit(**with_callback(callbacks.JsonLog("log")))
    assert files() == before

    classifier().save("other")
    model.load("other")
    with pytest.raises(ol.Error, match="of an earlier run"):
        fit(model=model, **saving())


def test_a_run_killed_before_its_first_checkpoint_starts_again():
    classifier().save("run/0")
    assert fit(save_dir="run", resume=True).updates == 5


def test_an_epoch_is_saved_before_its_evaluation_fails():
    whole = classifier()
    start = whole.network.state_dict()
    fit(model=whole, epochs=2)

    broken = classifier()
    broken.network.set_state_dict(start)
    with pytest.raises(ZeroDivisionError):
        fit(eval_data=Rows(lambda _: 1 / 0), model=broken, epochs=2, resume="run")
    assert ol.load("run/last.safetensors")["@run.updates"] == 5
    resumed = classifier()
    fit(eval_data=data(), model=resumed, epochs=2, resume="run")
    assert_array_equal(resumed.network.weight.numpy(), whole.network.weight.numpy())


@pytest.mark.parametrize(("error", "ends"), [(ValueError, 1), (KeyboardInterrupt, 0)])
def test_a_failed_evaluation_ends_the_run_in_order_but_ctrl_c_ends_it_at_once(error, ends):
    class Ending(callbacks.Callback):
        calls = 0

        def on_train_end(self, logs):
            self.calls += 1

    def row(_):
        raise error

    ending = Ending()
    with pytest.raises(error):
        fit(eval_data=Rows(row), callbacks=ending)
    assert ending.calls == ends


def test_a_second_fit_replaces_the_best_model_only_by_a_better_one():
    model = classifier()

    def best_after(rate, eval_data):
        model.prepare(ol.optimizer.SGD(rate), nn.CrossEntropyLoss())
        stopping = callbacks.EarlyStopping("loss", verbose=0)
        fit(eval_data=eval_data, model=model, save_dir="run", callbacks=stopping)
        return Path("run/best_model.safetensors").read_bytes()

    first, better = best_after(0.1, data()), best_after(0.1, data())
    assert better != first
    assert best_after(1e4, data()) == better
    # Results on other data cannot be compared, so both are kept.
    assert best_after(0.1, data(y=(Y + 1) % 3)) != better
    assert Path("run/earlier_best_model.safetensors").read_bytes() == better


def test_a_run_whose_folder_is_deleted_locks_it_again_or_leaves_it_to_another():
    fit(save_dir="run", epochs=2, callbacks=AfterAnEpoch(lambda: shutil.rmtree("run")))
    assert ol.load("run/last.safetensors")["@run.epoch"] == 2
    others = {}

    def take_over():
        shutil.rmtree("taken")
        fit(save_dir="taken")
        others.update(files())

    class InsideAnEpoch(callbacks.Callback):
        def on_train_batch_end(self, step, logs):
            if step == 1:
                take_over()

    with pytest.raises(ol.Error, match="another run has taken the folder"):
        fit(save_dir="taken", callbacks=InsideAnEpoch())
    assert files() == others


def test_a_model_that_is_given_other_weights_starts_another_run():
    model = classifier()
    first = model.network.state_dict()
    fit(model=model, save_dir="run")
    model.network.set_state_dict(first)
    with pytest.raises(ol.Error, match="of an earlier run"):
        fit(model=model, save_dir="run")


def test_a_run_keeps_its_folder_when_the_current_one_changes(tmp_path):
    Path("elsewhere").mkdir()
    fit(save_dir="run", epochs=2, callbacks=AfterAnEpoch(lambda: os.chdir(tmp_path / "elsewhere")))
    assert ol.load(tmp_path / "run/last.safetensors")["@run.epoch"] == 2
    assert ol.load(tmp_path / "run/final.safetensors")["@updates"] == 10
    assert not (tmp_path / "elsewhere/run/last.safetensors").exists()


def test_diverged_weights_are_not_exported():
    model = ol.Model(nn.Linear(4, 1))
    model.prepare(ol.optimizer.SGD(3e38), nn.MSELoss())
    model.train_batch([X], [X[:, :1] + 100])
    with pytest.raises(ol.Error, match="diverged"):
        model.save("m", training=False)
    assert not Path("m.onnx").exists()


@pytest.mark.parametrize("name", ["d.npz", "model.onnx", "link"])
def test_a_log_replaces_only_a_log(name):
    Path("link").symlink_to("d.npz")
    before = files()
    with pytest.raises(ol.Error, match="not a log"):
        fit(callbacks=callbacks.JsonLog(name))
    assert files() == before


def test_an_evaluation_is_drawn_at_the_step_of_its_weights():
    model = classifier()
    fit(eval_data=data(), model=model, epochs=2, callbacks=callbacks.TensorBoard("board"))
    model.save("trained")
    loaded = classifier()
    loaded.load("trained")
    for one in (model, loaded):
        one.evaluate(data(), verbose=0, callbacks=callbacks.TensorBoard("board"))
    steps = []
    for path in sorted(Path("board").iterdir()):
        rest = path.read_bytes()
        while rest:
            (size,) = struct.unpack("<Q", rest[:8])
            event, rest = rest[12 : 12 + size], rest[16 + size :]
            # The step follows a tag, eight bytes of time and another tag.
            steps += [event[10]] * (b"eval/acc" in event)
    assert steps == [5, 10, 10, 10]


def test_a_network_in_eval_mode_trains_in_training_mode_but_a_single_layer_stays():
    network = nn.Sequential(nn.BatchNorm1D(4), nn.Linear(4, 3))
    model = classifier(network)

    def moves_its_statistics():
        before = network.state_dict()["0._mean"]
        fit(model=model, batch_size=40)
        return not np.array_equal(network.state_dict()["0._mean"], before)

    network.eval()
    assert moves_its_statistics()
    assert_allclose(network.state_dict()["0._mean"], 0.1 * X.mean(0), atol=1e-6)
    assert not network[0].training
    network.train()
    network[0].eval()
    assert not moves_its_statistics()
    network.train()
    assert moves_its_statistics()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"eval_freq": 2}, "eval_freq has no effect"),
        ({"save_freq": 2}, "save_freq has no effect"),
        ({"save_freq": 2, "callbacks": callbacks.ModelCheckpoint(1, "run")}, "keeps its own"),
        ({"epochs": 2, "num_iters": 3}, "epochs has no effect"),
        ({"allow_new_data": True}, "allow_new_data has no effect"),
        ({"eval_data": data(), "eval_split": 0.5}, "not both"),
        ({"eval_split": 0.001}, "leaves none to evaluate on"),
        ({"callbacks": callbacks.LRScheduler()}, "not a schedule"),
        ({"eval_data": data(), "callbacks": callbacks.EarlyStopping("val_loss")}, "loss, acc"),
        ({"eval_data": data(), "callbacks": callbacks.ReduceLROnPlateau("auc")}, "loss, acc"),
        *(
            ({"train": ol.io.DataLoader(data(), batch_size=8, shuffle=True), name: value}, name)
            for name, value in [
                ("batch_size", 4),
                ("shuffle", False),
                ("drop_last", True),
                ("num_workers", 1),
            ]
        ),
    ],
)
def test_an_option_without_effect_is_refused_before_training(options, words):
    model = classifier()
    before = model.network.weight.numpy()
    with pytest.raises(ol.Error, match=words):
        fit(model=model, **options)
    assert_array_equal(model.network.weight.numpy(), before)


def test_a_loader_keeps_its_batch_size_in_evaluate_and_predict():
    loader = ol.io.DataLoader(data(), batch_size=8)
    for call in (classifier().evaluate, classifier().predict):
        with pytest.raises(ol.Error, match="batch_size has no effect"):
            call(loader, batch_size=4)


def accuracy(scores, labels, loss=None, topk=1):
    class Same(nn.Layer):
        def forward(self, x):
            return x * 1

    model = ol.Model(Same())
    model.prepare(None, loss, ol.metric.Accuracy(topk))
    return model.evaluate(data(scores, labels), 8, verbose=0)["acc"]


@pytest.mark.parametrize(
    ("loss", "axis", "one_hot"),
    [
        (None, 2, False),
        (nn.CrossEntropyLoss(), 2, False),
        (nn.CrossEntropyLoss(axis=1), 1, False),
        (nn.CrossEntropyLoss(axis=1, soft_label=True), 1, True),
        (nn.NLLLoss(), 1, False),
        (lambda x, y: nn.functional.cross_entropy(x.transpose([0, 2, 1]) / 2, y), 1, False),
    ],
)
def test_accuracy_takes_the_classes_where_the_loss_does(rng, loss, axis, one_hot):
    scores = rng.normal(size=(16, 3, 3)).astype("float32")
    labels = np.where(rng.random((16, 3)) < 0.8, scores.argmax(axis), 0)
    given = np.moveaxis(np.eye(3, dtype="float32")[labels], -1, axis) if one_hot else labels
    assert accuracy(scores, given, loss) == np.mean(scores.argmax(axis) == labels)


def test_scores_with_a_nan_are_wrong_for_every_k(run):
    scores = np.float32([[9, np.nan, 0], [np.nan, 1, 0], [np.inf, 1, -np.inf], [3, 2, 1]])
    for k in (1, 2, 3):
        assert accuracy(scores, np.zeros(4, int), topk=k) == 0.5
        assert run(ol.metric.accuracy(ol.to_tensor(scores), ol.zeros([4], "int64"), k)) == 0.5


def test_the_accuracy_has_one_name_in_the_library_and_one_in_the_command(cli):
    tuner = ol.fine_tune.Tuner("model.onnx")
    opened = tuner.open_data("d.npz")
    stopping = callbacks.EarlyStopping("acc", verbose=0)
    result = fit(opened, opened, tuner.model(ol.optimizer.SGD(0)), callbacks=stopping)
    shown = ""
    for line in ("train model.onnx --eval-data d.npz --lr 0 --log log", "eval model.onnx"):
        words = [tiny.BUILD / "oarlock", *line.split(), "--data", "d.npz", "--threads", "1"]
        done = subprocess.run(words, capture_output=True, text=True, check=True)
        shown += done.stdout + done.stderr
    logged = json.loads(Path("log").read_text().splitlines()[-1])
    printed = cli.json("eval model.onnx --data d.npz")
    expected = np.mean(tiny.logits_of(X).argmax(1) == Y)
    assert result.eval["acc"] == logged["accuracy"] == printed["accuracy"] == expected
    assert set(re.findall(r"\bacc\w*", f"{shown} {logged} {printed}")) == {"accuracy"}


def test_one_loss_for_two_outputs_names_the_cause():
    class TwoHeads(nn.Linear):
        def forward(self, x):
            return [super().forward(x)] * 2

    with pytest.raises(ol.Error, match="several outputs, give prepare a list"):
        fit(model=classifier(TwoHeads(4, 3)))


def start_endless(flags):
    words = f"train model.onnx --data d.npz --epochs 1000000000 --threads 1 --log live {flags}"
    Path("live").unlink(missing_ok=True)
    process = subprocess.Popen(
        [tiny.BUILD / "oarlock", *words.split()],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    while process.poll() is None and not (Path("live").exists() and Path("live").stat().st_size):
        time.sleep(0.005)
    return process


def test_ctrl_c_replaces_no_finished_file(cli):
    flags = "--out m.onnx --report r.html"
    cli(f"train model.onnx --data d.npz {flags}")
    for spare in ("unfinished", "unfinished-2"):
        before = {path: content for path, content in files().items() if path.name != "live"}
        process = start_endless(flags)
        process.send_signal(signal.SIGINT)
        assert f"the weights so far are in m.{spare}.onnx" in process.communicate()[1]
        assert before.items() <= files().items()
        assert "Unfinished" in Path(f"r.{spare}.html").read_text()
        cli(f"eval m.{spare}.onnx --data d.npz")


def test_a_signal_that_a_wrapper_repeats_still_saves():
    process = start_endless("--out m.onnx")
    for _ in range(20):
        process.send_signal(signal.SIGTERM)
        time.sleep(0.0001)
    assert "the weights so far are in m.onnx" in process.communicate()[1]
    assert process.returncode == 1


def test_a_hangup_saves_and_a_run_keeps_one_unfinished_report(cli):
    for _ in range(2):
        process = start_endless("--checkpoint-dir run --resume --report r.html")
        process.send_signal(signal.SIGHUP)
        told = process.communicate()[1]
        assert "--resume goes on" in told
    assert "resuming after" in told
    assert [path.name for path in Path().glob("*.html")] == ["r.html"]


@pytest.mark.parametrize(
    "line",
    [
        "train mlp --data d.npz --out run/last.safetensors",
        "train mlp --data d.npz --report model.onnx",
        "bench mlp --trace model.onnx",
        "inspect mlp --dot model.onnx",
        "train mlp --data d.npz --weights sharded --out sharded/1.safetensors",
    ],
)
def test_no_output_replaces_a_file_of_another_kind(cli, line):
    cli("train mlp --data d.npz --checkpoint-dir run")
    ol.save({"w": X}, "sharded/1.safetensors")
    Path("sharded/model.safetensors.index.json").write_text(
        '{"weight_map": {"w": "1.safetensors"}}'
    )
    before = files()
    assert "would replace" in cli(line, status=2)
    assert files() == before


def test_a_live_run_keeps_its_folder_and_its_log_and_a_killed_one_does_not(cli):
    line = "train model.onnx --data d.npz"
    with start_endless("--checkpoint-dir run") as process:
        try:
            assert "in use" in cli(f"{line} --checkpoint-dir run --resume", status=1)
            assert "in use" in cli(f"{line} --log live", status=1)
        finally:
            process.kill()
    cli(f"{line} --checkpoint-dir run --resume --log live")
    assert "--resume" in cli(f"{line} --checkpoint-dir run", status=1)


def test_a_log_on_standard_output_keeps_what_the_file_held():
    Path("job.out").write_text("started\n")
    words = ["train", "model.onnx", "--data", "d.npz", "--threads", "1", "--log", "/dev/stdout"]
    with Path("job.out").open("a") as out:
        subprocess.run([tiny.BUILD / "oarlock", *words], stdout=out, check=True)
    assert Path("job.out").read_text().startswith('started\n{"event": "step"')


def write_photos(rng):
    for split in ("train", "val"):
        for i in range(4):
            path = Path("photos", split, "ab"[i % 2], f"{i}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (16, 16), dtype="uint8")).save(path)


def test_a_bad_evaluation_sample_costs_neither_the_training_nor_an_earlier_model(cli, rng):
    write_photos(rng)
    pixels = rng.integers(0, 256, (4, 16, 16), dtype="uint8")
    np.savez("e.npz", x=pixels, label=[0, 1, 0, 1])
    line = "train mlp --data photos --eval-data e.npz --epochs 1 --out w.safetensors"
    cli(line)
    finished = Path("w.safetensors").read_bytes()
    bad = Path("e.npz")
    whole = bad.read_bytes()
    np.savez(bad, x=pixels, label=[0, 1, 0, -5])
    assert "w.unfinished.safetensors" in cli(line, status=1)
    assert Path("w.unfinished.safetensors").read_bytes() == finished

    line += " --seed 1 --checkpoint-dir run --resume"
    assert "--resume goes on" in cli(line, status=1)
    assert Path("w.safetensors").read_bytes() == finished
    bad.write_bytes(whole)
    assert "accuracy" in cli(line)
    shutil.move("photos", "moved")
    cli(line.replace("photos", "moved").replace("--epochs 1", "--epochs 2"))


@pytest.mark.parametrize(
    "line",
    [
        "train external.onnx --data d.npz --log w.safetensors",
        "train external.onnx --data d.npz --report hard.csv",
        "train external.onnx --data d.npz --out w.safetensors",
        "predict external.onnx --data d.npz --out hard.csv",
        "train mlp --data d.npz --weights . --report w.safetensors",
        "train mlp --data photos --report photos/val/a/0.png",
        "train mlp --data idx --report idx/train-labels-idx1-ubyte",
        "train mlp --data d.npz --checkpoint-dir . --report dangling",
    ],
)
def test_no_output_replaces_a_file_that_is_read_indirectly(cli, rng, line):
    write_photos(rng)
    Path("idx").mkdir()
    Path("idx/train-labels-idx1-ubyte").write_bytes(tiny.idx(np.zeros(2, "uint8")))
    Path("w.safetensors").write_bytes(X[:3].tobytes())
    weights = {"w": External((4, 3), {"location": "w.safetensors"})}
    tiny.write_model(Path("external.onnx"), {"x": ["N", 4]}, [node("MatMul", "x w", "y")], weights)
    os.link("w.safetensors", "hard.csv")
    Path("dangling").symlink_to("last.safetensors")
    before = files()
    assert "would replace" in cli(line, status=2)
    assert files() == before


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("train mlp --data photos --label kind", 1, "no label to choose"),
        ("train mlp --data photos --columns a", 1, "no inputs to choose"),
        ("train mlp --data d.npz --warmup 5 --schedule cosine", 1, "to the schedule"),
        ("train mlp --data d.npz --freeze .*", 1, "--freeze .* leaves no weight"),
        ("inspect mlp --recompute", 2, "--train"),
        ("inspect mlp --freeze .*bias", 2, "--train"),
    ],
)
def test_a_flag_without_effect_is_refused(cli, rng, line, status, words):
    write_photos(rng)
    assert words in cli(line, status=status)


def test_an_empty_path_is_refused():
    words = [tiny.BUILD / "oarlock", "train", "mlp", "--data", "d.npz", "--out", ""]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (2, "oarlock: --out was given an empty value\n")
