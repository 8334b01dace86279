"""Checkpoints outlive the rules for what trains: see tests/fixtures/other_verdicts/README.md."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import field, graph, model, node

import oarlock as ol

FILES = Path(__file__).parents[1] / "fixtures/other_verdicts"
TRAIN = "model.onnx --data data.npz --batch-size 4 --optimizer adam --lr 0.05 --schedule constant"
ROWS = {"x": ["N", 4]}
LAST_LAYER = node("Gemm", "h w2 b2", "y")


def floats(seed, *shape):
    return np.sin(seed + np.arange(np.prod(shape)) ** 2).reshape(shape).astype("float32")


W, LAST = floats(1, 4, 4), {"w2": floats(2, 4, 3), "b2": floats(3, 3)}


def branches(nodes, stored):
    """Both branches have a value called `w`."""
    taken = graph(nodes, None, stored, "a")
    other = graph([node("MatMul", "x w", "b")], None, {"w": floats(4, 4, 4)}, "b")
    choice = node("If", "yes", "h", then_branch=taken, else_branch=other)
    return [node("Constant", "", "yes", value=np.array(True)), choice]


def layers_in_a_branch():
    nodes = [node("MatMul", "x w", "p"), node("BatchNormalization", "p s t m v", "a")]
    stored = {"w": W, "s": floats(5, 4), "t": floats(6, 4), "m": floats(7, 4), "v": W[0] + 2}
    return model([*branches(nodes, stored), LAST_LAYER], ROWS, LAST)


def weights_in_nodes():
    inner = [node("Constant", "", "w", value=W), node("MatMul", "x w", "a")]
    outer = [node("Constant", "", name, value=value) for name, value in LAST.items()]
    return model([*outer, *branches(inner, {}), LAST_LAYER], ROWS)


def scaled_input():
    nodes = [node("Mul", "x in.weight", "a"), node("Add", "a shift", "h"), LAST_LAYER]
    return model(nodes, ROWS, LAST | {"in.weight": floats(5, 1), "shift": floats(6, 4)})


def learnt_number():
    nodes = [node("Gemm", "x w2 b2", "p", "/fc/Gemm"), node("Mul", "p temperature", "y", "/Mul")]
    return model(nodes, ROWS, LAST | {"temperature": 1.5}) + field(2, "pytorch")


def tied_modules():
    nodes = [node("Identity", "onnx::MatMul_1", "onnx::MatMul_2")]
    nodes += [node("MatMul", "x onnx::MatMul_1", "p", "/a/MatMul"), node("Add", "a.bias p", "s")]
    nodes += [node("MatMul", "s onnx::MatMul_2", "q", "/b/MatMul"), node("Add", "b.bias q", "h")]
    stored = {"onnx::MatMul_1": W, "a.bias": floats(5, 4), "b.bias": floats(6, 4)}
    return model([*nodes, LAST_LAYER], ROWS, LAST | stored) + field(2, "pytorch")


def float64():
    stored = {name: value.astype("float64") / 3 for name, value in (LAST | {"w": W}).items()}
    return model([node("MatMul", "x w", "h"), LAST_LAYER], {"x": (["N", 4], "float64")}, stored)


# With the flags that train what the first release trained.
MODELS = {
    layers_in_a_branch: "--freeze [wst](#.*)?",
    weights_in_nodes: "--freeze w(#.*)?",
    scaled_input: "--trainable in.weight --trainable shift",
    learnt_number: "--freeze temperature",
    tied_modules: "",
    float64: "",
}


def write_inputs(folder, make):
    (folder / "model.onnx").write_bytes(make())
    np.savez(folder / "data.npz", x=floats(9, 12, 4), label=np.arange(12) % 3)
    return tiny.Command(folder)


def released_run(folder, make):
    shutil.copy(FILES / f"{make.__name__}.safetensors", folder / "last.safetensors")
    recorded = json.loads((FILES / "recorded.json").read_text())
    return write_inputs(folder, make), recorded[make.__name__]


@pytest.mark.parametrize("make", MODELS)
def test_the_command_evaluates_and_resumes(tmp_path, make):
    oarlock, recorded = released_run(tmp_path, make)
    figures = oarlock.json("eval model.onnx --data data.npz --weights last.safetensors")
    assert_allclose(figures["loss"], recorded["eval"], 1e-5)
    line = f"{TRAIN} {MODELS[make]} --checkpoint-dir . --resume"
    assert_allclose(oarlock.losses(f"{line} --epochs 2"), recorded["losses"][:2], 1e-4)
    assert_allclose(oarlock.losses(f"{line} --epochs 3")[-3:], recorded["losses"][2:], 1e-4)


@pytest.mark.parametrize("make", MODELS)
def test_resuming_needs_no_flags(tmp_path, make):
    oarlock, recorded = released_run(tmp_path, make)
    losses = oarlock.losses(f"{TRAIN} --checkpoint-dir . --resume --epochs 2")
    assert_allclose(losses[0], recorded["losses"][0], 1e-4)


@pytest.mark.parametrize("make", MODELS)
def test_a_model_loads(tmp_path, make):
    _, recorded = released_run(tmp_path, make)
    path = tmp_path / "last.safetensors"
    # Ties are settled when the file is loaded.
    tuner = ol.fine_tune.Tuner(
        tmp_path / "model.onnx", **({"weights": path} if make is tied_modules else {})
    )
    tuned = tuner.model()
    tuned.load(path)
    figures = tuned.evaluate(tuner.open_data(tmp_path / "data.npz"), verbose=0)
    assert_allclose(figures["loss"], recorded["eval"], 1e-5)


def test_a_tuner_that_is_told_of_a_checkpoint_can_load_it(tmp_path):
    _, recorded = released_run(tmp_path, tied_modules)
    tuner = ol.fine_tune.Tuner(tmp_path / "model.onnx", resumes=tmp_path / "last.safetensors")
    tuned = tuner.model()
    tuned.load(tmp_path / "last.safetensors")
    figures = tuned.evaluate(tuner.open_data(tmp_path / "data.npz"), verbose=0)
    assert_allclose(figures["loss"], recorded["eval"], 1e-5)


def test_a_file_may_lack_a_branchs_weight_but_no_plain_layers(tmp_path):
    path = tmp_path / "w.safetensors"
    network = ol.onnx.load(weights_in_nodes())
    first = network.state_dict()
    network.set_state_dict({name: value + 1 for name, value in first.items()})
    ol.save(LAST, path)
    ol.load_weights(network, path)
    for name, value in network.state_dict().items():
        assert_array_equal(value, first[name])
    ol.save({"b2": LAST["b2"]}, path)
    with pytest.raises(ol.Error, match="lacks 'w2'"):
        ol.load_weights(ol.onnx.load(layers_in_a_branch()), path)


def test_a_constant_that_a_checkpoint_holds_becomes_trainable(tmp_path):
    oarlock, path = write_inputs(tmp_path, float64), tmp_path / "w.safetensors"
    nodes = [node("Gemm", "x w2 b2", "p"), node("Mul", "p factor", "y")]
    (tmp_path / "model.onnx").write_bytes(model(nodes, ROWS, LAST | {"factor": 2.0}))
    assert "factor" not in ol.onnx.load(tmp_path / "model.onnx").state_dict()
    ol.save(LAST | {"factor": np.array(3, "float32")}, path)
    loss = oarlock.json("eval model.onnx --data data.npz --weights w.safetensors")["loss"]
    logits = 3 * (floats(9, 12, 4) @ LAST["w2"] + LAST["b2"])
    assert_allclose(loss, tiny.cross_entropy(logits, np.arange(12) % 3), 1e-5)
