"""Times a training step in PaddlePaddle's static graph, through its Executor."""

from collections.abc import Callable
from functools import partial

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from suite import timing


def linear(x: Tensor, width: int) -> Tensor:
    return nn.Linear(x.shape[-1], width)(x)


def conv_bn(x: Tensor, cout: int, k: int, stride: int = 1, groups: int = 1) -> Tensor:
    conv = nn.Conv2D(x.shape[1], cout, k, stride, k // 2, groups=groups, bias_attr=False)
    return nn.BatchNorm2D(cout)(conv(x))


def classify(x: Tensor) -> Tensor:
    return linear(F.adaptive_avg_pool2d(x, 1).flatten(1), 10)


def mlp(x: Tensor) -> Tensor:
    return linear(F.relu(linear(F.relu(linear(x, 256)), 256)), 10)


def lenet(x: Tensor) -> Tensor:
    for cout, padding in [(6, 2), (16, 0)]:
        x = F.max_pool2d(F.relu(nn.Conv2D(x.shape[1], cout, 5, padding=padding)(x)), 2)
    return linear(F.relu(linear(F.relu(linear(x.flatten(1), 120)), 84)), 10)


def resnet18(x: Tensor) -> Tensor:
    x = F.relu(conv_bn(x, 64, 3))
    for cout, first_stride in [(64, 1), (128, 2), (256, 2), (512, 2)]:
        for stride in (first_stride, 1):
            body = conv_bn(F.relu(conv_bn(x, cout, 3, stride)), cout, 3)
            x = F.relu(body + (conv_bn(x, cout, 1, stride) if stride > 1 else x))
    return classify(x)


def mobilenetv2(x: Tensor) -> Tensor:
    x = F.relu6(conv_bn(x, 32, 3))
    widths, repeats = (16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1)
    for cout, count, first_stride in zip(widths, repeats, (1, 1, 2, 2, 1, 2, 1), strict=True):
        for stride in [first_stride] + [1] * (count - 1):
            y = x if cout == 16 else F.relu6(conv_bn(x, 6 * x.shape[1], 1))
            y = conv_bn(F.relu6(conv_bn(y, y.shape[1], 3, stride, y.shape[1])), cout, 1)
            x = x + y if y.shape == x.shape else y
    return classify(F.relu6(conv_bn(x, 1280, 1)))


def gpt(ids: Tensor, rate: float) -> Tensor:
    """Attention is written out: Paddle's fused kernel needs a GPU."""
    batch, length = ids.shape
    dropout = partial(F.dropout, p=rate) if rate else lambda x: x
    future = paddle.triu(paddle.full([length, length], -1e9), 1)
    x = nn.Embedding(256, 384)(ids) + nn.Embedding(256, 384)(paddle.arange(length))
    for _ in range(6):
        qkv = linear(nn.LayerNorm(384)(x), 3 * 384).reshape([batch, length, 3, 6, 64])
        q, k, v = qkv.transpose([2, 0, 3, 1, 4]).unbind()
        weights = dropout(F.softmax(paddle.matmul(q / 8, k, transpose_y=True) + future))
        x = x + dropout(linear((weights @ v).transpose([0, 2, 1, 3]).reshape(x.shape), 384))
        x = x + dropout(linear(F.gelu(linear(nn.LayerNorm(384)(x), 4 * 384)), 384))
    return linear(nn.LayerNorm(384)(x), 256).flatten(0, 1)


adam = partial(paddle.optimizer.Adam, 1e-3)
adamw = partial(paddle.optimizer.AdamW, 3e-4)
momentum = partial(paddle.optimizer.Momentum, 0.01, 0.9)
WORKLOADS: dict[str, tuple[Callable[..., Tensor], Callable[..., object], tuple[int, ...]]] = {
    "mlp": (mlp, adam, (784,)),
    "lenet": (lenet, adam, (1, 28, 28)),
    "resnet18": (resnet18, momentum, (3, 32, 32)),
    "mobilenetv2": (mobilenetv2, momentum, (3, 32, 32)),
    "gpt": (partial(gpt, rate=0.0), adamw, (256,)),
    "gpt-dropout": (partial(gpt, rate=0.1), adamw, (256,)),
}


def main() -> None:
    args = timing.parser(__doc__).parse_args()
    network, optimizer, sample = WORKLOADS[args.network]
    shape, rng = (args.batch_size, *sample), np.random.default_rng(0)

    def batch() -> dict[str, np.ndarray]:
        if args.network.startswith("gpt"):
            return {"x": rng.integers(256, size=shape), "y": rng.integers(256, size=shape).ravel()}
        return {"x": rng.standard_normal(shape, np.float32), "y": rng.integers(10, size=shape[0])}

    batches = [batch() for _ in range(timing.BATCHES)]
    paddle.enable_static()
    paddle.base.core.set_num_threads(args.threads)
    x, y = (paddle.static.data(name, a.shape, a.dtype.name) for name, a in batches[0].items())
    loss = F.cross_entropy(network(x), y)
    optimizer().minimize(loss)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())

    def step(index: int) -> float:
        return executor.run(feed=batches[index], fetch_list=[loss])[0].item()

    timing.report(step, args.seconds)


if __name__ == "__main__":
    main()
