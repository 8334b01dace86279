"""The rules that tell an ONNX file's weights from its constants, and the names that they get."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import field, model, node

import oarlock as ol

ROWS = {"x": ["batch", 3]}
ONES, ZEROS = np.ones(3, "float32"), np.zeros(3, "float32")


def floats(*shape, seed=1):
    return np.sin(seed + np.arange(np.prod(shape, dtype=int)) ** 2).reshape(shape).astype("float32")


def by(producer, nodes, stored, inputs=ROWS):
    return model(nodes, inputs, stored) + field(2, producer)


def verdicts(source, **options):
    """The names that train, and those whose verdict is doubtful."""
    network = ol.onnx.load(source, **options)
    trained = {name for name, _ in network.named_parameters()}
    assert trained == {one.name for one in network.verdicts if one.kind == "weight"}
    return trained, {one.name for one in network.verdicts if one.doubtful}


def gradients(network, x):
    """Of the sum of the outputs, by the weights' names."""
    loss = ol.sum(network(ol.static.data("x", x.shape, x.dtype.name)))
    names = {weight.name: name for name, weight in network.named_parameters()}
    pairs = ol.static.append_backward(loss)
    values = ol.static.Executor().run(feed={"x": x}, fetch_list=[pair[1] for pair in pairs])
    return {names[pair[0].name]: value for pair, value in zip(pairs, values, strict=True)}


def entry(key, text):
    return field(1, key) + field(2, text)


def called(function, arguments, op, inputs, output, **attributes):
    """A node of PyTorch's newer exporter. A parameter's argument is `%p_` and its name."""
    target = f"call_function[target=torch.ops.aten.{function}.default]"
    call = f"%{output} : [num_users=1] = {target}(args = ({arguments}), kwargs = {{}})"
    made = node(op, inputs, output, f"node_{output}", **attributes)
    return made + field(9, entry("pkg.torch.onnx.fx_node", call))


def noted(nodes, stored, parameters, inputs=ROWS, **folded):
    lines = [f"p_{name}: PARAMETER target='{name}'" for name in parameters.split()]
    more = field(16, entry("pkg.torch.export.ExportedProgram.graph_signature", "\n".join(lines)))
    for name, source in folded.items():
        note = entry("pkg.onnxscript.optimizer.folded_from", f"['{source}']")
        more += field(13, field(1, name) + field(4, note))
    return by("pytorch", nodes, stored, inputs) + field(7, more)


@pytest.mark.parametrize("ops", ["Sub Mul", "Add Mul", "Div Add", "Mul Add", "Sub Div", "Mul Sub"])
def test_an_inputs_scaling_is_frozen_however_it_is_written(ops):
    first, second = ops.split()
    nodes = [node("Cast", "x", "f", to=1), node(first, "f a", "h"), node("Reshape", "h rows", "r")]
    nodes += [node("Sqrt", "b", "root"), node(second, "r root", "z"), node("MatMul", "z w", "y")]
    stored = {"a": floats(3), "b": floats(3) + 2, "rows": [-1, 3], "w": floats(3, 2)}
    source = model(nodes, ROWS, stored)
    assert verdicts(source) == ({"w"}, {"a", "b"})
    assert verdicts(source, trainable="a") == ({"a", "w"}, {"b"})


def test_an_input_is_scaled_after_its_logarithm_too_whatever_the_scale_is_called():
    nodes = [node("Log", "x", "l"), node("Mul", "l rgb_weights", "h"), node("Sub", "top h", "z")]
    stored = {"rgb_weights": floats(3), "top": floats(3, seed=2), "fc.weight": floats(3, 2)}
    source = by("pytorch", [*nodes, node("MatMul", "z fc.weight", "y")], stored)
    assert verdicts(source) == ({"fc.weight"}, {"rgb_weights", "top"})


def test_the_scaling_of_an_output_is_frozen():
    nodes = [node("MatMul", "x w", "p"), node("Add", "p b", "h"), node("Mul", "h s", "z")]
    stored = {"w": floats(3, 2)} | {name: floats(2) for name in "bsm"}
    source = model([*nodes, node("Add", "z m", "y")], ROWS, stored)
    assert verdicts(source) == ({"w", "b"}, {"s", "m"})


