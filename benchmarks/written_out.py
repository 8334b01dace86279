"""A transformer whose attention, GELU and layer norm are written out of primitives."""

import math

import oarlock as ol
from oarlock import nn
from oarlock.static import Variable

WIDTH, HEADS, BLOCKS, VOCABULARY = 128, 4, 4, 256


def gelu(x: Variable) -> Variable:
    return 0.5 * x * (1 + ol.erf(x / math.sqrt(2)))


def attention(q: Variable, k: Variable, v: Variable) -> Variable:
    length = q.shape[2]
    scores = ol.matmul(q, k, transpose_y=True) / math.sqrt(WIDTH // HEADS)
    visible = ol.tril(ol.ones([length, length], "bool"))
    return ol.matmul(nn.functional.softmax(ol.where(visible, scores, -math.inf)), v)


class Norm(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.scale = self.create_parameter([WIDTH], default_initializer=nn.initializer.Constant(1))
        self.bias = self.create_parameter([WIDTH], is_bias=True)

    def forward(self, x: Variable) -> Variable:
        deviation = x - x.mean(-1, keepdim=True)
        variance = (deviation * deviation).mean(-1, keepdim=True)
        return deviation / ol.sqrt(variance + 1e-5) * self.scale + self.bias


class Block(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = Norm(), Norm()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Variable) -> Variable:
        parts = ol.split(self.qkv(self.norm1(x)), 3, axis=-1)
        q, k, v = (p.reshape([0, 0, HEADS, -1]).transpose([0, 2, 1, 3]) for p in parts)
        x = x + self.out(attention(q, k, v).transpose([0, 2, 1, 3]).flatten(2))
        y: Variable = x + self.down(gelu(self.up(self.norm2(x))))
        return y


def transformer() -> nn.Layer:
    blocks = [Block() for _ in range(BLOCKS)]
    return nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH), *blocks, Norm(), nn.Linear(WIDTH, VOCABULARY)
    )
