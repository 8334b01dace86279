"""What PyTorch's exporters write for ordinary networks, and that is easy to train wrongly."""

import numpy as np
import pytest
from onnx_files import field, model, node

import oarlock as ol

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype("float32")


def trained(network):
    return sorted(name for name, _ in network.named_parameters())


def test_the_scaling_of_an_input_is_not_trained():
    nodes = [node("Sub", "x m", "c"), node("Div", "c s", "n"), node("Mul", "n gain", "g")]
    nodes.append(node("Sub", "g shift", "y"))
    stored = {name: floats(3) for name in ["m", "s", "gain", "shift"]}
    assert trained(ol.onnx.load(model(nodes, {"x": ["batch", 3]}, stored))) == ["gain", "shift"]


def test_what_the_exporter_notes_as_no_parameter_is_not_trained():
    def entry(key, text):
        return field(1, key) + field(2, text)

    kind = "pkg.torch.export.graph_signature.InputSpec.kind"
    folded = "pkg.onnxscript.optimizer.folded_from"
    notes = {
        "filters": entry(kind, "BUFFER"),
        "val_1": entry(folded, "['fc.weight']"),
        "val_2": entry(folded, "['arange', 'val_0']"),
        "gain": entry(kind, "BUFFER"),
    }
    signature = "p_fc_weight: PARAMETER target='fc.weight'\nb_filters: BUFFER target='filters'"
    more = field(13, [field(1, name) + field(4, note) for name, note in notes.items()])
    more += field(16, entry("pkg.torch.export.ExportedProgram.graph_signature", signature))
    nodes = [node("MatMul", "x filters", "a"), node("MatMul", "a val_1", "b")]
    nodes += [node("Add", "b val_2", "c"), node("Mul", "c gain", "y")]
    stored = {"filters": floats(3, 3), "val_1": floats(3, 3), "val_2": floats(3)}
    # A new scale may have been merged into a buffer of ones.
    plain = model(nodes, {"x": ["batch", 3]}, stored | {"gain": np.ones(3, "float32")})
    assert trained(ol.onnx.load(plain)) == ["filters", "gain", "val_1", "val_2"]
    assert trained(ol.onnx.load(plain + field(7, more))) == ["fc.weight", "gain"]


def test_a_first_state_is_trained_if_it_was_learnt():
    nodes = [node("LSTM", "x w r _ _ hidden cell", "_ y")]
    stored = {"w": floats(1, 8, 3), "r": floats(1, 8, 2), "hidden": floats(1, 1, 2)}
    source = model(nodes, {"x": [1, 1, 3]}, stored | {"cell": np.zeros((1, 1, 2), "float32")})
    assert trained(ol.onnx.load(source)) == ["hidden", "r", "w"]


@pytest.mark.parametrize("name", ["expand_1", "val_1"])
def test_a_class_token_folded_to_the_batch_size_is_one_weight(name):
    token, x = floats(1, 1, 3), floats(5, 2, 3)
    nodes = [node("Concat", f"{name} x", "y", axis=1)]
    network = ol.onnx.load(model(nodes, {"x": [4, 2, 3]}, {name: token.repeat(4, 0)}))
    assert [tuple(weight.shape) for weight in network.parameters()] == [(1, 1, 3)]
    np.testing.assert_array_equal(network(x), np.concatenate([token.repeat(5, 0), x], 1))


@pytest.mark.parametrize(
    ("sizes", "position", "keepdims", "part"),
    [
        (3, 1, 1, slice(3, 6)),
        (3, -1, 0, slice(6, 7)),
        ([2, 5], 1, 1, slice(2, 7)),
        ([2, 5], -2, 1, slice(0, 2)),
        (None, 4, 1, slice(4, 5)),
        (None, 4, 0, 4),
    ],
)
@pytest.mark.parametrize("width", [7, "width"])
def test_a_part_of_a_split_sequence(sizes, position, keepdims, part, width, run):
    stored = {"at": position} | ({} if sizes is None else {"sizes": sizes})
    inputs = "x" if sizes is None else "x sizes"
    nodes = [node("SplitToSequence", inputs, "parts", axis=1, keepdims=keepdims)]
    nodes.append(node("SequenceAt", "parts at", "y"))
    network = ol.onnx.load(model(nodes, {"x": ["batch", width]}, stored))
    x = floats(2, 7)
    y = network(ol.static.data("x", [None, 7 if width == 7 else None]))
    np.testing.assert_array_equal(run(y, x=x), x[:, part])


