"""Paddle models, as paddle2onnx writes them."""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn

from converted.case import CLASSES, RATE, ids, numbers, write_answers


def _write(folder: Path, x: np.ndarray, *stack: nn.Layer) -> None:
    model = nn.Sequential(*stack)
    weights = [weight for weight in model.parameters() if not weight.stop_gradient]
    draw = np.random.default_rng(0)
    for weight in weights:
        centre = float(weight.mean().round())
        weight.set_value((centre + 0.3 * draw.standard_normal(weight.shape)).astype("float32"))
    model.eval()
    spec = paddle.static.InputSpec([None, *x.shape[1:]], x.dtype.name, "x")
    paddle.onnx.export(model, str(folder / "model"), [spec], opset_version=13)
    # A recurrent layer has no gradient in eval mode. The batch norms here keep their statistics.
    model.train()
    optimizer = paddle.optimizer.SGD(RATE, weights)

    def step(batch: np.ndarray, labels: np.ndarray) -> float:
        loss = nn.functional.cross_entropy(model(paddle.to_tensor(batch)), paddle.to_tensor(labels))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return float(loss)

    write_answers(folder, x, lambda: model(paddle.to_tensor(x)), step, weights)


class LearntAffine(nn.Layer):
    """Two learnt numbers, as in PP-LCNetV3, beside one that is fixed."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = self.create_parameter([1], default_initializer=nn.initializer.Constant(1))
        self.shift = self.create_parameter([1], default_initializer=nn.initializer.Constant(0))

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return (self.scale * x + self.shift) * 0.5


class MeanOverTime(nn.Layer):
    def forward(self, x: paddle.Tensor | tuple[paddle.Tensor, ...]) -> paddle.Tensor:
        return (x[0] if isinstance(x, tuple) else x).mean(1)


def cnn(folder: Path) -> None:
    body = [nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4, use_global_stats=True), nn.Hardswish()]
    body += [LearntAffine(), nn.MaxPool2D(2), nn.Flatten(), nn.Linear(36, CLASSES)]
    _write(folder, numbers(3, 8, 8), *body)


def lstm(folder: Path) -> None:
    body = [nn.Embedding(11, 4), nn.LSTM(4, 5, direction="bidirect"), MeanOverTime()]
    _write(folder, ids(11, 5), *body, nn.Linear(10, CLASSES))


def padded_embedding(folder: Path) -> None:
    body = [nn.Embedding(5, 4, padding_idx=0), MeanOverTime(), nn.Linear(4, CLASSES)]
    _write(folder, ids(5, 6), *body)


def transformer(folder: Path) -> None:
    body = [nn.Embedding(11, 8), nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu"), MeanOverTime()]
    _write(folder, ids(11, 5), *body, nn.Linear(8, CLASSES))
