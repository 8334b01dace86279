"""Loading takes little more memory than the model that it loads."""

import json
import struct

import numpy as np
import pytest
from onnx_files import External, model, node

import oarlock as ol

LAYERS, WIDTH = 24, 704
MODEL_BYTES = LAYERS * WIDTH * WIDTH * 4

MEASURE = """
import re, sys
from pathlib import Path
import oarlock as ol

def resident(key):
    return 1024 * int(re.search(key + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

def layers():
    return ol.nn.Sequential(*[ol.nn.Linear({width}, {width}, None, False) for _ in range({count})])

path = sys.argv[1]
{before}
Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
start = resident("VmRSS")
loaded = {load}
print(resident("VmHWM") - start)
"""
LAZY = "with ol.LazyGuard(): network = layers()"


@pytest.fixture
def growth(python):
    """The peak that a load adds to a fresh process, as a share of the float32 model."""

    def measure(load, path, before=""):
        script = MEASURE.format(width=WIDTH, count=LAYERS, before=before, load=load)
        return int(python("-c", script, path)) / MODEL_BYTES

    return measure


@pytest.fixture(scope="module")
def weights():
    first = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)).astype("float32")
    return {f"{i}.weight": first + i for i in range(LAYERS)}


def write_foreign(path, arrays):
    header, end = {}, 0
    for name, array in arrays.items():
        start, end = end, end + array.nbytes
        kind = f"F{8 * array.itemsize}"
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(b"".join([struct.pack("<Q", len(text)), text, *map(bytes, arrays.values())]))


def write_shards(folder, arrays):
    shard_of = {name: f"{i % 3}.safetensors" for i, name in enumerate(arrays)}
    for shard in set(shard_of.values()):
        write_foreign(folder / shard, {k: v for k, v in arrays.items() if shard_of[k] == shard})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))


def chain(initializers, dtype="float32"):
    nodes = [node("MatMul", f"h{i} {name}", f"h{i + 1}") for i, name in enumerate(initializers)]
    return model(nodes, {"h0": (["batch", WIDTH], dtype)}, initializers, outputs=f"h{LAYERS}")


def test_a_checkpoint_is_checked_and_loaded_a_tensor_at_a_time(growth, weights, tmp_path):
    ol.save(weights, tmp_path / "a.safetensors")
    load = "ol.load_weights(network, path)"
    assert 0.9 < growth(load, tmp_path / "a.safetensors", LAZY) < 1.25
    assert growth(load, tmp_path / "a.safetensors", "network = layers()") < 0.3


def test_shards_are_transposed_a_tensor_at_a_time(growth, weights, tmp_path):
    write_shards(tmp_path, weights)
    assert growth("ol.load_weights(network, path, layout='torch')", tmp_path, LAZY) < 1.25


def test_onnx_initializers_are_never_held_twice(growth, weights, tmp_path):
    (tmp_path / "inside.onnx").write_bytes(chain(weights))
    assert growth("ol.onnx.load(path)", tmp_path / "inside.onnx") < 1.4

    (tmp_path / "w.bin").write_bytes(b"".join(map(bytes, weights.values())))
    outside = {
        name: External(array.shape, {"location": "w.bin", "offset": i * array.nbytes})
        for i, (name, array) in enumerate(weights.items())
    }
    (tmp_path / "outside.onnx").write_bytes(chain(outside))
    assert growth("ol.onnx.load(path)", tmp_path / "outside.onnx") < 1.4


def test_an_npz_array_is_never_held_twice(growth, weights, tmp_path):
    np.savez(tmp_path / "a.npz", all=np.stack(list(weights.values())))
    assert growth("ol.io.read_npz(path)", tmp_path / "a.npz") < 1.15


@pytest.mark.parametrize("order", "CF")
def test_float64_data_is_only_held_as_float32(growth, weights, tmp_path, order):
    rows = np.concatenate(list(weights.values())).astype("float64", order=order)
    np.savez(tmp_path / "a.npz", x=rows)
    np.save(tmp_path / "a.npy", rows)
    for name in ["a.npz", "a.npy"]:
        assert growth("ol.io.open_data(path, labels='none')", tmp_path / name) < 1.15


RUN = f"""
def after_a_run(network):
    network.freeze()
    y = network(ol.static.data("x", [None, {WIDTH}]))
    strategy = ol.static.BuildStrategy(prepack_weights=False)
    program = ol.static.CompiledProgram(ol.static.default_main_program(), strategy)
    return ol.static.Executor().run(program, dict(x=[[0.0] * {WIDTH}] * 8), [y])
"""


def test_float16_weights_take_half_the_memory(growth, weights, tmp_path):
    halves = {name: array.astype("float16") for name, array in weights.items()}
    write_shards(tmp_path, halves)
    load = "ol.load_weights(network, path, layout='torch'), after_a_run(network)"
    assert growth(load, tmp_path, LAZY + RUN) < 0.75

    (tmp_path / "m.onnx").write_bytes(chain(halves, "float16"))
    assert growth("after_a_run(ol.onnx.load(path))", tmp_path / "m.onnx", RUN) < 0.9
