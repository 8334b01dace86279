"""Networks over rows of numbers and ids, and the ways in which a file can store them."""

import torch
from torch import nn
from torch.nn import functional

from exported.kind import ids, kind, numbers

ROWS = {"x": numbers(9)}


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Embedding(11, 6)
        self.items = nn.Embedding(13, 6)
        self.item_bias = nn.Embedding(13, 1)
        self.context = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 6), nn.Tanh())
        self.head = nn.Linear(12, 1)

    def forward(self, user, item, history, context):
        taste = self.users(user) + self.items(history).mean(1)
        fields = torch.stack([taste, self.items(item), self.context(context)], 1)
        pairs = fields.sum(1).square() - fields.square().sum(1)
        match = torch.einsum("bd,bd->b", functional.normalize(taste), fields[:, 1]).unsqueeze(1)
        return self.head(torch.cat([pairs, fields.amax(1)], 1)) + match + self.item_bias(item)


@kind({"user": ids(11), "item": ids(13), "history": ids(13, 5), "context": numbers(3)}, loss="bce")
def recommender():
    return Recommender()


@kind({"image": numbers(1, 8, 8)}, loss="mse", rate=1)
def autoencoder():
    return nn.Sequential(
        nn.Conv2d(1, 3, 4, 2, 1),
        nn.Mish(),
        nn.Flatten(),
        nn.Linear(48, 10),
        nn.GLU(),
        nn.Linear(5, 48),
        nn.Unflatten(1, (3, 4, 4)),
        nn.SELU(),
        nn.ConvTranspose2d(3, 1, 4, 2, 1),
        nn.Sigmoid(),
    )


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(9, 6)
        self.twice = nn.Linear(6, 6)

    def forward(self, x):
        return self.twice(self.twice(self.encode(x).tanh()).tanh()) @ self.encode.weight


@kind(ROWS, loss="mse", folds=False)
def tied_weights():
    return Tied()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(9)
        self.linear = nn.Linear(9, 9)

    def forward(self, x):
        return x + functional.gelu(self.linear(self.norm(x)), approximate="tanh")


@kind(
    ROWS,
    legacy_options=lambda network: {"export_modules_as_functions": {Residual, nn.LayerNorm}},
    folds=False,
)
def local_functions():
    return nn.Sequential(Residual(), Residual(), nn.Linear(9, 5))


@kind(ROWS, legacy_options=lambda network: {"opset_version": 11})
def old_opset():
    return nn.Sequential(nn.Linear(9, 7), nn.LayerNorm(7), nn.GELU(), nn.ReLU6(), nn.Linear(7, 5))


@kind(ROWS, external_data=True)
def external_data():
    return nn.Sequential(nn.Linear(9, 40), nn.ReLU(), nn.Linear(40, 5))


class HalfLinear(nn.Linear):
    """Stores its weights in float16, and computes in the input's dtype."""

    def __init__(self, *sizes):
        super().__init__(*sizes, dtype=torch.float16)

    def forward(self, x):
        return functional.linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


@kind(ROWS, folds=False)
def float16_weights():
    return nn.Sequential(HalfLinear(9, 7), nn.Tanh(), HalfLinear(7, 5))


@kind(ROWS, untrained=True)
def untrained():
    return nn.Sequential(Residual(), nn.BatchNorm1d(9), Residual(), nn.Linear(9, 5))


class Experts(nn.Module):
    """Each row takes its two best experts."""

    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(9, 4)
        self.experts = nn.Parameter(torch.randn(4, 9, 5) / 3)

    def forward(self, x):
        scores, chosen = self.gate(x).topk(2)
        results = torch.einsum("bi,eio->beo", x, self.experts)
        results = results.gather(1, chosen.unsqueeze(-1).expand(-1, -1, 5))
        return (scores.softmax(-1).unsqueeze(-1) * results).sum(1)


@kind(ROWS)
def experts():
    return Experts()