@pytest.mark.parametrize(("corner", "trained"), [(0, set()), (0.1, {"c.weight", "c.bias"})])
def test_a_convolution_that_only_scales_the_colours_is_frozen(corner, trained):
    kernel = np.float32([[2.1, 0, corner], [0, 2.2, 0], [0, 0, 2.3]]).reshape(3, 3, 1, 1)
    nodes, stored = [node("Conv", "x c.weight c.bias", "y")], {"c.weight": kernel}
    source = by("pytorch", nodes, stored | {"c.bias": floats(3)}, {"x": ["batch", 3, 2, 2]})
    assert verdicts(source)[0] == trained


def test_a_matrix_of_no_submodule_is_doubtful_and_one_that_only_sums_is_frozen():
    nodes = [node("MatMul", "x onnx::MatMul_1", "h", "/MatMul"), node("MatMul", "h sums", "y")]
    stored = {"onnx::MatMul_1": floats(3, 3), "sums": [[1.0, 0], [1, 0], [0, 1]]}
    assert verdicts(by("pytorch", nodes, stored)) == ({"onnx::MatMul_1"}, set(stored))


def test_a_scale_that_is_the_whole_model_trains():
    assert verdicts(model([node("Mul", "x a", "y")], ROWS, {"a": floats(3)})) == ({"a"}, {"a"})


@pytest.mark.parametrize(
    ("producer", "name", "shape", "trained", "doubtful"),
    [
        ("tf2onnx", "model/gate/mul/ReadVariableOp:0", [], True, False),
        ("tf2onnx", "model/tf.math.multiply/Mul/y:0", [3], False, False),
        ("tf2onnx", "ConstantFolding/model/normalization_1/truediv_recip:0", [3], False, False),
        ("tf2onnx", "model/layer_normalization/mul/ReadVariableOp:0", [3], True, False),
        ("tf2onnx", "model/bn/batchnorm/mul:0", [3], True, False),
        ("tf2onnx", "model/group_normalization/Cast:0", [], False, False),
        ("tf2onnx", "model/embedding_2/GatherV2:0", [3], True, False),
        ("pytorch", "onnx::Mul_7", [1, 1, 1, 3], False, True),
        ("", "block_0.w_0", [1], True, False),
        ("", "p2o.helper.constant.4", [3], False, False),
        ("skl2onnx", "Mu_Mulcst", [3], False, False),
        ("skl2onnx", "Ma_MatMulcst", [3], True, False),
        ("skl2onnx", "coefficient1", [3], True, False),
        ("pytorch", "block.gamma", [], True, False),
        ("pytorch", "mask_token", [3], True, False),
        ("pytorch", "temperature", [], True, True),
        ("pytorch", "block.scale", [3], True, True),
        ("pytorch", "block.eps", [], False, False),
        ("pytorch", "filter_bank", [3], False, True),
        ("pytorch", "/head/Constant_3_output_0", [3], False, False),
        ("pytorch", "onnx::Mul_7", [], False, True),
        ("", "temperature", [], False, False),
    ],
)
def test_what_each_exporters_names_say(producer, name, shape, trained, doubtful):
    nodes = [node("Tanh", "x", "h"), node("Mul", f"h {name}", "y")]
    found = verdicts(by(producer, nodes, {name: floats(*shape)}))
    assert found == ({name} if trained else set(), {name} if doubtful else set())


def test_a_paddle_parameter_without_axes_is_taken_from_its_constant_node():
    nodes = [node("Constant", "", name, value=floats()) for name in ("gate_0.w_0", "half")]
    nodes += [node("Mul", "x gate_0.w_0", "h"), node("Mul", "h half", "y")]
    assert verdicts(model(nodes, ROWS)) == ({"gate_0.w_0"}, set())


def test_a_number_that_is_repeated_as_a_norms_scale_is_no_weight():
    nodes = [node("Expand", "one width", "ones"), node("LayerNormalization", "x ones bias", "y")]
    assert verdicts(model(nodes, ROWS, {"one": 1.0, "width": [3], "bias": ZEROS}))[0] == {"bias"}


@pytest.mark.parametrize(
    ("before", "bins", "frozen"),
    [("Softmax", [0, 1, 2], True), ("Softmax", [0, 1, 2.1], False), ("Tanh", [0, 1, 2], False)],
)
def test_evenly_spaced_bins_after_a_softmax_are_frozen_although_a_parameter(before, bins, frozen):
    nodes = [node(before, "x", "p"), node("Transpose", "p", "t", perm=[0, 2, 1])]
    nodes.append(called("conv1d", "%t, %p_dfl.weight", "Conv", "t dfl.weight", "y"))
    stored = {"dfl.weight": np.float32(bins).reshape(1, 3, 1)}
    found = verdicts(noted(nodes, stored, "dfl.weight", {"x": ["batch", 4, 3]}))
    assert found == ((set(), {"dfl.weight"}) if frozen else ({"dfl.weight"}, set()))


