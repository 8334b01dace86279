"""Times a jit-compiled training step in JAX, with channels-last images and donated state.

Batch norm keeps no running statistics here, and Adam no weight decay, which favours JAX a little.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from suite import timing

RNG = np.random.default_rng(0)


class Net:
    """Layers that make their parameters in the first call, and read them in order after it."""

    def __init__(self, params: list[Any] | None = None) -> None:
        self.params: list[Any] = [] if params is None else params
        self.creating, self.cursor = params is None, 0

    def param(self, shape: tuple[int, ...], std: float = 0.0, mean: float = 0.0) -> Array:
        if self.creating:
            self.params.append(RNG.normal(mean, std, shape).astype(np.float32))
        self.cursor += 1
        return jnp.asarray(self.params[self.cursor - 1])

    def linear(self, x: Array, width: int) -> Array:
        return x @ self.param((x.shape[-1], width), x.shape[-1] ** -0.5) + self.param((width,))

    def conv(
        self, x: Array, cout: int, k: int, stride: int = 1, groups: int = 1, pad: int | None = None
    ) -> Array:
        cin, pad = x.shape[-1] // groups, k // 2 if pad is None else pad
        w = self.param((k, k, cin, cout), (k * k * cin) ** -0.5)
        return lax.conv_general_dilated(
            x,
            w,
            (stride, stride),
            [(pad, pad)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=groups,
        )

    def norm(self, x: Array, axes: tuple[int, ...]) -> Array:
        x = (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)
        return x * self.param(x.shape[-1:], mean=1.0) + self.param(x.shape[-1:])

    def conv_bn(self, x: Array, cout: int, k: int, stride: int = 1, groups: int = 1) -> Array:
        return self.norm(self.conv(x, cout, k, stride, groups), (0, 1, 2))


def mlp(net: Net, x: Array) -> Array:
    return net.linear(jax.nn.relu(net.linear(jax.nn.relu(net.linear(x, 256)), 256)), 10)


def lenet(net: Net, x: Array) -> Array:
    for cout, pad in [(6, 2), (16, 0)]:
        x = jax.nn.relu(net.conv(x, cout, 5, pad=pad) + net.param((cout,)))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    x = x.reshape(len(x), -1)
    return net.linear(jax.nn.relu(net.linear(jax.nn.relu(net.linear(x, 120)), 84)), 10)


def resnet18(net: Net, x: Array) -> Array:
    x = jax.nn.relu(net.conv_bn(x, 64, 3))
    for cout, stride in [
        (64, 1),
        (64, 1),
        (128, 2),
        (128, 1),
        (256, 2),
        (256, 1),
        (512, 2),
        (512, 1),
    ]:
        body = net.conv_bn(jax.nn.relu(net.conv_bn(x, cout, 3, stride)), cout, 3)
        x = jax.nn.relu(body + (net.conv_bn(x, cout, 1, stride) if stride > 1 else x))
    return net.linear(x.mean((1, 2)), 10)


def mobilenetv2(net: Net, x: Array) -> Array:
    x = jax.nn.relu6(net.conv_bn(x, 32, 3))
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 1),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for expand, cout, repeats, first_stride in stages:
        for i in range(repeats):
            stride, mid = first_stride if i == 0 else 1, x.shape[-1] * expand
            y = jax.nn.relu6(net.conv_bn(x, mid, 1)) if expand > 1 else x
            y = net.conv_bn(jax.nn.relu6(net.conv_bn(y, mid, 3, stride, mid)), cout, 1)
            x = x + y if y.shape == x.shape else y
    return net.linear(jax.nn.relu6(net.conv_bn(x, 1280, 1)).mean((1, 2)), 10)


def gpt(net: Net, ids: Array) -> Array:
    x = net.param((256, 384), 1.0)[ids] + net.param((256, 384), 1.0)
    for _ in range(6):
        qkv = net.linear(net.norm(x, (2,)), 3 * 384).reshape(*ids.shape, 3, 6, 64)
        mixed = jax.nn.dot_product_attention(
            qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], is_causal=True
        )
        x = x + net.linear(mixed.reshape(x.shape), 384)
        x = x + net.linear(
            jax.nn.gelu(net.linear(net.norm(x, (2,)), 4 * 384), approximate=False), 384
        )
    return net.linear(net.norm(x, (2,)), 256).reshape(-1, 256)


def adam(p: Array, g: Array, m: Array, v: Array, t: Array) -> tuple[Array, Array, Array]:
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return p - 3e-4 / (1 - 0.9**t) * m / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8), m, v


def momentum(p: Array, g: Array, m: Array, v: Array, t: Array) -> tuple[Array, Array, Array]:
    m = 0.9 * m + g
    return p - 0.01 * m, m, v


WORKLOADS: dict[str, tuple[Callable[..., Array], Callable[..., Any], tuple[int, ...]]] = {
    "mlp": (mlp, adam, (784,)),
    "lenet": (lenet, adam, (28, 28, 1)),
    "resnet18": (resnet18, momentum, (32, 32, 3)),
    "mobilenetv2": (mobilenetv2, momentum, (32, 32, 3)),
    "gpt": (gpt, adam, (256,)),
}


def main() -> None:
    args = timing.parser(__doc__).parse_args()
    network, update, sample = WORKLOADS[args.network]
    shape = (args.batch_size, *sample)

    def batch() -> tuple[Array, Array]:
        if network is gpt:
            ids, labels = RNG.integers(256, size=(2, *shape))
            return jnp.asarray(ids), jnp.asarray(labels.flatten())
        labels = RNG.integers(10, size=args.batch_size)
        return jnp.asarray(RNG.normal(size=shape), jnp.float32), jnp.asarray(labels)

    batches, net = [batch() for _ in range(timing.BATCHES)], Net()
    jax.eval_shape(partial(network, net), batches[0][0])
    state = [
        (jnp.array(p), jnp.zeros(p.shape), jnp.zeros(p.shape if update is adam else ()))
        for p in net.params
    ]
    del net

    def loss_of(params: list[Array], x: Array, y: Array) -> Array:
        return -jnp.take_along_axis(
            jax.nn.log_softmax(network(Net(params), x)), y[:, None], 1
        ).mean()

    @partial(jax.jit, donate_argnums=0)
    def train(state: Any, t: Array, x: Array, y: Array) -> tuple[Any, Array]:
        loss, grads = jax.value_and_grad(loss_of)([p for p, _, _ in state], x, y)
        return [update(p, g, m, v, t) for (p, m, v), g in zip(state, grads, strict=True)], loss

    updates = itertools.count(1.0)

    def step(index: int) -> float:
        nonlocal state
        state, loss = jax.block_until_ready(train(state, next(updates), *batches[index]))
        return float(loss)

    timing.report(step, args.seconds)


if __name__ == "__main__":
    main()
