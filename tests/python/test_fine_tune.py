"""The command and the Tuner on ONNX files, against the same arithmetic in NumPy."""

import csv
import json
import shutil
import subprocess

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import field, node
from PIL import Image
from tiny_models import cross_entropy, log_softmax, logits_of
from wordpiece import TOKENS, tokenizer_json

import oarlock as ol

WHOLE = "--batch-size 99 --no-shuffle"


@pytest.fixture
def cli(tmp_path):
    return tiny.Command(tmp_path)


@pytest.fixture
def rows(tmp_path, rng):
    x = rng.normal(size=(24, 4)).astype("float32")
    label = x[:, :3].argmax(1)
    np.savez(tmp_path / "data.npz", label=label, x=x)
    tiny.classifier(tmp_path)
    return x, label


def weights_in(path):
    return ol.onnx.load(path).state_dict()


def column(path, name):
    with path.open(newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.mark.parametrize("last", ["Softmax", "LogSoftmax", "Identity"])
def test_a_final_softmax_is_bypassed_for_the_loss_and_kept(cli, tmp_path, rows, last):
    x, label = rows
    tiny.classifier(tmp_path, last)
    flags = f"{WHOLE} --optimizer sgd --lr 0.5 --freeze .1 --out tuned.onnx"
    losses = cli.losses(f"model.onnx --data data.npz {flags}")
    assert_allclose(losses, [cross_entropy(logits_of(x), label)], rtol=1e-5)

    slope = (np.exp(log_softmax(logits_of(x))) - np.eye(3)[label]) / len(x)
    hidden = tiny.hidden_of(x)
    logits = logits_of(x) - 0.5 * (hidden @ hidden.T @ slope + slope.sum(0))
    logs = log_softmax(logits)
    wanted = {"Softmax": np.exp(logs), "LogSoftmax": logs, "Identity": logits}[last]
    assert_allclose(cli.predict("tuned.onnx --data data.npz")["y"], wanted, atol=1e-5)
    figures = cli.json("eval tuned.onnx --data data.npz")
    assert_allclose(figures["loss"], cross_entropy(logits, label), rtol=1e-5)
    assert_allclose(figures["accuracy"], np.mean(logits.argmax(1) == label))


def test_training_one_of_several_outputs_keeps_them_all(cli, tmp_path, rows):
    x, label = rows
    tiny.classifier(tmp_path, outputs="hidden y")
    cli("train model.onnx --data data.npz --output y --lr 0 --out tuned.onnx")
    assert ol.onnx.load(tmp_path / "tuned.onnx").output_names == ["hidden", "y"]
    assert_allclose(cli.predict("tuned.onnx --data data.npz")["hidden"], tiny.hidden_of(x), 0, 1e-6)
    loss = cli.json("eval tuned.onnx --data data.npz")["loss"]
    assert_allclose(loss, cross_entropy(logits_of(x), label), rtol=1e-5)


def test_a_final_sigmoid_means_bce(cli, tmp_path, rows):
    x, _ = rows
    label = x[:, :3] > 0
    np.savez(tmp_path / "data.npz", x=x, label=label)
    tiny.classifier(tmp_path, "Sigmoid")
    chance = 1 / (1 + np.exp(-logits_of(x)))
    losses = cli.losses(f"model.onnx --data data.npz {WHOLE} --lr 0 --out tuned.onnx")
    assert_allclose(losses, [-np.log(np.where(label, chance, 1 - chance)).mean()], rtol=1e-5)
    assert_allclose(cli.predict("tuned.onnx --data data.npz")["y"], chance, atol=1e-6)


@pytest.mark.parametrize(("cut", "width"), [("", 8), ("--output logits", 3), ("--output x", 4)])
def test_a_head_replaces_the_last_layer_or_follows_the_cut(cli, tmp_path, rows, cut, width):
    x, _ = rows
    body = "" if width == 4 else "--freeze [wb]."
    cli(f"train model.onnx --data data.npz --classes 5 {cut} {body} --out w.safetensors")
    head = ol.load(tmp_path / "w.safetensors")
    assert (head["head.weight"].shape, "w2" in head) == ((width, 5), width == 3)
    features = {8: tiny.hidden_of(x), 3: logits_of(x), 4: x}[width]
    logits = features @ head["head.weight"] + head["head.bias"]
    outputs = cli.predict("model.onnx --weights w.safetensors --data data.npz")
    assert_allclose(outputs["y"], logits if cut else np.exp(log_softmax(logits)), atol=1e-5)


@pytest.mark.parametrize("model", ["mlp", "model.onnx --classes 2 --standardize"])
def test_names_and_scaling_travel_and_apply_once(cli, tmp_path, rows, model):
    x = rows[0] * [1, 100, 1, 1] + [0, 5000, 0, 0]
    names = np.where(x[:, 1] > 5000, "high", "low")
    lines = [",".join(map(str, [*row, name])) for row, name in zip(x, names, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(["a,b,c,d,level", *lines]))
    np.savez(tmp_path / "raw.npz", anything=x)
    cli(f"train {model} --data t.csv --epochs 80 --lr 0.02 --out first.onnx")
    cli("train first.onnx --data t.csv --lr 0 --out tuned.onnx")
    assert cli.json("eval tuned.onnx --data t.csv")["accuracy"] == 1
    cli("predict tuned.onnx --data t.csv --out guesses.csv")
    assert column(tmp_path / "guesses.csv", "class") == list(names)

    network = ol.onnx.load(tmp_path / "tuned.onnx")
    schema = json.loads(network.metadata["oarlock.schema"])
    assert schema["classes"] == ["high", "low"]
    scaling = [schema["mean"], schema["std"]]
    if model == "mlp":
        assert scaling == [[0], [1]]
        columns = schema["table"]["inputs"]
        scaling = [[one[key] for one in columns] for key in ("graph_mean", "graph_std")]
    assert_allclose(scaling, [x.mean(0), x.std(0)])
    outside = network(((x - schema["mean"]) / schema["std"]).astype("float32"))
    for data in ["t.csv", "raw.npz"]:
        (output,) = cli.predict(f"tuned.onnx --data {data}").values()
        assert_allclose(output, outside, atol=1e-3)
    assert "another scaling" in cli("eval tuned.onnx --data t.csv --mean 1", status=1)


def segmenter(folder, size):
    weights = tiny.draw(w=(4, 3, 1, 1), gain=(4,), shift=(4,), mean=(4,))
    weights["var"] = np.full(4, 1 - 1e-5, "float32")
    nodes = [
        node("Conv", "x w", "maps"),
        node("BatchNormalization", "maps gain shift mean var", "y"),
    ]
    tiny.write_model(folder / "model.onnx", {"x": ["N", 3, *size]}, nodes, weights)

    def channels_last(x):
        maps = np.einsum("nchw,kc->nhwk", x, weights["w"][:, :, 0, 0])
        return (maps - weights["mean"]) * weights["gain"] + weights["shift"]

    return channels_last


@pytest.mark.parametrize("size", [(4, 4), (2, 5), ("H", "W")])
def test_a_label_for_each_pixel(cli, tmp_path, rng, size):
    logits = segmenter(tmp_path, size)
    sides = (4, 4) if "H" in size else size
    x = rng.normal(size=(6, 3, *sides)).astype("float32")
    label = rng.choice([0, 1, 2, 3, -100], (6, *sides))
    np.savez(tmp_path / "data.npz", x=x, label=label)
    figures = cli.json("eval model.onnx --data data.npz --batch-size 4")
    assert_allclose(figures["loss"], cross_entropy(logits(x), label), rtol=1e-5)
    assert_allclose(figures["accuracy"], (logits(x).argmax(-1) == label)[label >= 0].mean())
    cli("train model.onnx --data data.npz --classes 7 --out tuned.onnx --report page.html")
    assert cli.predict("tuned.onnx --data data.npz")["y"].shape == (6, 7, *sides)
    pooled = cli.predict("model.onnx --data data.npz --pool mean")["y"]
    assert_allclose(pooled, logits(x).mean((1, 2)), atol=1e-5)


def test_images_are_fitted_to_the_model_and_statistics_change_on_request(cli, tmp_path):
    logits = segmenter(tmp_path, (2, 5))
    for name, grey in [("dark", 51), ("light", 204)]:
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("L", (9, 9), grey).save(tmp_path / "photos" / name / "1.png")
    line = "model.onnx --data photos --pool mean --mean 0.5 --std 0.1"
    pixels = np.ones((2, 3, 2, 5)) * np.reshape([-3, 3], (2, 1, 1, 1))
    assert_allclose(cli.predict(line)["y"], logits(pixels).mean((1, 2)), atol=1e-5)
    before = weights_in(tmp_path / "model.onnx")["mean"]
    for flag in ["--update-statistics", ""]:
        cli(f"train {line} --classes 2 --lr 0.05 --epochs 30 {flag} --out w.safetensors")
        assert np.array_equal(ol.load(tmp_path / "w.safetensors")["mean"], before) == (not flag)
    cli("predict model.onnx --weights w.safetensors --data photos --out guesses.csv")
    assert column(tmp_path / "guesses.csv", "class") == ["dark", "light"]


TEXTS = ["good boat", "bad", "", "a, good\nrow", "bad " * 30, "the bad oar"]
MOODS = ["yes", "no", "yes", "yes", "no", "no"]


@pytest.fixture
def texts(tmp_path):
    tiny.encoder(tmp_path)
    (tmp_path / "tokenizer.json").write_text(tokenizer_json())
    with (tmp_path / "texts.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "mood"), *zip(TEXTS, MOODS, strict=True)])
    words = [text.replace(",", " ,").split()[: tiny.POSITIONS - 2] for text in TEXTS]
    return [tiny.states_of([2, *map(TOKENS.index, row), 3]) for row in words]


def test_pooling_ignores_padding_and_texts_end_at_the_last_position(cli, texts):
    line = "encoder.onnx --tokenizer tokenizer.json --data texts.csv --batch-size 4"
    means = cli.predict(f"{line} --pool mean")["states"]
    assert_allclose(means, [states.mean(0) for states in texts], atol=1e-6)
    firsts = cli.predict(f"{line} --pool first")["states"]
    assert_allclose(firsts, [states[0] for states in texts], atol=1e-6)
    whole = cli.predict(line)["states"]
    assert whole.shape == (6, tiny.POSITIONS, 6)
    for row, states in zip(whole, texts, strict=True):
        assert_allclose(row[: len(states)], states, atol=1e-6)


def test_the_tokenizer_travels_with_the_model(cli, tmp_path, texts):
    line = "train encoder.onnx --data texts.csv --classes 2"
    assert "--tokenizer" in cli(line, status=1)
    assert "--pool" in cli(f"{line} --tokenizer tokenizer.json", status=1)
    cli(f"{line} --tokenizer tokenizer.json --pool mean --lr 0.1 --epochs 30 --out tuned.onnx")
    (tmp_path / "tokenizer.json").unlink()
    cli("predict tuned.onnx --data texts.csv --out guesses.csv")
    assert column(tmp_path / "guesses.csv", "class") == MOODS


def test_named_arrays_and_a_label_for_each_token(cli, tmp_path, texts, rng):
    ids, label = rng.integers(40, size=(5, 6)), rng.choice([0, 5, -100], (5, 6))
    rest = {"token_type_ids": ids * 0, "attention_mask": ids >= 0}
    np.savez(tmp_path / "data.npz", tags=label, input_ids=ids.astype("int32"), **rest)
    losses = cli.losses(f"encoder.onnx --data data.npz --label tags {WHOLE} --out tuned.onnx")
    states = np.stack([tiny.states_of(row) for row in ids])
    assert_allclose(losses, [cross_entropy(states, label)], rtol=1e-5)
    assert cli.json("eval tuned.onnx --data data.npz")["loss"] < losses[0]


def test_a_resumed_run_gives_the_same_model(cli, tmp_path, rows):
    line = "train model.onnx --data data.npz --classes 3 --batch-size 5 --lr 0.01"
    cli(f"{line} --epochs 3 --out whole.onnx")
    for epochs in [1, 3, 3]:
        cli(f"{line} --epochs {epochs} --checkpoint-dir kept --resume --out parts.onnx")
    whole = cli.predict("whole.onnx --data data.npz")["y"]
    for model in ["parts.onnx", "model.onnx --weights kept/last.safetensors"]:
        assert_array_equal(cli.predict(f"{model} --data data.npz")["y"], whole)


RUN = "model.onnx --data data.npz --epochs 2 --lr 0.05 --schedule cosine --eval-split 0.2"


def test_replicas_and_mixed_precision_follow_the_plain_run(cli, rows):
    plain = cli.losses(f"{RUN} --batch-size 8")
    assert_allclose(cli.losses(f"{RUN} --batch-size 8 --replicas 3"), plain, rtol=1e-4)
    mixed = cli.losses(f"{RUN} --batch-size 8 --amp O2 --out tuned.onnx --report page.html")
    assert mixed != plain
    assert_allclose(mixed, plain, rtol=0.05)
    assert cli.predict("tuned.onnx --data data.npz")["y"].dtype == "float32"


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_two_ranks_train_as_one_process_with_their_whole_batch(cli, rows):
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    plain = cli.losses(f"{RUN} --batch-size 8")
    assert_allclose(cli.losses(f"{RUN} --batch-size 4", launcher=launcher), plain, rtol=1e-4)
    printed = cli(f"train {RUN} --out tuned.onnx --report page.html", launcher=launcher)
    assert printed.count("epoch 2/2") == 1
    line = "eval tuned.onnx --data data.npz"
    together, alone = json.loads(cli(f"{line} --json", launcher=launcher)), cli.json(line)
    assert together.pop("scorecard") == alone.pop("scorecard")
    assert together == pytest.approx(alone)


def test_inspect_and_bench(cli, tmp_path, texts):
    segmenter(tmp_path, ("H", "W"))
    found = cli.json("inspect model.onnx --train --freeze gain --length 5")
    trained = {entry["name"]: entry["trained"] for entry in found["initializers"]}
    assert trained == {"w": True, "gain": False, "shift": True, "mean": False, "var": False}
    assert found["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["N", 4, "H", "W"]}]
    assert [value["name"] for value in found["values"]] == ["maps", "y"]
    assert "not trained (2)" in cli("inspect model.onnx")
    line = "bench model.onnx --length 5 --seconds 0"
    assert cli.json(f"{line} --update-statistics")["loss"] != cli.json(line)["loss"]
    for model in ["model.onnx --length 5", "encoder.onnx", "encoder.onnx --pool mean --loss mse"]:
        assert cli.json(f"bench {model} --seconds 0")["steps"] == 5


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--classes 2", "the labels have 3 classes, but the model has 2"),
        ("--output nowhere", "no value 'nowhere'"),
        ("--pool mean", "nothing to pool"),
        ("--freeze w", "start so, add .* to it"),
        ("--freeze 1", "matches no whole name, of "),
        ("--freeze .*", "leaves no weight to train"),
        ("--classes 3 --freeze w2", "matches only what is not trained anyway"),
        ("--classes 3 --trainable b2", "the trained output does not depend on it"),
        ("--update-statistics", "has no batch norm"),
        ("--label y", "'y'"),
        ("--standardize", "only a table"),
        ("--eval-data wide.npz", "but a sample is [5]"),
    ],
)
def test_bad_input_is_named_before_training(cli, tmp_path, rows, flags, words):
    np.savez(tmp_path / "wide.npz", x=np.ones((2, 5)), label=[0, 1])
    assert words in cli(f"train model.onnx --data data.npz {flags} --log log", status=1)
    assert not (tmp_path / "log").exists()


def test_the_one_array_that_is_no_input_holds_the_labels(cli, tmp_path, rows):
    x, label = rows
    np.savez(tmp_path / "named.npz", truth=label, x=x)
    loss = cli.json("eval model.onnx --data named.npz")["loss"]
    assert_allclose(loss, cross_entropy(logits_of(x), label), rtol=1e-5)
    np.savez(tmp_path / "two.npz", truth=label, guess=label, x=x)
    assert "no array 'label'" in cli("eval model.onnx --data two.npz", status=1)
    np.savez(tmp_path / "other.npz", a=label, b=x)
    assert "(--columns) and of the labels (--label)" in cli("eval model.onnx --data other.npz", 1)
    assert cli.json("eval model.onnx --data other.npz --label a")["loss"] == loss


@pytest.mark.parametrize(("loss", "width"), [("", 3), ("", 2), ("", 1), ("--loss bce", 3)])
def test_amounts_are_not_taken_for_probabilities(cli, tmp_path, rows, loss, width):
    x, _ = rows
    tiny.classifier(tmp_path, "Identity")
    np.savez(tmp_path / "data.npz", x=x, label=x[:, :width])
    assert "choose the loss mse" in cli(f"train model.onnx --data data.npz {loss}", status=1)


def test_a_regression_and_soft_labels(cli, tmp_path, rows):
    x, _ = rows
    tiny.classifier(tmp_path, "Identity")
    np.savez(tmp_path / "data.npz", x=x, label=x[:, :3])
    cli("train model.onnx --data data.npz --loss mse --lr 0 --out tuned.onnx")
    loss = cli.json("eval tuned.onnx --data data.npz")["loss"]
    assert_allclose(loss, ((logits_of(x) - x[:, :3]) ** 2).mean(), rtol=1e-5)
    soft = np.exp(log_softmax(x[:, :3]))
    np.savez(tmp_path / "data.npz", x=x, label=soft)
    loss = cli.json("eval model.onnx --data data.npz")["loss"]
    assert_allclose(loss, -(soft * log_softmax(logits_of(x))).sum(1).mean(), rtol=1e-5)


def test_the_tuner_in_python(cli, tmp_path, texts):
    tuner = ol.fine_tune.Tuner(
        tmp_path / "encoder.onnx", pool="mean", classes=2, tokenizer=tmp_path / "tokenizer.json"
    )
    tuner.freeze("places")
    with pytest.warns(ol.io.DataWarning):
        data = tuner.open_data(tmp_path / "texts.csv")
    model = tuner.model(ol.optimizer.Adam(0.1))
    assert model.fit(data, data, batch_size=4, epochs=20, verbose=0).eval["acc"] == 1
    assert_array_equal(tuner.network.state_dict()["places"], tiny.ENCODER["places"])
    assert tuner.describe()["schema"]["classes"] == data.classes == ["no", "yes"]
    logits = tuner.predict(tuner.texts(TEXTS))["states"]
    tuner.export_onnx(tmp_path / "tuned.onnx")
    tuner.save_weights(tmp_path / "w.safetensors")
    for saved in ["tuned.onnx", "encoder.onnx --weights w.safetensors"]:
        assert_allclose(cli.predict(f"{saved} --data texts.csv")["states"], logits, atol=1e-5)


@pytest.mark.parametrize("mask", ["padding_mask", "src_key_padding_mask"])
def test_a_tokenizer_fills_positions_and_masks_by_their_names(cli, tmp_path, mask):
    weights = tiny.draw(words=(len(TOKENS), 2), places=(5, 2))
    nodes = [
        node("Gather", "words ids", "meanings"),
        node("Gather", "places position_ids", "order"),
        node("Mul", "meanings order", "y"),
        node("Cast", mask, "seen", to=1),
    ]
    inputs = dict.fromkeys(["ids", "position_ids", mask], (["N", "T"], "int64"))
    tiny.write_model(tmp_path / "m.onnx", inputs, nodes, weights, "y seen")
    (tmp_path / "t.json").write_text(tokenizer_json())
    (tmp_path / "t.csv").write_text("text\nrow\nrow row row row row row\n")
    line = "m.onnx --tokenizer t.json --data t.csv"
    # The second text is cut to the model's five positions.
    tokens = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    assert_allclose(cli.predict(line)["seen"], tokens if mask == "padding_mask" else 1 - tokens)
    ids = ol.io.Tokenizer.from_file(tmp_path / "t.json").encode("row").ids
    expected = (weights["words"][ids] * weights["places"][:3]).mean(0)
    assert_allclose(cli.predict(f"{line} --pool mean")["y"][0], expected, atol=1e-6)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_pixels_reach_the_input_in_its_layout_and_dtype(cli, tmp_path, rng, order, dtype):
    pixels = rng.integers(256, size=(2, 6, 5, 3)).astype("uint8")
    wanted = pixels.transpose(order)
    inputs = {"x": (["N", *wanted.shape[1:]], dtype)}
    tiny.write_model(tmp_path / "model.onnx", inputs, [node("Cast", "x", "y", to=1)], {})
    np.savez(tmp_path / "data.npz", x=wanted if dtype == "uint8" else pixels)
    (tmp_path / "images/all").mkdir(parents=True)
    for i, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"images/all/{i}.png")
    scaling = " --mean 0 --std 1" if dtype == "float32" else ""
    for data in ("data.npz", "images"):
        got = cli.predict(f"model.onnx --data {data}{scaling}")["y"]
        assert_allclose(got, wanted / (255 if dtype == "float32" else 1), atol=1e-6)


def test_the_tuner_predicts_in_batches_of_the_size_that_the_model_fixes(tmp_path, rng):
    nodes = [node("Softmax", "x", "y", axis=0)]
    tuner = ol.fine_tune.Tuner(tiny.write_model(tmp_path / "m.onnx", {"x": [3, 2]}, nodes, {}))
    x = rng.normal(size=(6, 2)).astype("float32")
    wanted = np.exp(log_softmax(x.reshape(2, 3, 2), 1)).reshape(6, 2)
    assert_allclose(tuner.predict(ol.io.TensorDataset([x]))["y"], wanted, rtol=1e-5)


def test_inspect_lists_the_cuts_of_a_file_that_is_refused(tmp_path):
    nodes = [
        node("Tanh", "x", "early"),
        node("Unknown", "early", "late"),
        node("Relu", "late", "y"),
    ]
    path = tiny.write_model(tmp_path / "m.onnx", {"x": ["N", 4]}, nodes, {})
    words = [tiny.BUILD / "oarlock", "inspect", path, "--json"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "Unknown" in done.stderr) == (1, True)
    early = {"name": "early", "op": "Tanh", "dtype": "float32", "shape": ["N", 4]}
    assert json.loads(done.stdout) == {"values": [early]}


def test_train_starts_with_the_doubtful_verdicts(cli, tmp_path, rows):
    nodes = [node("Tanh", "x", "h"), node("Mul", "h temperature", "t")]
    nodes += [node("Mul", "t filter_bank", "s"), node("MatMul", "s weight", "y")]
    stored = tiny.draw(temperature=(), filter_bank=(4,), weight=(4, 3))
    path = tiny.write_model(tmp_path / "model.onnx", {"x": ["N", 4]}, nodes, stored)
    path.write_bytes(path.read_bytes() + field(2, "pytorch"))

    def first_lines(*flags):
        words = [tiny.BUILD / "oarlock", "train", "model.onnx", "--data", "data.npz"]
        words += ["--epochs", "1", *flags]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
        return done.stderr[: done.stderr.index("model.onnx: 24 samples")].splitlines()

    trained, kept = first_lines()
    assert "--freeze temperature" in trained
    assert "--trainable filter_bank" in kept
    assert ol.fine_tune.Tuner(tmp_path / "model.onnx").doubts() == [trained, kept]
    assert first_lines("--freeze", "temperature", "--trainable", "filter_bank") == []
    assert "(doubtful: --trainable filter_bank)" in cli("inspect model.onnx")
    line = "train model.onnx --data data.npz --checkpoint-dir kept --resume"
    cli(f"{line} --trainable filter_bank")
    cli(f"{line} --epochs 2")
    saved = tmp_path / "kept/last.safetensors"
    assert ol.read_checkpoint(saved)[1]["trainable"] == "filter_bank\n"
    with pytest.raises(ol.Error, match="trained with --trainable filter_bank"):
        ol.fine_tune.Tuner(path).model().load(saved)
