"""A run loses no work, and is never passed off as another."""

import json
import os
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

import oarlock as ol
from oarlock import callbacks, nn

X = np.random.default_rng(0).normal(size=(40, 4)).astype("float32")
Y = X[:, :3].argmax(1)


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", x=X, label=Y)
    tiny.classifier(tmp_path)
    return tiny.Command(tmp_path)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def data(x=X, y=Y):
    return ol.io.TensorDataset([x, y])


def classifier(network=None):
    model = ol.Model(nn.Linear(4, 3) if network is None else network)
    model.predict_batch([X])  # gives the weights their first values
    model.prepare(ol.optimizer.SGD(0.1), nn.CrossEntropyLoss(), ol.metric.Accuracy())
    return model


def fit(train=None, eval_data=None, model=None, **options):
    options = {"batch_size": 8, "verbose": 0} | options
    return (model or classifier()).fit(train or data(), eval_data, **options)


class Rows(ol.io.Dataset):
    def __init__(self, row):
        self.row = row

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return self.row(index)


class AfterAnEpoch(callbacks.Callback):
    def __init__(self, act):
        self.act = act

    def on_epoch_end(self, epoch, logs):
        self.act()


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


def test_diverged_weights_are_not_exported():
    model = ol.Model(nn.Linear(4, 1))
    model.prepare(ol.optimizer.SGD(3e38), nn.MSELoss())
    model.train_batch([X], [X[:, :1] + 100])
    with pytest.raises(ol.Error, match="diverged"):
        model.save("m", training=False)
    assert not Path("m.onnx").exists()


def one_label_changed():
    # The few samples that are read to recognise any data set do not include this one.
    return data(y=np.where(np.arange(40) == 1, (Y + 1) % 3, Y))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (data, lambda: data(X[1:], Y[1:])),
        (data, one_label_changed),
        (data, lambda: data(X[::-1].copy(), Y[::-1].copy())),
        (lambda: Rows(lambda i: (X[i], Y[i])), lambda: Rows(lambda i: (-X[i], Y[i]))),
        (lambda: ol.io.Subset(data(), range(30)), lambda: ol.io.Subset(data(), range(10, 40))),
    ],
)
def test_resuming_refuses_other_data_unless_it_is_allowed(first, second):
    fit(first(), resume="run")
    before = files()
    with pytest.raises(ol.Error, match="trained on other data"):
        fit(second(), resume="run", epochs=2)
    with pytest.raises(ol.Error, match="would not train on the new data"):
        fit(second(), resume="run", allow_new_data=True)
    assert files() == before
    fit(second(), resume="run", epochs=2, allow_new_data=True)
    fit(second(), resume="run", epochs=3)
    assert ol.load("run/last.safetensors")["@run.epoch"] == 3


def test_random_augmentation_is_the_same_data_but_its_labels_still_count(rng):
    def noisy(labels):
        return Rows(lambda i: (X[i] + rng.normal(size=4).astype("float32"), labels[i]))

    fit(noisy(Y), resume="run")
    assert fit(noisy(Y), resume="run", epochs=2).updates == 10
    with pytest.raises(ol.Error, match="trained on other data"):
        fit(noisy((Y + 1) % 3), resume="run", epochs=3)


def test_a_resumed_run_holds_out_the_same_samples():
    class Seen(ol.metric.Metric):
        def name(self):
            return "seen"

        def reset(self):
            passes.append(set())

        def update(self, outputs, ids):
            passes[-1].update(ids.ravel().tolist())

        def accumulate(self):
            return 0

    passes = []
    numbered = data(y=np.arange(40, dtype="float32")[:, None])
    for epochs in (1, 2):
        ol.seed(epochs)
        model = ol.Model(nn.Linear(4, 1))
        model.prepare(ol.optimizer.SGD(0), nn.MSELoss(), Seen())
        fit(numbered, model=model, eval_split=0.25, epochs=epochs, resume="run")
    trained, held_out, *again = filter(None, passes)
    assert (len(held_out), trained ^ held_out) == (10, set(range(40)))
    assert again == [trained, held_out]
    with pytest.raises(ol.Error, match=r"is 0\.25, but this run's is none"):
        fit(numbered, model=model, resume="run")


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


def test_the_accuracy_has_one_name(cli):
    tuner = ol.fine_tune.Tuner("model.onnx")
    opened = tuner.open_data("d.npz")
    stopping = callbacks.EarlyStopping("acc", verbose=0)
    result = fit(opened, opened, tuner.model(ol.optimizer.SGD(0)), callbacks=stopping)
    cli("train model.onnx --data d.npz --eval-data d.npz --lr 0 --log log")
    logged = json.loads(Path("log").read_text().splitlines()[-1])
    printed = cli.json("eval model.onnx --data d.npz")
    expected = np.mean(tiny.logits_of(X).argmax(1) == Y)
    assert result.eval["acc"] == logged["acc"] == printed["acc"] == expected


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
    line = "train mlp --data photos --out w.safetensors"
    cli(line)
    finished = Path("w.safetensors").read_bytes()
    bad = Path("photos/val/b/3.png")
    whole = bad.read_bytes()
    bad.write_bytes(whole[:150])
    assert "w.unfinished.safetensors" in cli(line, status=1)
    assert Path("w.unfinished.safetensors").read_bytes() == finished

    line += " --seed 1 --checkpoint-dir run --resume"
    assert "--resume goes on" in cli(line, status=1)
    assert Path("w.safetensors").read_bytes() == finished
    bad.write_bytes(whole)
    assert "accuracy" in cli(line)
    shutil.move("photos", "moved")
    cli(line.replace("photos", "moved") + " --epochs 2")


def test_the_command_resumes_with_its_seed_and_its_split(cli):
    line = "train model.onnx --data d.npz --batch-size 8 --eval-split 0.25 --resume"
    cli(f"{line} --checkpoint-dir whole --log whole.log --seed 5 --epochs 2")
    cli(f"{line} --checkpoint-dir parts --log parts.log --seed 5")
    line += " --checkpoint-dir parts --log parts.log --epochs 2"
    assert "has the seed 5, and not 6" in cli(f"{line} --seed 6", status=1)
    assert "--eval-split" in cli(line.replace("0.25", "0.5"), status=1)
    cli(line)
    assert Path("parts.log").read_text() == Path("whole.log").read_text()


@pytest.mark.parametrize("change", ["--lr 0.5", "--accumulate 2", "--freeze w1"])
def test_a_finished_run_does_not_pass_for_one_with_other_settings(cli, change):
    line = "train model.onnx --data d.npz --checkpoint-dir run --resume"
    cli(line)
    assert "would have no effect" in cli(f"{line} {change} --out m.onnx", status=1)
    assert not Path("m.onnx").exists()
    cli(f"{line} {change} --epochs 2")
    cli(line)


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
        ("train mlp --data d.npz --freeze .*", 1, "nothing to optimize"),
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
