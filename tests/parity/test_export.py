"""Exported files against ONNX's checker and ONNX Runtime."""

from operator import attrgetter

import numpy as np
import onnx
import onnxruntime
import pytest

import oarlock as ol
from cases import layers, tensors
from cases.agreement import check
from cases.exporting import by_position, export_row
from cases.row import flags, floats, integers, normal, row
from cases.static_graph import fresh_programs

EXTREMES = floats(np.nan, np.inf, -np.inf, 3e9, -3e9, 1e19, 255.9, 256, -0.9, -1.5)
BYTES = np.array([0, 1, 7, 200, 255], np.uint8)
HIDDEN_ROW = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1]], bool)
HEADS = (2, 3, 2, 4)

# Where ONNX's op means something else, or ONNX Runtime lacks it for the dtype.
DIFFERENCES = [
    *(row(f"x.astype('{dtype}')", x=EXTREMES) for dtype in ["int64", "int32", "uint8", "bool"]),
    row("[x // y, x % y]", x=np.array([7, -7, 5, -(2**63), 3]), y=np.array([-2, 2, 0, -1, -1])),
    row("x // y", x=np.array([2**63 - 1, -(2**63)]), y=np.array([-(2**63), 7])),
    row("[x + y, x * y, x - y, x // y, ol.maximum(x, y), x < y]", x=BYTES, y=BYTES[::-1].copy()),
    row("[ol.where(x, y, x), ol.any(x, 0), ol.all(x, 1), x == y]", x=flags(3, 4), y=~flags(3, 4)),
    row("ol.log1p(x) / x", x=floats(1e-12, -1e-7, 1e-4, 0.4, -0.9, 30)),
    row("F.scaled_dot_product_attention(x, x, x, m)", x=HEADS, m=HIDDEN_ROW),
    row("[x[::-1], x[:, 4:0:-3], x[3:1]]", x=integers(9, 4, 6)),
    *(
        row(f"F.{pool}2d(x, {arguments}, ceil_mode=True)", x=(2, 3, height, 8))
        for pool, arguments in [
            ("max_pool", "3, 2"),
            ("max_pool", "2, 3, 1"),
            ("avg_pool", "3, 2, 1"),
            ("avg_pool", "3, 2, 1, exclusive=False"),
        ]
        for height in [5, 6]
    ),
]


def run_in_onnx_runtime(path, feed):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, feed)


@pytest.mark.parametrize("case", layers.ROWS + tensors.ROWS + DIFFERENCES, ids=attrgetter("name"))
def test_row(case, tmp_path, note_error):
    path = tmp_path / "row.onnx"
    errors = []
    for free in {False, case.free}:
        feed, ours = export_row(case, path, free)
        errors.append(check(by_position(ours), by_position(run_in_onnx_runtime(path, feed))))
    note_error("exported layers and functions against ONNX Runtime", max(errors))


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_program_in_mixed_precision(level, tmp_path):
    with fresh_programs(ol) as (main, startup):
        x = ol.static.data("x", [None, 9])
        y = ol.nn.Linear(7, 3)(ol.tanh(ol.nn.Linear(9, 7)(x)))
        ol.static.amp.decorate(ol.optimizer.SGD(0.1), level=level).minimize(y.mean())
        executor, feed = ol.static.Executor(), {"x": normal("x", (4, 9))}
        executor.run(startup)
        executor.run(main, feed)
        ol.static.save_inference_model(tmp_path / "m", [x], [y], executor)
        ours = executor.run(main.clone(for_test=True), feed, [y])
    check(by_position(ours), by_position(run_in_onnx_runtime(tmp_path / "m.onnx", feed)))


@pytest.mark.parametrize(
    ("name", "shape", "example"),
    [
        ("lenet", [None, 1, 28, 28], normal("x", (3, 1, 28, 28))),
        ("resnet18", [None, 3, None, None], normal("x", (2, 3, 37, 45))),
        ("mobilenetv2", [None, 3, None, None], normal("x", (2, 3, 37, 45))),
        ("gpt", [None, None], integers(256, 2, 19)),
    ],
)
def test_ready_network(name, shape, example, tmp_path):
    path = tmp_path / "network.onnx"
    network = getattr(ol.models, name)()
    ol.onnx.export(network, path, [ol.static.InputSpec(shape, example.dtype, "x")])
    ours = ol.inference.create_predictor(ol.inference.Config(path)).run([example])
    check(by_position(ours), by_position(run_in_onnx_runtime(path, {"x": example})))