def test_a_grid_of_round_numbers_is_frozen():
    nodes = [node("Tanh", "x", "h"), node("Add", "h points", "y")]
    source = model(nodes, {"x": ["batch", 12]}, {"points": np.arange(12, dtype="float32") + 0.5})
    assert verdicts(source) == (set(), {"points"})


def test_a_noted_parameter_trains_in_any_role():
    nodes = [called("sub", "%x, %p_centre", "Sub", "x centre", "d"), node("Exp", "d", "e")]
    nodes.append(called("pow", "%e, %p_power", "Pow", "e power", "y"))
    x, centre = floats(4, 3), floats(3, seed=2)
    source = noted(nodes, {"centre": centre, "power": 1.5}, "centre power")
    assert verdicts(source) == ({"centre", "power"}, set())
    got, y = gradients(ol.onnx.load(source), x), np.exp(1.5 * (x - centre))
    assert_allclose(got["centre"], -1.5 * y.sum(0), 1e-5)
    assert_allclose(got["power"], ((x - centre) * y).sum(), 1e-5)


def test_merged_ones_and_zeros_go_to_the_parameters_that_the_calls_took():
    op, both = "LayerNormalization", "%x, [3], %p_a.weight, %p_a.bias"
    nodes = [called("layer_norm", both, op, "x a.weight shift", "h")]
    nodes.append(called("layer_norm", "%h, [3], None, None", op, "h a.weight", "n"))
    nodes.append(called("add", "%n, %p_shift", "Add", "n shift", "y"))
    source = noted(nodes, {"a.weight": ONES, "shift": ZEROS}, "a.weight a.bias shift")
    assert verdicts(source) == ({"a.weight", "a.bias", "shift"}, set())
    network = ol.onnx.load(source)
    assert network.notes == []
    # Under the stored names, `shift` is that of the first reader.
    stored = {"a.weight": ONES, "a.weight#1": ONES, "shift": ONES * 2, "shift#1": ONES * 3}
    for values in (lambda: stored, network.state_dict):
        network.set_state_dict(values())
        assert [network.state_dict()[name][0] for name in ("a.bias", "shift")] == [2, 3]


@pytest.mark.parametrize(
    ("op", "shape", "x", "attributes", "width"),
    [
        ("Gemm", [2, 3], [4, 3], {"transB": 1}, 2),
        ("Gemm", [3, 2], [4, 3], {}, 2),
        ("Conv", [2, 3, 1], [4, 3, 1], {}, 2),
        ("ConvTranspose", [2, 3, 1], [4, 2, 1], {"group": 2}, 6),
    ],
)
def test_a_dropped_bias_of_zeros_trains(op, shape, x, attributes, width):
    arguments = "%x, %p_fc.weight, %p_fc.bias"
    nodes = [called("linear", arguments, op, "x fc.weight", "y", **attributes)]
    stored, inputs = {"fc.weight": floats(*shape)}, {"x": ["batch", *x[1:]]}
    network = ol.onnx.load(noted(nodes, stored, "fc.weight fc.bias", inputs))
    assert_array_equal(network.state_dict()["fc.bias"], np.zeros(width))
    assert_allclose(gradients(network, floats(*x))["fc.bias"], np.full(width, 4))


def test_a_convolution_keeps_its_name_when_a_batch_norm_is_folded_into_it():
    arguments = "%conv1d, %p_norm.weight, %p_norm.bias"
    nodes = [called("_native_batch_norm_legit_no_training", arguments, "Conv", "x c.weight", "y")]
    stored, inputs = {"c.weight": floats(2, 3, 1)}, {"x": ["batch", 3, 4]}
    source = noted(nodes, stored, "c.weight norm.weight norm.bias", inputs)
    assert verdicts(source) == ({"c.weight", "norm.bias"}, set())


def test_a_parameter_that_left_no_trace_is_named():
    nodes = [called("mul", "%x, %p_w", "Mul", "x w", "y")]
    (note,) = ol.onnx.load(noted(nodes, {"w": floats(3)}, "w gain")).notes
    assert "'gain'" in note


