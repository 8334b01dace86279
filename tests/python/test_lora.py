"""Adapters through the command, C and Python, against arithmetic in NumPy."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import tiny_language
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import node
from test_c_api import COUNT, ENDING, FLAG, POINTER, REAL, TEXT, api, options
from tiny_runs import X, Y, command_in, files

import oarlock as ol

WEIGHTS = tiny.draw(**{"up.weight": (8, 4), "mid.weight": (8, 6), "out.weight": (6, 3)})
ADAPTER = tiny.draw(
    **{"up.lora_A.weight": (2, 4), "up.lora_B.weight": (8, 2)},
    **{"mid.lora_A.weight": (2, 8), "mid.lora_B.weight": (6, 2)},
)
WRAPPER = "base_model.model."
TRAIN = "train deep.onnx --data d.npz --batch-size 8 --lr 0.05"


def write_deep(path, weights=WEIGHTS, batch="N"):
    nodes = [
        node("Gemm", "x up.weight", "a", transB=1),
        node("Tanh", "a", "b"),
        node("MatMul", "b mid.weight", "c"),
        node("Tanh", "c", "d"),
        node("MatMul", "d out.weight", "y"),
    ]
    tiny.write_model(Path(path), {"x": [batch, 4]}, nodes, weights)


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_deep("deep.onnx")
    return command_in(tmp_path)


def write_adapter(tensors=ADAPTER, folder="start", **settings):
    Path(folder).mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 3, "target_modules": ["up", "mid"]}
    Path(folder, "adapter_config.json").write_text(json.dumps(config | settings))
    header, body = {}, b""
    for name, value in tensors.items():
        offsets = [len(body), len(body) + value.nbytes]
        dtype = f"F{8 * value.itemsize}"
        header[WRAPPER + name] = {"dtype": dtype, "shape": value.shape, "data_offsets": offsets}
        body += value.tobytes()
    text = json.dumps(header).encode()
    Path(folder, "adapter_model.safetensors").write_bytes(
        struct.pack("<Q", len(text)) + text + body
    )


def read_adapter(folder):
    tensors = ol.load(f"{folder}/adapter_model.safetensors", layout="paddle")
    config = json.loads(Path(folder, "adapter_config.json").read_text())
    return {name.removeprefix(WRAPPER): value for name, value in tensors.items()}, config


def logits_of(adapter, up=1.5, mid=1.5):
    def update(layer):
        if f"{layer}.lora_A.weight" not in adapter:
            return np.zeros((1, 1))
        return adapter[f"{layer}.lora_B.weight"].astype("d") @ adapter[f"{layer}.lora_A.weight"]

    x = np.tanh(X @ (WEIGHTS["up.weight"] + up * update("up")).T)
    x = np.tanh(x @ (WEIGHTS["mid.weight"] + mid * update("mid").T))
    if "head.weight" in adapter:
        return x @ adapter["head.weight"].T + adapter["head.bias"]
    return x @ adapter.get("out.weight", WEIGHTS["out.weight"])


def predicted(cli, flags):
    return cli.predict(f"{flags} --data d.npz")["y"]


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-5)


def only(layer):
    return {name: value for name, value in ADAPTER.items() if name.startswith(layer)}


@pytest.mark.parametrize("batch", ["N", 1])
def test_a_trained_adapter_is_a_peft_folder_and_merges_into_an_export(cli, batch):
    write_deep("deep.onnx", batch=batch)
    flags = "--lora 2 --lora-alpha 3 --lora-dropout 0.1"
    cli(f"{TRAIN} {flags} --out tuned")
    tensors, config = read_adapter("tuned")
    assert {k: v.shape for k, v in tensors.items()} == {k: v.shape for k, v in ADAPTER.items()}
    wanted = {"r": 2, "lora_alpha": 3, "lora_dropout": 0.1, "base_model_name_or_path": "deep.onnx"}
    assert wanted.items() <= config.items()
    expected = logits_of(tensors)
    assert tiny.cross_entropy(expected, Y) < 0.9 * tiny.cross_entropy(logits_of({}), Y)
    assert_close(predicted(cli, "deep.onnx --adapter tuned"), expected)

    cli(f"{TRAIN} {flags} --out merged.onnx")
    assert_close(predicted(cli, "merged.onnx"), expected)
    assert ol.onnx.load("merged.onnx").state_dict().keys() == WEIGHTS.keys()


def test_a_step_follows_the_gradient(cli):
    write_adapter()
    cli(
        "train deep.onnx --data d.npz --adapter start --batch-size 40 --optimizer sgd --lr 1 "
        "--out a"
    )
    for name, after in read_adapter("a")[0].items():
        for at in np.ndindex(after.shape):
            step = np.zeros(after.shape)
            step[at] = 1e-5
            low, high = (
                tiny.cross_entropy(logits_of(ADAPTER | {name: ADAPTER[name] + s}), Y)
                for s in (-step, step)
            )
            assert ADAPTER[name][at] - after[at] == pytest.approx((high - low) / 2e-5, abs=2e-6)


def test_a_new_head_trains_whole_and_travels_with_the_adapter(cli):
    cli(f"{TRAIN} --lora 2 --classes 3 --out tuned")
    tensors, config = read_adapter("tuned")
    assert (config["modules_to_save"], config["target_modules"]) == (["head"], ["up", "mid"])
    assert_close(predicted(cli, "deep.onnx --adapter tuned"), logits_of(tensors, 2, 2))
    cli(f"{TRAIN} --lora 2 --classes 3 --out tuned.safetensors")
    assert_close(predicted(cli, "deep.onnx --weights tuned.safetensors"), logits_of(tensors, 2, 2))
    cli(f"{TRAIN} --adapter tuned --out tuned")
    again, _ = read_adapter("tuned")
    assert all(not np.array_equal(again[name], value) for name, value in tensors.items())


WIDE = tiny.draw(**{"mid.lora_A.weight": (5, 8), "mid.lora_B.weight": (6, 5)})


@pytest.mark.parametrize(
    ("settings", "tensors", "scales"),
    [
        ({"use_rslora": True}, ADAPTER, [3 / 2**0.5] * 2),
        ({"rank_pattern": {"mid": 5}, "alpha_pattern": {"^u.": 1}}, ADAPTER | WIDE, [0.5, 0.6]),
        ({"target_modules": r"m\w+"}, only("mid"), []),
        ({"target_modules": "all-linear", "exclude_modules": ["mid"]}, only("up"), []),
        ({"modules_to_save": ["out", "score"]}, ADAPTER | {"out.weight": np.eye(6, 3)}, []),
        ({"fan_in_fan_out": True, "new": None, "newer": [], "use_dora": False}, ADAPTER, []),
        ({}, {name: value.astype("float16") for name, value in ADAPTER.items()}, []),
        ({}, ADAPTER | {"out.base_layer.weight": WEIGHTS["out.weight"]}, []),
    ],
)
def test_settings_are_honoured_and_written_back(cli, settings, tensors, scales):
    write_adapter(tensors, **settings)
    ol.fine_tune.Tuner("deep.onnx", adapter="start").save("copy")
    for folder in ("start", "copy"):
        assert_close(predicted(cli, f"deep.onnx --adapter {folder}"), logits_of(tensors, *scales))


@pytest.mark.parametrize(
    ("settings", "tensors", "words"),
    [
        ({"use_dora": True}, ADAPTER, "'use_dora' is true"),
        ({"bias": "all"}, ADAPTER, "'bias'"),
        ({"peft_type": "IA3"}, ADAPTER, "'peft_type'"),
        ({"init_lora_weights": "pissa"}, ADAPTER, "'init_lora_weights'"),
        ({"future": {"a": 1}}, ADAPTER, "'future'"),
        ({"target_modules": ["q_proj"]}, ADAPTER, "none of this model's linear layers"),
        ({"target_modules": "("}, ADAPTER, "no regular expression"),
        ({"rank_pattern": {"up": 2, "u.": 3}}, ADAPTER, "two of its patterns match 'up'"),
        ({"r": 3}, ADAPTER, "'up.lora_A.weight' is float32.2, 4."),
        ({}, only("up"), "lacks 'mid.lora_A.weight'"),
        ({"target_modules": ["up"]}, ADAPTER, "has 'mid.lora_A.weight'"),
        ({}, ADAPTER | {"out.weight": np.eye(6, 3)}, "differs from the model's own"),
        ({}, ADAPTER | {"e.lora_embedding_A": np.eye(2)}, "only linear layers"),
    ],
)
def test_what_is_not_built_or_does_not_fit_is_refused(settings, tensors, words):
    write_adapter(tensors, **settings)
    with pytest.raises(ol.Error, match=f"cannot load the adapter 'start'.*{words}"):
        ol.fine_tune.Tuner("deep.onnx", adapter="start")


@pytest.mark.parametrize("quantize", ["", "--quantize int8"])
def test_a_checkpoint_holds_only_what_trains_and_resumes_exactly(cli, quantize):
    run = f"{TRAIN} --lora 2 --lora-dropout 0.2 {quantize}"
    cli(f"{run} --epochs 2 --out whole")
    cli(f"{run} --checkpoint-dir run")
    assert {key for key in ol.load("run/last.safetensors") if key[0] != "@"} == ADAPTER.keys()

    resume = "--checkpoint-dir run --resume --epochs 2"
    other = "--quantize int4" if quantize else "--quantize int8"
    write_deep("other.onnx", WEIGHTS | {"mid.weight": WEIGHTS["mid.weight"] * 1.0001})
    for line, words in {
        run.replace("deep", "other"): "another base model",
        run.replace("--lora 2", "--lora 3"): "--lora 2, and not 3",
        f"{run} --lora-targets up": "other layers",
        f"{run} --rslora": "no --rslora",
        f"{TRAIN} --lora 2 --lora-dropout 0.2 {other}": quantize or "no --quantize",
        TRAIN: "an adapter (--lora)",
    }.items():
        assert words in cli(f"{line} {resume}", status=1)
    cli(f"{run} {resume} --out resumed")
    whole, resumed = read_adapter("whole")[0], read_adapter("resumed")[0]
    for name, value in whole.items():
        assert_array_equal(resumed[name], value)

    weights = "--weights run/last.safetensors"
    assert_close(predicted(cli, f"deep.onnx {weights}"), logits_of(whole, 2, 2))
    assert "another base model" in cli(f"eval other.onnx --data d.npz {weights}", status=1)


def test_quantising_rounds_the_frozen_matrices(cli):
    write_adapter()
    for flags, expected in {"": logits_of({}), "--adapter start": logits_of(ADAPTER)}.items():
        fine, coarse = (
            np.abs(predicted(cli, f"deep.onnx {flags} --quantize {bits}") - expected).max()
            for bits in ("int8", "int4")
        )
        assert 1e-4 < fine < 0.05 < coarse < 0.6
    cli(f"{TRAIN} --freeze up.* --quantize int8 --out part.safetensors")
    trained = ol.load("part.safetensors")
    assert trained.keys() == {"mid.weight", "out.weight"}
    expected = np.tanh(np.tanh(X @ WEIGHTS["up.weight"].T) @ trained["mid.weight"])
    assert_close(
        predicted(cli, "deep.onnx --weights part.safetensors"), expected @ trained["out.weight"]
    )


def test_a_ready_network_takes_its_base_from_weights(cli):
    train = "train mlp --data d.npz --batch-size 8"
    assert "random weights" in cli(f"{train} --lora 2 --out a", status=1)
    cli(f"{train} --out base.safetensors")
    for out in ("a", "a.onnx", "a.safetensors"):
        cli(f"{train} --weights base.safetensors --lora 2 --lr 0.05 --out {out}")
    base, adapted, *others = (
        cli.predict(f"{model} --data d.npz")["output"]
        for model in [
            "mlp --weights base.safetensors",
            "mlp --weights base.safetensors --adapter a",
            "mlp --weights a.safetensors",
            "a.onnx",
        ]
    )
    assert np.abs(adapted - base).max() > 0.01
    for other in others:
        assert_close(other, adapted)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--quantize int8", 1, "none is frozen"),
        ("--lora 2 --quantize int8 --out a.onnx", 1, "rounded weights"),
        ("--lora 2 --lora-targets down", 1, "no linear layer"),
        ("--lora 2 --out start", 1, "not part of a model that Oarlock wrote"),
        ("--lora 2 --adapter start", 2, "--adapter"),
        ("--lora 2 --freeze up.weight", 1, "no effect"),
        ("--lora 2 --trainable up.weight", 2, "leave out --trainable"),
        ("--lora-alpha 4", 2, "--lora"),
        ("--adapter missing", 1, "no such folder"),
        ("--adapter start --log start/adapter_config.json", 2, "adapter_config.json"),
    ],
)
def test_a_wrong_call_writes_nothing(cli, flags, status, words):
    write_adapter()
    before = files()
    assert words in cli(f"{TRAIN} {flags}", status=status)
    assert files() == before


def test_an_adapter_on_changed_weights_is_no_peft_folder(cli):
    cli(f"{TRAIN} --out tuned.safetensors")
    run = f"{TRAIN} --weights tuned.safetensors --lora 2"
    assert "--weights has changed" in cli(f"{run} --out a", status=1)
    cli(f"{run} --out both.safetensors")
    cli(f"{run} --out both.onnx")
    assert_close(
        predicted(cli, "deep.onnx --weights both.safetensors"), predicted(cli, "both.onnx")
    )
    assert "--weights has changed" in cli(f"{TRAIN} --weights both.safetensors --out a", status=1)


CHATS = "--data chats.jsonl --lora 2 --lr 0.01"


@pytest.fixture
def language_model():
    tiny_language.write(Path("base"))
    Path("chats.jsonl").write_text('{"prompt": "Name a river.", "completion": "The Rhine."}\n')


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("tokenizer_config.json", "assistant", "model", "another chat template"),
        ("tokenizer_config.json", 'token": "<|end|>', 'token": "<|turn|>', "another stop token"),
        ("tokenizer.json", "<|turn|>", "<|next|>", "another vocabulary"),
    ],
)
def test_an_adapter_that_chats_otherwise_is_refused(cli, language_model, name, old, new, words):
    cli(f"train base {CHATS} --out a")
    assert b"<|turn|>" not in Path("a/adapter_model.safetensors").read_bytes()
    same = Path("a", name).read_text() + " "
    Path("a", name).write_text(same)
    cli("eval base --adapter a --data chats.jsonl")
    Path("a", name).write_text(same.replace(old, new))
    assert words in cli("eval base --adapter a --data chats.jsonl", status=1)


def test_a_language_model_resumes_only_with_its_settings(cli, language_model):
    run = f"{CHATS} --lora-dropout 0.2 --quantize int8"
    cli(f"train base {run} --epochs 3 --out whole")
    cli(f"train base {run} --checkpoint-dir run")
    resume = f"{run} --checkpoint-dir run --resume --epochs 3"
    tiny_language.write(Path("other"), rope_theta=50)
    assert "another config.json" in cli(f"train other {resume}", status=1)
    notes = ol.fine_tune.Tuner("other", weights="run/last.safetensors").notes
    assert any("another config.json" in note for note in notes)
    cli(f"train base {resume} --out resumed")
    whole, resumed = read_adapter("whole")[0], read_adapter("resumed")[0]
    for name, value in whole.items():
        assert_array_equal(resumed[name], value)
    from_folder, from_file = (
        cli.json(f"eval base --data chats.jsonl --max-length 99 {flags}")
        for flags in ("--adapter whole", "--weights run/last.safetensors")
    )
    assert from_folder["loss"] == from_file["loss"]


def test_an_adapter_recognises_its_base(cli):
    cli(f"{TRAIN} --lora 2 --out a")
    rounded = {name: value.astype("float16").astype("float32") for name, value in WEIGHTS.items()}
    write_deep("rounded.onnx", rounded)
    write_deep("other.onnx", {name: value * 1.01 for name, value in WEIGHTS.items()})
    for model, is_noted in {"deep.onnx": False, "rounded.onnx": False, "other.onnx": True}.items():
        notes = ol.fine_tune.Tuner(model, adapter="a").notes
        assert any("trained on other weights" in note for note in notes) == is_noted


def test_a_language_adapter_and_its_merged_model_are_told_apart(cli, language_model):
    cli(f"train base {CHATS} --out a")
    ol.job.export("base", "merged", adapter="a")
    assert "merged in already" in cli("eval merged --adapter a --data chats.jsonl", status=1)
    assert "holds a whole model" in cli(f"train base {CHATS} --out merged", status=1)
    assert "holds an adapter" in cli("train base --data chats.jsonl --out a", status=1)
    other = {name: 1.1 * value for name, value in tiny_language.random_weights().items()}
    tiny_language.write(Path("other"), other)
    notes = []
    ol.job.evaluate("other", "chats.jsonl", adapter="a", on_note=notes.append)
    assert any("trained on other weights" in note for note in notes)
    hint = cli(f"train base {CHATS} --lora-targets q_proj,v_proj", status=1).split("'")[-2]
    cli(f"train base {CHATS} --lora-targets {hint} --out b")
    assert len(read_adapter("b")[0]) == 4


def test_python_and_c_take_the_same_options(cli):
    cli(f"{TRAIN} --lora 2 --lora-alpha 5 --rslora --lora-targets mid --out command")
    method = {"lora": 2, "lora_alpha": 5, "rslora": True, "lora_targets": "mid"}
    running = {"epochs": 1, "batch_size": 8, "learning_rate": 0.05, "place": ol.CPUPlace(1)}
    ol.job.train("deep.onnx", "d.npz", out="python", verbose=0, **method, **running)
    tensors, config = read_adapter("command")
    assert config == read_adapter("python")[1]
    for name, value in read_adapter("python")[0].items():
        assert_array_equal(value, tensors[name])
    with pytest.raises(ol.Error, match="need --lora"):
        ol.job.evaluate("deep.onnx", "d.npz", rslora=True)

    model_options = options(
        **ENDING,
        **{"tokenizer": TEXT, "max_length": COUNT, "weights": TEXT, "seed": COUNT, "threads": FLAG},
        **{"stats": FLAG, "layout": TEXT, "trainable": POINTER, "count": COUNT, "lora": COUNT},
        **{"alpha": REAL, "dropout": REAL, "targets": TEXT, "rslora": COUNT, "adapter": TEXT},
    )
    shutil.copytree("command", "copy")
    model = api.result("model_load", b"deep.onnx", model_options(adapter=b"copy"))
    assert_close(api.predict(model, api.data(X)), logits_of(tensors, mid=5 / 2**0.5))
    api.model_save(model, b"from_c")
    assert read_adapter("from_c")[1] == config
    api.library.oarlock_model_free(model)