def mask_reader(style, rows, columns, batch):
    """mask[rows[:, None, None], columns], as each exporter writes it."""
    if style == "tuples":
        tuples = np.stack(np.broadcast_arrays(rows[:, None, None], columns), -1)
        return model([node("GatherND", "x at", "y")], {"x": [batch, 40]}, {"at": tuples})
    nodes = [node("Flatten", "x", "flat", axis=2), node("Mul", "rows width", "starts")]
    nodes += [node("Add", "columns starts", "at"), node("Gather", "flat at", "g")]
    nodes.append(node("Squeeze", "g last", "y"))
    stored = {"rows": rows[:, None, None], "columns": columns, "width": [40], "last": [-1]}
    return model(nodes, {"x": [batch, 40]}, stored)


@pytest.mark.parametrize("style", ["tuples", "flat"])
def test_a_mask_that_is_gathered_whole_leaves_the_batch_free(style):
    network = ol.onnx.load(mask_reader(style, np.arange(4), np.arange(40), 4))
    x = floats(7, 40)
    np.testing.assert_array_equal(network(x), x[:, None])


@pytest.mark.parametrize("style", ["tuples", "flat"])
@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ([3, 2, 1, 0], range(40)),
        ([0, 1, 3, 2], range(40)),
        ([0, 1, 2], range(40)),
        (range(4), range(39)),
        (range(4), [*range(39), 0]),
    ],
)
def test_any_other_gather_stays_one(style, rows, columns):
    rows, columns, x = np.array(rows), np.array(columns), floats(4, 40)
    network = ol.onnx.load(mask_reader(style, rows, columns, 4))
    np.testing.assert_array_equal(network(x), x[rows[:, None, None], columns])


@pytest.mark.parametrize(("bias", "expected"), [("", ["b", "w"]), ("own", ["own", "w"])])
def test_one_number_after_a_convolution_is_its_bias_unless_it_has_one(bias, expected):
    nodes = [node("Conv", f"x w {bias}", "c"), node("Flatten", "c", "f"), node("Add", "f b", "y")]
    stored = {"w": floats(1, 2, 3), "b": [3.0], "own": [0.5]}
    assert trained(ol.onnx.load(model(nodes, {"x": ["batch", 2, 5]}, stored))) == expected


def test_a_mask_with_slopes_folded_into_it_is_not_trained():
    mask = np.triu(np.full((3, 3), -1e9, "float32"), 1) - np.arange(3, dtype="float32") / 4
    assert trained(ol.onnx.load(model([node("Add", "x m", "y")], {"x": [3, 3]}, {"m": mask}))) == []


def test_a_mask_over_queries_alone_is_broadcast():
    nodes, x = [node("Attention", "x x x m", "y")], floats(2, 1, 3, 4)
    whole, column = (
        ol.onnx.load(
            model(nodes, {"x": ["batch", 1, 3, 4]}, {"m": np.ones((3, n), bool)}, opset=23)
        )
        for n in (3, 1)
    )
    np.testing.assert_allclose(column(x), whole(x), atol=1e-6)


@pytest.mark.parametrize("name", ["?", "None", "-1"])
def test_sizes_without_a_real_name_need_not_be_equal(name):
    network = ol.onnx.load(model([node("Neg", "x", "y")], {"x": [name, name]}))
    x = floats(2, 5)
    np.testing.assert_array_equal(
        ol.inference.create_predictor(ol.inference.Config(), network).run([x])[0], -x
    )
