"""Which uses are of one weight, after PyTorch's exporters have folded and merged parameters."""

import numpy as np
import pytest
from onnx_files import field, model, node

import oarlock as ol

RNG = np.random.default_rng(0)
ROWS = {"x": ["batch", 3]}
X, W, B = (RNG.normal(size=shape).astype("float32") for shape in [(5, 3), (3, 3), 3])


def trained(source):
    return sorted(name for name, _ in ol.onnx.load(source).named_parameters())


def entry(key, text):
    return field(1, key) + field(2, text)


def traced(name):
    return "p_" + name.replace(".", "_")


def noted(op, inputs, outputs, parameters):
    """A node of the newer exporter, whose PyTorch op took these parameters."""
    arguments = ", ".join("%" + traced(name) for name in parameters.split())
    call = f"%{outputs} : [num_users=1] = call_function[target=op](args = (%x, {arguments}))"
    note = entry("pkg.torch.onnx.fx_node", call)
    return node(op, inputs, outputs, f"node_{outputs}") + field(9, note)


def with_notes(nodes, stored, parameters, **folded):
    lines = [f"{traced(name)}: PARAMETER target='{name}'" for name in parameters.split()]
    more = field(16, entry("pkg.torch.export.ExportedProgram.graph_signature", "\n".join(lines)))
    for name, source in folded.items():
        note = entry("pkg.onnxscript.optimizer.folded_from", f"['{source}']")
        more += field(13, field(1, name) + field(4, note))
    return model(nodes, ROWS, stored) + field(7, more)


@pytest.mark.parametrize(
    ("first", "second", "tied"),
    [
        ("/block/fc/MatMul", "/block/fc_1/MatMul", True),
        ("/MatMul", "/MatMul_1", True),
        ("/layers.0/fc/MatMul", "/layers.1/fc/MatMul", False),
        ("/fc_1/MatMul", "/fc_2/MatMul", False),
        ("", "", False),
    ],
)
def test_a_module_that_is_called_twice_has_one_weight(first, second, tied):
    nodes = [node("Identity", "onnx::MatMul_1", "onnx::MatMul_2", "Identity_0")]
    nodes += [node("MatMul", "x onnx::MatMul_1", "h", first)]
    nodes += [node("MatMul", "h onnx::MatMul_2", "y", second)]
    assert len(trained(model(nodes, ROWS, {"onnx::MatMul_1": W}))) == (1 if tied else 2)


@pytest.mark.parametrize(("weight", "count"), [("onnx::w", 2), ("other", 4)])
def test_folded_zeros_are_tied_only_along_with_their_weights(weight, count):
    nodes = [node("Identity", "onnx::b", "onnx::c"), node("Identity", "onnx::w", "onnx::v")]
    nodes += [node("Gemm", f"x {weight} onnx::b", "h", "/fc/Gemm")]
    nodes += [node("Gemm", "h onnx::v onnx::c", "y", "/fc_1/Gemm")]
    stored = {"onnx::w": W, "other": -W, "onnx::b": np.zeros(3)}
    assert len(trained(model(nodes, ROWS, stored))) == count


@pytest.mark.parametrize("head", ["onnx::MatMul_7", "val_7"])
def test_a_folded_transpose_is_the_weight_that_it_came_from(head):
    nodes = [node("MatMul", "x table", "h"), node("MatMul", f"h {head}", "y")]
    assert trained(model(nodes, ROWS, {"table": W, head: W.T + 1e-3})) == sorted([head, "table"])
    assert len(trained(model(nodes, ROWS, {"table": np.eye(3), head: np.eye(3)}))) == 2
    network = ol.onnx.load(model(nodes, ROWS, {"table": W, head: W.T}))
    loss = ol.sum(network(ol.static.data("x", X.shape)))
    ((_, gradient),) = ol.static.append_backward(loss)
    (got,) = ol.static.Executor().run(feed={"x": X}, fetch_list=[gradient])
    outer = X.T @ np.ones_like(X)
    np.testing.assert_allclose(got, (outer + outer.T) @ W, atol=1e-5)


@pytest.mark.parametrize("value", [B, np.zeros(3)])
@pytest.mark.parametrize("second", ["a", "b"])
def test_the_notes_tell_copied_layers_from_a_shared_one(second, value):
    nodes = [noted("Gemm", "x val_0 a.bias", "h", "a.weight a.bias")]
    nodes += [noted("Gemm", "h val_0 a.bias", "y", f"{second}.weight {second}.bias")]
    parameters = "a.weight a.bias b.weight b.bias"
    source = with_notes(nodes, {"val_0": W, "a.bias": value}, parameters, val_0="a.weight")
    shared = ["a.bias", "a.weight"]
    assert trained(source) == sorted(shared + ([] if second == "a" else ["b.bias", "b.weight"]))
    np.testing.assert_allclose(ol.onnx.load(source)(X), (X @ W + value) @ W + value, atol=1e-5)


@pytest.mark.parametrize(("other", "count"), [(W, 1), (W[::-1], 2)])
def test_a_parameter_that_was_folded_twice_is_one_weight(other, count):
    nodes = [noted("MatMul", "x val_0", "h", "w"), noted("MatMul", "h val_1", "y", "w")]
    stored = {"val_0": W, "val_1": other}
    assert len(trained(with_notes(nodes, stored, "w", val_0="w", val_1="w"))) == count


@pytest.mark.parametrize("divisor", ["two", "gain"])
def test_a_learnt_number_is_trained_but_no_constant_that_was_merged_into_it(divisor):
    nodes = [noted("Mul", "x gain", "h", "gain"), noted("Div", f"h {divisor}", "y", "")]
    network = ol.onnx.load(with_notes(nodes, {"gain": 2.0, "two": 2.0}, "gain"))
    (gain,) = network.parameters()
    gain.set_value(np.float32(6))
    np.testing.assert_allclose(network(X), 3 * X, 1e-6)


def test_statistics_that_were_merged_into_weights_are_not_trained():
    nodes = [
        noted("BatchNormalization", "x n.weight n.bias n.bias n.weight", "y", "n.weight n.bias")
    ]
    stored = {"n.weight": np.ones(3), "n.bias": np.zeros(3)}
    assert trained(with_notes(nodes, stored, "n.weight n.bias")) == ["n.bias", "n.weight"]