@pytest.mark.parametrize(("padding", "counts"), [(", 1", [1, 0, 2]), ("", [1, 3, 2])])
def test_a_noted_padding_row_is_read_but_gets_no_gradient(padding, counts):
    nodes = [called("embedding", f"%p_table, %x{padding}", "Gather", "table x", "y")]
    table, ids = floats(3, 2), np.array([[0, 1, 2], [1, 1, 2]])
    network = ol.onnx.load(noted(nodes, {"table": table}, "table", {"x": (["batch", 3], "int64")}))
    assert_array_equal(network(ids), table[ids])
    assert_array_equal(gradients(network, ids)["table"], np.transpose([counts, counts]))


@pytest.mark.parametrize(("trainable", "counts"), [(None, [0, 2]), ("e.weight", [1, 2])])
def test_the_older_exporters_only_row_of_zeros_is_padding(trainable, counts):
    nodes, stored = [node("Gather", "e.weight x", "y")], {"e.weight": [[0, 0], [0.3, 0.7]]}
    source = by("pytorch", nodes, stored, {"x": (["batch"], "int64")})
    assert verdicts(source, trainable=trainable)[1] == (set() if trainable else {"e.weight"})
    got = gradients(ol.onnx.load(source, trainable=trainable), np.array([0, 1, 1]))
    assert_array_equal(got["e.weight"], np.transpose([counts, counts]))


@pytest.mark.parametrize(("producer", "share"), [("tf2onnx", 0), ("pytorch", 1)])
def test_a_keras_lstm_has_one_bias(producer, share):
    biases = np.concatenate([floats(1, 8), np.zeros((1, 8), "float32")], 1)
    stored = {"W": floats(1, 8, 3), "R": floats(1, 8, 2), "B": biases}
    nodes = [node("LSTM", "x W R B", "_ y", hidden_size=2)]
    network = ol.onnx.load(by(producer, nodes, stored, {"x": ["steps", 2, 3]}))
    first, second = gradients(network, floats(4, 2, 3))["B"].reshape(2, 8)
    assert first.all()
    assert_allclose(second, share * first)


def test_two_biases_that_were_both_trained_load_into_a_keras_lstm():
    stored = {"W": floats(1, 8, 3), "R": floats(1, 8, 2), "B": np.zeros((1, 16), "float32")}
    nodes, x = [node("LSTM", "x W R B", "_ y", hidden_size=2)], floats(4, 2, 3)
    keras, plain = (ol.onnx.load(by(p, nodes, stored, {"x": ["T", 2, 3]})) for p in ("tf2onnx", ""))
    for network in (keras, plain):
        network.set_state_dict(stored | {"B": floats(1, 16)})
    assert_allclose(keras(x), plain(x), atol=1e-6)


def test_a_keras_batch_norm_on_the_input_trains_under_its_layers_name():
    nodes = [node("Add", "x const_fold_opt__7", "h", "model/bn/batchnorm/add_1")]
    stored = {"const_fold_opt__7": floats(3), "w": floats(3, 2)}
    source = by("tf2onnx", [*nodes, node("MatMul", "h w", "y")], stored)
    assert verdicts(source) == ({"model/bn/batchnorm/folded", "w"}, set())


def test_the_ones_that_paddle2onnx_makes_up_for_a_norm_are_no_weights():
    values = {"helper.constant.1": ONES, "norm_0.b_0": ZEROS}
    nodes = [node("Constant", "", name, value=value) for name, value in values.items()]
    nodes.append(node("LayerNormalization", "x helper.constant.1 norm_0.b_0", "y"))
    assert verdicts(model(nodes, ROWS)) == ({"norm_0.b_0"}, set())


def test_a_noted_constant_of_one_number_does_not_train_for_having_two_readers():
    nodes = [called("add", "%x, %fill", "Add", "x val_1", "h")]
    nodes.append(called("add", "%h, %fill_1", "Add", "h val_1", "y"))
    source = noted(nodes, {"val_1": np.full((1, 3), 4, "float32")}, "w", val_1="fill")
    assert verdicts(source) == (set(), set())


@pytest.mark.parametrize(
    ("shape", "other", "trained"),
    [([3], "w", {"p#folded", "w"}), ([], "w", {"w"}), ([3], "p", {"p"})],
)
def test_a_function_of_a_parameter_trains_only_as_an_array_in_its_place(shape, other, trained):
    nodes = [called("mul", f"%x, %p_{other}", "Mul", f"x {other}", "h")]
    nodes.append(called("mul", "%h, %sigmoid", "Mul", "h sigmoid", "y"))
    stored = {other: floats(3), "sigmoid": floats(*shape, seed=2)}
    found, (doubt,) = verdicts(noted(nodes, stored, "p w", sigmoid="p"))
    assert (found, doubt) == (trained, "p#folded" if shape else "sigmoid")


