"""Export, and the Predictor. tests/parity tries the exported files in ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import numpy as np
import pytest

import oarlock as ol
from cases import layers, tensors
from cases.agreement import check
from cases.exporting import by_position, export_row
from cases.row import first_value, integers, normal
from oarlock import nn
from oarlock.inference import AnalysisConfig, Config, NativeConfig, create_predictor
from oarlock.nn import functional as F
from oarlock.static import InputSpec

IMAGES = InputSpec([None, 6, None, None], name="image")


@pytest.fixture(autouse=True)
def fresh_programs():
    """In place of the shared one: outside a guard, layers own their weights."""
    ol.seed(0)


def with_statistics(network):
    state = network.state_dict()
    network.set_state_dict({key: first_value(key, value.shape) for key, value in state.items()})
    return network


def in_eval(network, *arrays):
    network.eval()
    return network(*arrays)


def rewrites(runner):
    return {item.name: item.rewrites for item in runner.report().passes if item.enabled}


def kernels(runner):
    return [kernel.name for kernel in runner.report().kernels]


class Residual(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2D(6, 33, 3, 2, 1), nn.BatchNorm2D(33), nn.ReLU(), nn.MaxPool2D(2, 1)
        )
        self.body = nn.Sequential(
            nn.Conv2D(33, 33, 3, padding=1), nn.BatchNorm2D(33), nn.ReLU6(),
            nn.Conv2D(33, 33, 3, padding=1, groups=33), nn.Conv2D(33, 33, 1), nn.BatchNorm2D(33),
        )  # fmt: skip
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(33, 7), nn.Softmax())

    def forward(self, image):
        x = self.stem(image)
        return self.head(F.relu(x + self.body(x)).mean([2, 3]))


class Encoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 36)
        self.block = nn.TransformerEncoderLayer(36, 3, 150, activation="gelu")
        self.norm = nn.RMSNorm(36)
        self.gain = self.create_parameter([], default_initializer=nn.initializer.Constant(2.0))
        self.register_buffer("offset", ol.to_tensor(normal("offset", (36,))))

    def forward(self, ids):
        x = self.norm(self.block(self.table(ids) * self.gain + self.offset))
        return ol.matmul(x, self.table.weight, transpose_y=True)


@pytest.mark.parametrize("row", layers.ROWS + tensors.ROWS, ids=attrgetter("name"))
def test_every_layer_and_function_loads_back(row, tmp_path):
    # The loader refuses a kernel whose size is free.
    free = row.free and not row.call.startswith("F.conv")
    feed, expected = export_row(row, tmp_path / "row", free)
    actual = create_predictor(Config(tmp_path / "row")).run(feed)
    check(by_position(actual), by_position(expected))


@pytest.mark.parametrize(
    ("make", "spec", "example"),
    [
        (Residual, IMAGES, normal("x", (2, 6, 21, 18))),
        (Encoder, InputSpec([None, None], "int64"), integers(11, 2, 9)),
        (ol.models.gpt, InputSpec([None, None], "int64"), integers(256, 2, 9)),
    ],
)
def test_a_network_loads_back_with_its_weights_and_kernels(make, spec, example, tmp_path):
    network = with_statistics(make())
    ol.onnx.export(network, tmp_path / "net", spec)
    assert network.training
    loaded = ol.onnx.load(tmp_path / "net.onnx")
    assert sorted(dict(loaded.named_parameters())) == sorted(dict(network.named_parameters()))
    check(loaded.state_dict(), {key: network.state_dict()[key] for key in loaded.state_dict()})
    before, after = create_predictor(Config(), network, spec), create_predictor(Config(), loaded)
    check(by_position(after.run([example])), by_position(before.run([example])))

    def fused(runner):
        kinds = ("conv", "attention", "layer_norm", "fused_matmul")
        return sorted(name for name in kernels(runner) if name.startswith(kinds))

    assert fused(after) == fused(before)


def test_names_sizes_and_metadata_survive_two_exports(tmp_path):
    spec = InputSpec(["rows of 2", "0"], name="in:0 é")
    names = ["weight", "0.bias"]
    twice = nn.Sequential(nn.Lambda(lambda x: x.sum(1, keepdim=True)), nn.Linear(1, 2))
    both = nn.Sequential(twice, nn.Lambda(lambda x: [x, x]))
    ol.onnx.export(both, tmp_path / "a", spec, output_names=names, metadata={"classes": "é,b"})
    ol.Model(ol.onnx.load(tmp_path / "a.onnx")).save(tmp_path / "b", training=False)
    predictor = create_predictor(Config(tmp_path / "b.onnx"))
    assert predictor.get_input_names() == ["in:0 é"]
    assert predictor.get_output_names() == names
    assert predictor.metadata() == {"classes": "é,b"}
    assert b"rows of 2" in (tmp_path / "b.onnx").read_bytes()
    x = normal("x", (3, 5))
    check(by_position(predictor.run([x])), by_position([twice(x)] * 2))


def test_a_model_saves_its_trained_network(tmp_path):
    model = ol.Model(nn.Linear(3, 1), [InputSpec([None, 3], name="x")], [InputSpec([None, 1])])
    model.prepare(ol.optimizer.SGD(0.1, parameters=model.parameters()), nn.MSELoss())
    x = normal("x", (4, 3))
    model.train_batch([x], [x[:, :1]])
    model.save(tmp_path / "new" / "m", training=False)
    predictor = create_predictor(Config(tmp_path / "new" / "m.onnx"))
    check(by_position(predictor.run({"x": x})), by_position(model.predict_batch([x])))


def training_program():
    main, startup = ol.static.Program(), ol.static.Program()
    with ol.static.program_guard(main, startup):
        image = ol.static.data("image", [None, 6, 12, 12])
        output = Residual()(image)
        loss = F.mse_loss(output, ol.static.data("label", [None, 7]))
        ol.optimizer.SGD(0.1).minimize(loss)
    executor = ol.static.Executor()
    executor.run(startup)
    feed = {"image": normal("x", (3, 6, 12, 12)), "label": normal("y", (3, 7))}
    executor.run(main, feed)
    return main, executor, feed, image, output, loss


def test_inference_models_of_programs(tmp_path):
    with ol.static.scope_guard(ol.static.Scope()):
        main, executor, feed, image, output, loss = training_program()
        expected = executor.run(main.clone(for_test=True), feed, [output])
        ol.static.save_inference_model(tmp_path / "m", image, output, executor, program=main)
        ol.static.save_inference_model(
            tmp_path / "cut", [output, main.global_block().var("label")], loss
        )
        with pytest.raises(ol.Error, match="need 'label', which is not among the feeds"):
            ol.static.save_inference_model(tmp_path / "bad", [image], [loss], executor)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.onnx", "m.onnx"]
    program, feed_names, fetches = ol.static.load_inference_model(tmp_path / "m", executor)
    assert (feed_names, fetches[0].name) == (["image"], output.name)
    check(
        by_position(executor.run(program, {"image": feed["image"]}, fetches)), by_position(expected)
    )
    [cut] = create_predictor(Config(tmp_path / "cut")).run([expected[0], feed["label"]])
    assert cut == pytest.approx(np.mean((expected[0] - feed["label"]) ** 2))


def test_with_inference_optimize_takes_the_weights_of_its_first_run():
    with ol.static.scope_guard(ol.static.Scope()):
        main, executor, feed, _, output, _ = training_program()
        expected = executor.run(main.clone(for_test=True), feed, [output])
        compiled = ol.static.CompiledProgram(main).with_inference_optimize(AnalysisConfig())
        for _ in range(2):
            actual = executor.run(compiled, {"image": feed["image"]}, [output])
            check(by_position(actual), by_position(expected))
            executor.run(main, feed)
        found = rewrites(compiled)
        assert found["prune_for_inference_pass"] > 10
        assert (found["delete_dropout_op_pass"], found["conv_bn_fuse_pass"]) == (1, 3)
        with pytest.raises(ol.Error, match="already"):
            compiled.with_inference_optimize(Config())
        ran = ol.static.CompiledProgram(main)
        executor.run(ran, feed)
        with pytest.raises(ol.Error, match="before the program's first run"):
            ran.with_inference_optimize(Config())
        with pytest.raises(ol.Error, match="cannot name a model"):
            ol.static.CompiledProgram(main).with_inference_optimize(Config("m.onnx"))
        with pytest.raises(ol.Error, match="cannot be combined"):
            ol.static.CompiledProgram(main).with_inference_optimize(Config()).with_data_parallel()
        with pytest.raises(ol.Error, match="cannot be combined"):
            ol.static.CompiledProgram(main).with_data_parallel().with_inference_optimize(Config())


@pytest.mark.parametrize(
    ("conv", "norm", "shape"),
    [
        ("Conv2D(6, 8, 3, bias_attr=False)", "BatchNorm2D", (2, 6, 7, 5)),
        ("Conv2D(6, 8, 3, groups=2)", "BatchNorm2D", (2, 6, 7, 5)),
        ("Conv2DTranspose(6, 8, 3, 2)", "BatchNorm2D", (2, 6, 7, 5)),
        ("Conv2DTranspose(6, 8, 2, groups=2, bias_attr=False)", "BatchNorm2D", (2, 6, 7, 5)),
        ("Conv1D(6, 8, 3)", "BatchNorm1D", (2, 6, 8)),
    ],
)
def test_batch_norm_folds(conv, norm, shape, tmp_path):
    network = with_statistics(nn.Sequential(eval(f"nn.{conv}"), getattr(nn, norm)(8)))
    x = normal("x", shape)
    ol.onnx.export(network, tmp_path / "net", InputSpec([None, *shape[1:]]))
    predictor = create_predictor(Config(tmp_path / "net"))
    check(by_position(predictor.run([x])), by_position([in_eval(network, x)]))
    assert rewrites(predictor)["conv_bn_fuse_pass"] == 1
    assert not any("norm" in name for name in kernels(predictor))


def test_batch_norm_stays_where_the_convolution_is_read_again():
    conv, norm = nn.Conv2D(6, 8, 3), with_statistics(nn.BatchNorm2D(8))
    network = nn.Sequential(conv, nn.Lambda(lambda x: norm(x) * x))
    predictor = create_predictor(Config(), network, IMAGES)
    x = normal("x", (2, 6, 5, 5))
    check(by_position(predictor.run([x])), by_position([in_eval(norm, conv(x)) * conv(x)]))
    assert rewrites(predictor)["conv_bn_fuse_pass"] == 0


@pytest.mark.parametrize("name", Config().all_passes())
def test_each_pass_can_be_switched_alone(name):
    network, x = with_statistics(Residual()), normal("x", (2, 6, 21, 18))
    without, alone = Config(), NativeConfig()
    without.delete_pass(name)
    alone.enable_pass(name)
    for config in (without, alone):
        predictor = create_predictor(config, network, IMAGES)
        check(by_position(predictor.run([x])), by_position([in_eval(network, x)]))
        on = {key for key, value in config.all_passes().items() if value}
        on -= {"winograd", "int16_products"}
        assert rewrites(predictor).keys() & config.all_passes().keys() == on


@pytest.mark.parametrize(("precision", "step"), [("bfloat16", 2**-8), ("float16", 2**-11)])
def test_precision_rounds_the_weights(precision, step):
    network, x = nn.Linear(40, 9), normal("x", (5, 40))
    config = Config()
    config.set_precision(precision)
    predictor = create_predictor(config, network, InputSpec([None, 40]))
    [result] = predictor.run([x])
    assert result.dtype == np.float32
    assert step / 100 < np.abs(result - network(x)).max() < 10 * step
    assert rewrites(predictor)["prepack_weights_pass"] == 1


class Mixer(nn.Layer):
    """Reductions, products of activations, and products with one column."""

    def __init__(self):
        super().__init__()
        self.wide, self.narrow = nn.Linear(500, 301), nn.Linear(301, 1)

    def forward(self, x):
        y = F.gelu(self.wide(x))
        square = y[:, :289].reshape([-1, 17, 17])
        sums = [y.sum(1), square.sum(1), square.mean(2), F.log_softmax(y), x.var(1), ol.exp(x)]
        return [self.narrow(y), square @ square, *sums]


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("config", [AnalysisConfig, NativeConfig])
@pytest.mark.parametrize(
    ("make", "one"),
    [
        (Residual, normal("x", (1, 6, 29, 23))),
        (Encoder, integers(11, 1, 13)),
        (Mixer, normal("x", (1, 500))),
    ],
)
def test_a_row_has_the_same_bits_wherever_it_stands(make, one, config, threads):
    settings = config()
    settings.set_cpu_math_library_num_threads(threads)
    spec = InputSpec([None, *one.shape[1:]], one.dtype)
    predictor = create_predictor(settings, with_statistics(make()), spec)
    for rows in (2, 3, 7, 37, 55):
        for i, output in enumerate(predictor.run([np.repeat(one, rows, 0)])):
            assert (output == output[0]).all(), (rows, i)


def test_a_reused_predictor_and_its_clones_equal_fresh_ones():
    network = with_statistics(Residual())
    images = [normal("x", (n, 6, h, 44 - h)) for n, h in [(1, 5), (9, 22), (0, 8), (2, 37), (1, 5)]]
    expected = [create_predictor(Config(), network, IMAGES).run([x])[0] for x in images]
    predictor = create_predictor(Config(), network, IMAGES)
    network.set_state_dict({key: value * 2 for key, value in network.state_dict().items()})
    with ThreadPoolExecutor(3) as pool:
        runners = [predictor, predictor.clone(), predictor.clone()]
        for results in pool.map(lambda runner: [runner.run([x])[0] for x in images], runners):
            assert all(map(np.array_equal, results, expected))


def test_handles(tmp_path):
    network, x = nn.Linear(3, 2), normal("x", (4, 3))
    ol.onnx.export(network, tmp_path / "net", InputSpec([None, 3], name="x"))
    config = Config()
    config.set_model_buffer((tmp_path / "net.onnx").read_bytes())
    predictor = create_predictor(config)
    source, result = predictor.get_input_handle("x"), predictor.get_output_handle("output")
    assert (source.name(), source.type(), source.shape()) == ("x", np.float32, [-1, 3])
    with pytest.raises(ol.Error, match="the input 'x' has no value"):
        predictor.run()
    flat = x.flatten()
    source.reshape([4, 3])
    source.copy_from_cpu(flat)
    flat[:] = 0
    predictor.run()
    check({"y": result.copy_to_cpu()}, {"y": network(x)})

    source.copy_from_cpu(x.T)
    for call, message in [
        (predictor.run, r"feed 'x'"),
        (result.copy_to_cpu, "run the predictor first"),
        (lambda: result.copy_from_cpu(x), "'output' is an output"),
        (lambda: predictor.get_input_handle("y"), "no input 'y'; it has 'x'"),
        (lambda: predictor.run([x, x]), "takes 1 inputs"),
        (lambda: config.delete_pass("conv_bn"), "no pass 'conv_bn'.*conv_bn_fuse_pass"),
        (lambda: config.delete_pass("delete_dropout_op_pass"), "cannot be turned off"),
        (lambda: config.set_precision("int32"), "precision must be"),
        (lambda: config.set_cpu_math_library_num_threads(-1), "thread count"),
        (lambda: create_predictor(Config()), "needs a model"),
        (lambda: create_predictor(Config(tmp_path / "none")), "none"),
        (lambda: ol.onnx.export(network, tmp_path / "net"), "specs of its inputs"),
    ]:
        with pytest.raises(ol.Error, match=message):
            call()
