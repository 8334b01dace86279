"""Chains of ops that keep samples apart, mix them, or lay them out in odd ways."""

import numpy as np
import pytest
from replica_jobs import Job, Reduce, gentle

import oarlock as ol
from oarlock import nn, static
from oarlock.nn import functional as F


def weight_like(*shape):
    return static.create_parameter(
        list(shape), "float32", default_initializer=nn.initializer.Normal(0, 0.4)
    )


def batch_positions(x):
    return ol.arange(ol.shape(x)[0])


# Each takes and gives [B, 4, 6].
BLOCKS = [
    lambda x, y: ol.matmul(x, weight_like(6, 6)),
    lambda x, y: x * y + weight_like(4, 1),
    lambda x, y: F.dropout(x.transpose([1, 0, 2]), 0.3).transpose([1, 0, 2]),
    lambda x, y: F.dropout(x, 0.2),
    lambda x, y: (
        nn.LayerNorm(6)(x.transpose([1, 0, 2]).reshape([-1, 6]))
        .reshape([4, -1, 6])
        .transpose([1, 0, 2])
    ),
    lambda x, y: x.transpose([1, 0, 2]).reshape([-1, 4, 6]) + y,
    lambda x, y: x.reshape([4, -1, 6]).transpose([1, 0, 2]) * y,
    lambda x, y: x - ol.mean(y, axis=0) * weight_like(6),
    lambda x, y: x * ol.max(y, axis=[0, 2], keepdim=True),
    lambda x, y: F.softmax(x, axis=0) + F.softmax(y, axis=1),
    lambda x, y: ol.cumsum(x, axis=0) * 0.3 + ol.cumsum(y, axis=2) * 0.3,
    lambda x, y: ol.concat([x[:, 1:], y[:, :1]], axis=1),
    lambda x, y: ol.add_n(ol.split(nn.Linear(6, 6)(ol.concat([x, y])), 2)),
    lambda x, y: ol.flip(x, [0]) + y[0],
    lambda x, y: x + ol.gather(weight_like(12, 6), batch_positions(x)).unsqueeze(1),
    lambda x, y: x + ol.gather(y, ol.argmax(x[:, :, 0], axis=0))[0],
    lambda x, y: ol.take_along_axis(x, ol.argmax(y, axis=1, keepdim=True), 1) + y,
    lambda x, y: ol.matmul(
        ol.matmul(x.flatten(1), y.flatten(1), transpose_y=True) * 0.1, x.flatten(1)
    ).reshape([-1, 4, 6]),
    lambda x, y: ol.matmul(
        x, ol.matmul(y.reshape([-1, 6]), x.reshape([-1, 6]), transpose_x=True) * 0.1
    ),
    lambda x, y: ol.matmul(F.softmax(ol.matmul(x, y, transpose_y=True)), x),
    lambda x, y: nn.MultiHeadAttention(6, 2, dropout=0.2)(x.transpose([1, 0, 2])).transpose(
        [1, 0, 2]
    ),
    lambda x, y: nn.MultiHeadAttention(6, 2, dropout=0.2)(x, y, y),
    lambda x, y: ol.concat(
        [ol.expand(weight_like(1, 1, 6), [ol.shape(x)[0], 1, 6]), x[:, 1:]], axis=1
    ),
    lambda x, y: nn.BatchNorm1D(4)(x),
    lambda x, y: nn.Conv1D(4, 4, 3, padding=1)(x) / ol.shape(x)[0],
]


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    rng = np.random.default_rng(seed)

    def build():
        values = [static.data(name, [-1, 4, 6]) for name in ("x", "other")]
        values = [values[0] + values[1], nn.Linear(6, 6)(values[1])]
        for block in (seed % len(BLOCKS), *rng.integers(0, len(BLOCKS), 4)):
            other = values[rng.integers(len(values))]
            values.append(F.tanh(BLOCKS[block](values[-1], other)))
        return [ol.mean(values[-1] ** 2), values[-1], values[3]]

    strategy = Reduce if seed % 2 else static.BuildStrategy.ReduceStrategy.AllReduce
    Job(build, gentle).check((2 + seed % 3,), 2e-3, sync_batch_norm=True, reduce_strategy=strategy)