def test_a_tied_table_has_the_name_of_the_module_that_uses_it_first():
    lookup = called("embedding", "%p_head.weight, %x", "Gather", "head.weight x", "y")
    lookup += field(9, entry("pkg.torch.onnx.name_scopes", "['', 'tokens', 'embedding']"))
    stored, inputs = {"head.weight": floats(3, 2)}, {"x": (["batch"], "int64")}
    network = ol.onnx.load(noted([lookup], stored, "tokens.weight head.weight", inputs))
    (verdict,) = network.verdicts
    assert (verdict.name, verdict.stored_name, network.notes) == (
        "tokens.weight",
        "head.weight",
        [],
    )


def test_the_biases_that_onnx_runtime_merged_come_apart():
    nodes = [
        node("Add", "x a.bias", "h", "/a/Add"),
        node("MatMul", "h onnx::MatMul_1", "p", "/b/MatMul"),
    ]
    nodes.append(node("Add", "p a.bias", "y", "/b/Add"))
    source = by("pytorch", nodes, {"a.bias": ZEROS, "onnx::MatMul_1": floats(3, 3)})
    optimised = source + field(8, field(1, "com.microsoft.nchwc") + field(2, 1))
    assert verdicts(optimised) == ({"a.bias", "b.weight", "b.bias"}, set())
    twice = by(
        "pytorch", [node("MatMul", "x w", "h"), node("MatMul", "h w", "y")], {"w": floats(3, 3)}
    )
    assert verdicts(twice + field(8, field(1, "com.microsoft.nchwc")))[1] == {"w"}


def test_the_equal_biases_of_new_keras_layers_come_apart():
    name = "model/dense/BiasAdd/ReadVariableOp:0"
    nodes = [node("Add", f"x {name}", "h"), node("Tanh", "h", "t"), node("Add", f"t {name}", "y")]
    assert verdicts(by("tf2onnx", nodes, {name: ZEROS}))[0] == {name, name + "#1"}


def two_layers(first, second, biases=()):
    """The older exporter's file for two linear layers with equal weights."""
    nodes = [node("Identity", "onnx::MatMul_1", "onnx::MatMul_2")]
    stored = {"onnx::MatMul_1": floats(3, 3)}
    for n, (module, source, result) in enumerate([(first, "x", "h"), (second, "h", "y")]):
        product = f"{source} onnx::MatMul_{n + 1}"
        nodes.append(node("MatMul", product, f"p{n}", f"/{module}/MatMul"))
        if not biases:
            nodes.append(node("Tanh", f"p{n}", result))
            continue
        nodes.append(node("Add", f"{module}.bias p{n}", result))
        if n == 1 and biases[0] == biases[1]:
            nodes.append(node("Identity", f"{first}.bias", f"{second}.bias"))
        else:
            stored[f"{module}.bias"] = floats(3, seed=biases[n])
    return by("pytorch", nodes, stored)


@pytest.mark.parametrize(
    ("modules", "biases", "weights", "doubtful"),
    [
        ("a b", (), "a", {"a.weight"}),
        ("l.0 l.1", (1, 2), "l.0", {"l.0.weight"}),
        ("a b", (1, 1), "a b", set()),
        ("l.0 l.1", (), "l.0 l.1", {"l.1.weight"}),
    ],
)
def test_equal_folded_weights_are_tied_unless_their_layers_are_copies(
    modules, biases, weights, doubtful
):
    source = two_layers(*modules.split(), biases)
    trained, doubts = verdicts(source)
    assert {name[:-7] for name in trained if name.endswith(".weight")} == set(weights.split())
    assert doubts == doubtful
    assert len(verdicts(source, trainable="onnx::MatMul_2")[0]) == 2 + len(biases)


@pytest.mark.parametrize(
    ("node_name", "bias", "expected"),
    [
        ("/encoder/layer.0/query/MatMul", "", "encoder.layer.0.query.weight"),
        ("/stage/stage.1/down/down.0/MatMul", "", "stage.1.down.0.weight"),
        ("/q_1/MatMul", "blocks.1.q.bias", "blocks.1.q.weight"),
        ("MatMul_7", "attention.in_proj_bias", "attention.in_proj_weight"),
        ("/MatMul", "", "onnx::MatMul_9"),
    ],
)
def test_a_folded_weight_has_its_modules_name(node_name, bias, expected, tmp_path):
    nodes = [node("MatMul", "x onnx::MatMul_9", "h", node_name)]
    nodes.append(node("Add", f"{bias} h", "y") if bias else node("Tanh", "h", "y"))
    stored = {"onnx::MatMul_9": floats(3, 3)} | ({bias: floats(3)} if bias else {})
    network = ol.onnx.load(by("pytorch", nodes, stored))
    assert network.source_of("h") == ("MatMul", ["x", expected])
    assert [name for name, _ in network.cut("h").named_parameters()] == [expected]
    ol.onnx.export(network, tmp_path / "again.onnx")
    assert ol.onnx.load(tmp_path / "again.onnx").state_dict().keys() == network.state_dict().keys()


