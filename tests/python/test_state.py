import json
import struct

import numpy as np
import pytest

import oarlock as ol


def test_lazy_parameters_get_the_same_values_late():
    eager = ol.nn.Linear(3, 2)
    ol.static.Executor().run(ol.static.default_startup_program())
    ol.seed(0)
    with ol.LazyGuard() as guard:
        lazy = ol.nn.Linear(3, 2)
    with pytest.raises(ol.Error, match="LazyGuard"):
        lazy.weight.numpy()
    lazy.weight.initialize()
    np.testing.assert_array_equal(lazy.weight.numpy(), eager.weight.numpy())
    assert not lazy.bias.is_initialized()
    ol.static.Executor().run(guard.startup_program)
    assert lazy.bias.is_initialized()


def test_lazy_guard_ends_with_an_exception():
    with pytest.raises(KeyError), ol.LazyGuard():
        raise KeyError
    with pytest.raises(ol.Error, match="startup program"):
        ol.nn.Linear(3, 2).weight.initialize()


def test_state_dict_survives_a_file(tmp_path, rng):
    state = {"w": rng.random((3, 4)).T, "half": np.float16([1.5]), "step": np.int64(3)}
    ol.save(state, tmp_path / "a", metadata={"epoch": "2"})
    np.testing.assert_equal(ol.load(tmp_path / "a"), state)
    assert ol.read_checkpoint(tmp_path / "a")[1] == {"epoch": "2"}
    with pytest.raises(TypeError, match="state_dict"):
        ol.save(ol.nn.Linear(1, 1), tmp_path / "a")


def test_shards_load_by_their_index_or_their_folder(tmp_path, rng):
    state = {"weight": rng.random((3, 2), np.float32), "bias": rng.random(2, np.float32)}
    for key, value in state.items():
        ol.save({key: value}, tmp_path / f"{key}.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {key: f"{key}.safetensors" for key in state}}))
    for path in index, tmp_path, f"{tmp_path}/":
        layer, model = ol.nn.Linear(3, 2), ol.Model(ol.nn.Linear(3, 2))
        ol.load_weights(layer, path)
        model.load(path)
        for loaded in layer, model.network:
            np.testing.assert_equal(loaded.state_dict(), state)


def test_torch_weights_load_by_layout_and_new_names(tmp_path, rng):
    weight = rng.random((3, 3), np.float32)
    entry = {"dtype": "F32", "shape": [3, 3], "data_offsets": [0, 36]}
    header = json.dumps({"fc.weight": entry}).encode()
    path = tmp_path / "torch.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + weight.tobytes())
    network = ol.nn.Sequential(ol.nn.Linear(3, 3))
    rename = {"fc.weight": "0.weight"}
    with pytest.raises(ol.Error, match="needs a layout"):
        ol.load_weights(network, path, rename=rename)
    with pytest.raises(ol.Error, match=r"lacks '0\.bias'"):
        ol.load_weights(network, path, layout="torch", rename=rename)
    keys = ol.load_weights(network, path, layout="torch", rename=rename, skip_mismatch=True)
    assert keys == (["0.bias"], [])
    np.testing.assert_array_equal(network[0].weight.numpy(), weight.T)


def test_gradient_merge_gives_the_update_of_one_batch(rng):
    weight = ol.create_parameter([2], "float32")
    merge = ol.optimizer.GradientMerge(ol.optimizer.SGD(1.0), k_steps=3)
    merge.minimize(ol.mean(ol.sum(ol.static.data("x", [None, 2]) * weight, axis=1)))
    executor = ol.static.Executor()
    executor.run(ol.static.default_startup_program())
    before = weight.numpy()
    x = rng.random((5, 2), np.float32)
    for part in x[:1], x[1:]:
        executor.run(feed={"x": part})
    assert merge.pending() == 2
    executor.run(merge.flush_program())
    np.testing.assert_allclose(weight.numpy(), before - x.mean(0), atol=1e-6)
