"""A resumed run goes on rightly or refuses, and is never passed off as another."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tiny_runs import Rows, X, Y, classifier, command_in, data, files, fit

import oarlock as ol
from oarlock import callbacks, nn
from oarlock.optimizer import SGD, Adam, AdamW, Momentum, lr


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return command_in(tmp_path)


def one_label_changed():
    # The few samples that are read of a data set with a checksum do not include this one.
    return data(y=np.where(np.arange(40) == 1, (Y + 1) % 3, Y))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (data, lambda: data(X[1:], Y[1:])),
        (data, one_label_changed),
        (data, lambda: data(np.r_[X, X], np.r_[Y, Y])),
        (lambda: Rows(data().__getitem__), lambda: Rows(one_label_changed().__getitem__)),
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


def test_the_command_resumes_with_its_seed_and_its_split(cli):
    line = "train model.onnx --data d.npz --batch-size 8 --eval-split 0.25 --resume"
    cli(f"{line} --checkpoint-dir whole --log whole.log --seed 5 --epochs 2")
    cli(f"{line} --checkpoint-dir parts --log parts.log --seed 5")
    line += " --checkpoint-dir parts --log parts.log --epochs 2"
    assert "has the seed 5, and not 6" in cli(f"{line} --seed 6", status=1)
    assert "--eval-split" in cli(line.replace("0.25", "0.5"), status=1)
    cli(line)
    assert Path("parts.log").read_text() == Path("whole.log").read_text()


@pytest.mark.parametrize(
    "change",
    [
        "--lr 0.5",
        "--accumulate 2",
        "--freeze w1",
        "--batch-size 4",
        "--clip 1",
        "--no-shuffle",
        "--amp O1",
    ],
)
def test_a_finished_run_does_not_pass_for_one_with_other_settings(cli, change):
    line = "train model.onnx --data d.npz --checkpoint-dir run --resume"
    cli(line)
    assert "would have no effect" in cli(f"{line} {change} --out m.onnx", status=1)
    assert not Path("m.onnx").exists()
    cli(f"{line} {change} --epochs 2")
    cli(line)


class Counted(ol.io.Dataset):
    """Too long to be read whole, and the same in all samples that are."""

    def __init__(self, version):
        self.version = version

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        return X[0], self.version if index == 1 else 0

    def checksum(self):
        return self.version


def long_data(version):
    return data(np.zeros((1000, 4), "float32"), version * (np.arange(1000) == 1))


@pytest.mark.parametrize(
    "make",
    [
        Counted,
        lambda version: ol.io.Subset(Counted(version), range(1000)),
        lambda version: ol.io.Subset(long_data(version), range(1000)),
        lambda version: ol.io.Subset(long_data(1), [0, version, *range(2, 1000)]),
        lambda version: ol.io.Transformed(long_data(version), np.negative),
        lambda version: ol.io.DataLoader(
            long_data(version),
            batch_size=500,
            collate_fn=lambda rows: [np.stack(field) for field in zip(*rows, strict=True)],
        ),
    ],
)
def test_a_wrapper_hides_no_change_of_its_data(make):
    fit(make(0), batch_size=500, resume="run")
    with pytest.raises(ol.Error, match="trained on other data"):
        fit(make(1), batch_size=500, resume="run", epochs=2)
    assert fit(make(0), batch_size=500, resume="run", epochs=2).updates == 4


@pytest.mark.parametrize(
    ("error", "failing"),
    [(KeyboardInterrupt, range(2, 5)), (SystemExit, range(2, 5)), (OSError, [2]), (OSError, [50])],
)
def test_an_error_while_the_data_is_recognised_is_raised(error, failing):
    reads = iter(range(10**6))

    def row(i):
        if next(reads) in failing:
            raise error
        return X[i], Y[i]

    with pytest.raises(error):
        fit(Rows(row), resume="run")
    assert not Path("run/last.safetensors").exists()


def test_a_bad_sample_that_is_never_trained_on_hides_no_other():
    def loader(labels):
        rows = Rows(lambda i: (X[i], labels[i]) if i else 1 / 0)
        return ol.io.DataLoader(rows, batch_sampler=[range(1, 40)])

    fit(loader(Y), batch_size=1, resume="run")
    for other in (loader((Y + 1) % 3), loader([])):
        with pytest.raises(ol.Error, match="trained on other data"):
            fit(other, batch_size=1, resume="run")


GENERATOR = np.random.default_rng()


@pytest.mark.parametrize("split", [None, 0.25])
def test_keeping_a_checkpoint_changes_no_seeded_result(split):
    class Noisy(Rows):
        def __init__(self):
            hidden = random.Random(1)
            self.steps = [lambda: hidden.random(), np.random.RandomState(2).rand]
            self.rng = np.random.default_rng(3)

        def row(self, i):
            draws = [step() for step in self.steps]
            draws += [self.rng.random(), GENERATOR.random(), random.random()]
            return X[i] + np.float32(sum(draws) + np.random.rand()), Y[i]

    def weights(**options):
        for seed in (ol.seed, random.seed, np.random.seed):
            seed(0)
        GENERATOR.bit_generator.state = np.random.PCG64(4).state
        model = classifier()
        fit(Noisy(), model=model, eval_split=split, **options)
        return model.network.weight.numpy()

    assert_array_equal(weights(checkpoint_dir="run"), weights())


@pytest.mark.parametrize("rows", [39, 38])
def test_a_split_is_not_drawn_again_from_data_of_another_size(rows):
    fit(eval_split=0.25, resume="run")
    with pytest.raises(ol.Error, match="would hold out samples that it has trained on"):
        fit(data(X[:rows], Y[:rows]), eval_split=0.25, resume="run", epochs=2, allow_new_data=True)


def test_the_command_takes_new_data_only_when_it_is_told_to(cli):
    line = "train model.onnx --data d.npz --checkpoint-dir run --resume"
    cli(line)
    np.savez("d.npz", x=-X, label=Y)
    line += " --epochs 2"
    assert "--allow-new-data" in cli(f"{line} --weights run/last.safetensors", status=1)
    assert "epoch 2/2" in cli(f"{line} --allow-new-data")
    assert "--resume" in cli("train model.onnx --data d.npz --allow-new-data", status=2)


@pytest.mark.parametrize(
    "saving",
    [
        lambda: {"save_dir": "models"},
        lambda: {"callbacks": callbacks.ModelCheckpoint(save_dir="models")},
    ],
)
def test_a_resumed_run_replaces_only_its_own_models(saving):
    def model(activation):
        ol.seed(0)
        return classifier(nn.Sequential(nn.Linear(4, 3), activation))

    fit(model=model(nn.Tanh()), checkpoint_dir="a", **saving())
    fit(model=model(nn.ReLU()), checkpoint_dir="b")
    before = files()
    with pytest.raises(ol.Error, match="models of an earlier run"):
        fit(model=model(nn.ReLU()), resume="b", epochs=2, **saving())
    assert files() == before
    fit(model=model(nn.Tanh()), resume="a", epochs=2, **saving())
    assert ol.load("models/final.safetensors")["@updates"] == 10


def test_resuming_does_not_undo_a_models_later_training():
    model = classifier()
    fit(model=model, resume="run")
    fit(model=model, epochs=3)
    later = model.network.weight.numpy()
    with pytest.raises(ol.Error, match="would undo that"):
        fit(model=model, resume="run")
    assert_array_equal(model.network.weight.numpy(), later)
    model.load("run/last")
    assert fit(model=model, resume="run", epochs=2).updates == 10


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (SGD, lambda: SGD(weight_decay=0.1), "weight decay was 0, and not 0.1"),
        (AdamW, lambda: AdamW(apply_decay_param_fun=lambda name: "w_" in name), "weight decay"),
        (Adam, lambda: AdamW(weight_decay=0), "optimizer was Adam"),
        (Adam, lambda: Adam(beta2=0.9), "optimizer was Adam"),
        (Momentum, lambda: Momentum(use_nesterov=True), "Nesterov"),
        (
            lambda: SGD(grad_clip=nn.ClipGradByNorm(1)),
            lambda: SGD(grad_clip=nn.ClipGradByNorm(2)),
            "clipping was norm 1, and not norm 2",
        ),
        (
            lambda: SGD(lr.CosineAnnealingDecay(0.1, 5)),
            lambda: SGD(lr.PolynomialDecay(0.1, 5, 0)),
            "another schedule",
        ),
    ],
)
def test_a_finished_run_refuses_another_optimizer(first, second, words):
    fit(model=classifier(optimizer=first()), resume="run")
    with pytest.raises(ol.Error, match=words):
        fit(model=classifier(optimizer=second()), resume="run")
    assert fit(model=classifier(optimizer=first()), resume="run").updates == 5


def test_a_run_that_has_only_to_evaluate_refuses_other_settings():
    with pytest.raises(ZeroDivisionError):
        fit(eval_data=Rows(lambda _: 1 / 0), resume="run")
    with pytest.raises(ol.Error, match="batch size was 8, and not 4"):
        fit(eval_data=data(), resume="run", batch_size=4)


def test_a_script_of_stages_runs_again_but_no_other_does():
    def script(first_rate):
        fit(model=classifier(optimizer=SGD(first_rate)), resume="run")
        return fit(model=classifier(optimizer=SGD(0.01)), resume="run", num_iters=7).updates

    assert [script(0.1), script(0.1)] == [7, 7]
    with pytest.raises(ol.Error, match="learning rate"):
        script(0.2)


def test_a_run_goes_on_inside_an_epoch_with_another_batch_size_decay_and_clipping():
    fit(resume="run", num_iters=2, shuffle=False)
    saved = ol.load("run/last.safetensors")
    w, b = saved["weight"].astype(float), saved["bias"].astype(float)
    model = classifier(optimizer=SGD(0.1, weight_decay=0.5, grad_clip=nn.ClipGradByValue(0.05)))
    assert fit(model=model, resume="run", num_iters=6, shuffle=False, batch_size=14).updates == 6
    for rows in (slice(16, 30), slice(30, 40), slice(0, 14), slice(14, 28)):
        chances = np.exp(X[rows] @ w + b)
        errors = (chances / chances.sum(1, keepdims=True) - np.eye(3)[Y[rows]]) / len(chances)
        w -= 0.1 * (np.clip(X[rows].T @ errors, -0.05, 0.05) + 0.5 * w)
        b -= 0.1 * (np.clip(errors.sum(0), -0.05, 0.05) + 0.5 * b)
    assert_allclose(model.network.weight.numpy(), w, rtol=1e-5)


@pytest.mark.parametrize(
    ("flags", "per_epoch"), [("--batch-size 20", 2), ("--batch-size 2 --accumulate 3", 7)]
)
def test_the_commands_schedule_ends_with_the_run_at_any_batch_size(cli, flags, per_epoch):
    line = "train model.onnx --data d.npz --checkpoint-dir run --resume --schedule linear --lr 0.1"
    cli(f"{line} --batch-size 4")
    cli(f"{line} {flags} --epochs 2 --log log")
    rates = [json.loads(event)["lr"] for event in Path("log").read_text().splitlines()]
    assert_allclose(rates, 0.05 * (1 - np.arange(per_epoch) / per_epoch), rtol=1e-5)


@pytest.mark.parametrize("epochs", [1, 2])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("model.onnx", "other.onnx"),
        ("model.onnx --classes 3", "other.onnx --classes 3"),
        ("model.onnx", "model.onnx --weights other.safetensors"),
        ("mlp", "mlp --weights mlp.safetensors"),
    ],
)
def test_another_base_model_is_refused(cli, first, second, epochs):
    cli("train model.onnx --data d.npz --out other.onnx")
    cli("train model.onnx --data d.npz --out other.safetensors")
    cli("train mlp --data d.npz --out mlp.safetensors")
    flags = "--data d.npz --checkpoint-dir run --resume"
    cli(f"train {first} {flags} --seed 1")
    flags += f" --epochs {epochs} --out tuned.onnx"
    assert "another base model" in cli(f"train {second} {flags}", status=1)
    assert not Path("tuned.onnx").exists()
    cli(f"train {first} {flags}")


def test_a_model_that_is_tuned_in_place_resumes(cli):
    shutil.copy("model.onnx", "first.onnx")
    flags = "--data d.npz --checkpoint-dir run --resume --epochs"
    for epochs in (1, 2):
        cli(f"train model.onnx {flags} {epochs} --out model.onnx")
    cli(f"train first.onnx {flags} 3 --out parts.onnx")
    cli("train first.onnx --data d.npz --epochs 3 --out whole.onnx")
    assert Path("parts.onnx").read_bytes() == Path("whole.onnx").read_bytes()


def test_loaded_weights_must_be_those_that_the_run_started_from():
    def resumed(name):
        model = classifier()
        model.load(name)
        return fit(model=model, resume="run").updates

    for name in "ab":
        classifier().save(name)
    assert [resumed("a"), resumed("a"), resumed("run/last")] == [5, 5, 5]
    with pytest.raises(ol.Error, match="another base model or other weights"):
        resumed("b")


def test_a_tuner_that_has_trained_is_still_its_base_model():
    tuner = ol.fine_tune.Tuner("model.onnx")
    opened = tuner.open_data("d.npz")
    fit(opened, model=tuner.model(SGD(0.1)), resume="run")
    tuner.model(SGD(0.1)).train_batch([X], [Y])
    assert fit(opened, model=tuner.model(SGD(0.1)), resume="run", epochs=2).updates == 10


def test_a_finished_run_is_kept_until_its_extension_has_finished():
    def extend(rate, epochs):
        model = ol.Model(nn.Linear(4, 1))
        model.prepare(SGD(rate), nn.MSELoss())
        fit(data(y=X[:, :1]), model=model, resume="run", epochs=epochs, checkpoint_every=1)

    extend(0.1, 1)
    extend(0.1, 2)
    assert [path.name for path in Path("run").iterdir()] == ["last.safetensors"]
    finished = Path("run/last.safetensors").read_bytes()
    for _ in range(2):
        with pytest.raises(ol.Error, match=r"diverged|loss is"):
            extend(100, 50)
        assert Path("run/last.safetensors").read_bytes() != finished
        assert Path("run/last_finished.safetensors").read_bytes() == finished


def test_a_bad_training_sample_costs_no_update_and_can_be_repaired_or_removed():
    def run(folder, rows, **options):
        ol.seed(0)
        model = classifier()
        result = fit(rows, model=model, shuffle=False, resume=folder, **options)
        return result.updates, model.network.weight.numpy()

    with pytest.raises(ZeroDivisionError):
        run("run", Rows(lambda i: 1 / 0 if i == 20 else (X[i], Y[i])))
    assert ol.load("run/last.safetensors")["@run.updates"] == 2
    shutil.copytree("run", "copy")
    assert_array_equal(run("run", data(), allow_new_data=True)[1], run("whole", data())[1])

    fewer = data(np.delete(X, 20, 0), np.delete(Y, 20))
    with pytest.raises(ol.Error, match="begin that epoch again"):
        run("copy", fewer)
    assert run("copy", fewer, allow_new_data=True)[0] == 2 + 5


def test_a_resumed_run_leaves_another_runs_log_alone():
    for name in "ab":
        fit(resume=name, callbacks=callbacks.JsonLog(f"{name}.log"))
    before = files()
    with pytest.raises(ol.Error, match="log of another run"):
        fit(resume="b", epochs=2, callbacks=callbacks.JsonLog("a.log"))
    assert files() == before