def test_pytorchs_own_tensor_is_refused_for_a_transposed_weight(tmp_path):
    header = json.dumps({"a.weight": {"dtype": "F32", "shape": [3, 3], "data_offsets": [0, 36]}})
    path = tmp_path / "torch.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + floats(9).tobytes())
    with pytest.raises(ol.Error, match=r"transposed or folded 'a\.weight'"):
        ol.load_weights(ol.onnx.load(two_layers("a", "b")), path, layout="torch")


def write_inputs(folder):
    """Release 0.1.0 trained the buffer and not the number, and used the initializers' names."""
    nodes = [node("MatMul", "x onnx::MatMul_1", "h", "/body/fc/MatMul"), node("Tanh", "h", "t")]
    nodes += [node("MatMul", "t onnx::MatMul_2", "p", "/head/MatMul")]
    nodes += [node("Mul", "p window", "q"), node("Mul", "q temperature", "y")]
    stored = {"onnx::MatMul_1": floats(3, 3), "onnx::MatMul_2": floats(3, 3, seed=2)}
    stored |= {"window": floats(3, seed=3), "temperature": 1.5}
    (folder / "model.onnx").write_bytes(by("pytorch", nodes, stored))
    np.savez(folder / "data.npz", x=floats(8, 3), label=np.arange(8) % 3)
    return tiny.Command(folder)


STORED = Path(__file__).parents[1] / "fixtures/stored_names"
TRAIN = "model.onnx --data data.npz --batch-size 4 --optimizer adam --lr 0.05 --schedule constant"


def test_a_checkpoint_under_the_initializers_names_loads_and_resumes(tmp_path):
    oarlock, recorded = write_inputs(tmp_path), json.loads((STORED / "recorded.json").read_text())
    shutil.copy(STORED / "last.safetensors", tmp_path)
    figures = oarlock.json("eval model.onnx --data data.npz --weights last.safetensors")
    assert_allclose(figures["loss"], recorded["eval"], 1e-5)
    as_then = "--trainable window --freeze temperature"
    losses = oarlock.losses(f"{TRAIN} {as_then} --checkpoint-dir . --resume --epochs 3")
    assert_allclose(losses, recorded["losses"], 1e-4)


def test_a_state_dict_under_the_initializers_names_loads():
    network = ol.onnx.load(two_layers("a", "b"))
    network.set_state_dict({"onnx::MatMul_1": floats(3, 3, seed=5)})
    assert_array_equal(network.state_dict()["a.weight"], floats(3, 3, seed=5))
    with pytest.raises(ol.Error, match="--trainable onnx::MatMul_2"):
        network.set_state_dict({"onnx::MatMul_1": floats(3, 3), "onnx::MatMul_2": floats(3, 3)})


@pytest.mark.parametrize("pattern", [r"body\..*", "onnx::MatMul_1"])
def test_freeze_takes_either_name(tmp_path, pattern):
    oarlock = write_inputs(tmp_path)
    oarlock(f"train {TRAIN} --epochs 1 --freeze window --out other.onnx")
    oarlock(f"train {TRAIN} --epochs 1 --freeze {pattern} --freeze temperature --out tuned.onnx")
    before, after = (ol.onnx.load(tmp_path / f).state_dict() for f in ("model.onnx", "tuned.onnx"))
    moved = {name for name in before if (before[name] != after[name]).any()}
    assert moved == {"head.weight"}


def test_the_flag_of_each_doubtful_verdict_changes_it(tmp_path):
    oarlock = write_inputs(tmp_path)
    listed = oarlock.json("inspect model.onnx")["initializers"]
    flags = " ".join(word for one in listed if one["doubtful"] for word in shlex.split(one["flag"]))
    listed = oarlock.json(f"inspect model.onnx {flags}")["initializers"]
    trained = {one["name"] for one in listed if one["trained"]}
    assert trained == {"body.fc.weight", "head.weight", "window"}
