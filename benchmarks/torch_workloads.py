"""The six benchmark workloads in PyTorch: each one's network, optimizer and batch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    )


def lenet() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
        nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10),
    )  # fmt: skip


def conv_bn(cin: int, cout: int, k: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(cin, cout, k, stride, k // 2, groups=groups, bias=False),
        nn.BatchNorm2d(cout),
    ]


def classifier(width: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)]


class BasicBlock(nn.Module):
    def __init__(self, cin: int, cout: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *conv_bn(cin, cout, 3, stride), nn.ReLU(True), *conv_bn(cout, cout, 3)
        )
        self.skip = nn.Sequential(*conv_bn(cin, cout, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.skip(x), inplace=True)


def resnet18() -> nn.Module:
    layers, cin = [*conv_bn(3, 64, 3), nn.ReLU(True)], 64
    for cout, stride in [(64, 1), (128, 2), (256, 2), (512, 2)]:
        layers += [BasicBlock(cin, cout, stride), BasicBlock(cout, cout, 1)]
        cin = cout
    return nn.Sequential(*layers, *classifier(512))


class InvertedResidual(nn.Module):
    def __init__(self, cin: int, cout: int, stride: int, expand: int) -> None:
        super().__init__()
        mid = cin * expand
        widen = [*conv_bn(cin, mid, 1), nn.ReLU6(True)] if expand > 1 else []
        self.body = nn.Sequential(
            *widen, *conv_bn(mid, mid, 3, stride, mid), nn.ReLU6(True), *conv_bn(mid, cout, 1)
        )
        self.residual = stride == 1 and cin == cout

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.residual else self.body(x)


def mobilenetv2() -> nn.Module:
    layers, cin = [*conv_bn(3, 32, 3), nn.ReLU6(True)], 32
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 1),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for expand, cout, repeats, stride in stages:
        for i in range(repeats):
            layers.append(InvertedResidual(cin, cout, stride if i == 0 else 1, expand))
            cin = cout
    return nn.Sequential(*layers, *conv_bn(320, 1280, 1), nn.ReLU6(True), *classifier(1280))


class DecoderBlock(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        rate = self.dropout if self.training else 0.0
        q, k, v = (
            self.qkv(self.norm1(x)).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        )
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True)
        x = x + F.dropout(self.out(mixed.transpose(1, 2).reshape(batch, length, width)), rate)
        return x + F.dropout(self.down(F.gelu(self.up(self.norm2(x)))), rate)


class Gpt(nn.Module):
    """Byte-level decoder: width 384, 6 heads, context 256."""

    def __init__(self, dropout: float, blocks: int = 6) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, 384), nn.Embedding(256, 384)
        self.blocks = nn.Sequential(*[DecoderBlock(384, 6, dropout) for _ in range(blocks)])
        self.norm, self.head = nn.LayerNorm(384), nn.Linear(384, 256)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        return self.head(self.norm(self.blocks(x))).flatten(0, 1)


def adam(params: Iterable[Tensor]) -> torch.optim.Optimizer:
    return torch.optim.Adam(params, 1e-3, fused=True)


def adamw(params: Iterable[Tensor]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(params, 3e-4, weight_decay=0.01, fused=True)


def momentum(params: Iterable[Tensor]) -> torch.optim.Optimizer:
    return torch.optim.SGD(params, 0.01, momentum=0.9, fused=True)


@dataclass(frozen=True)
class Workload:
    network: Callable[[], nn.Module]
    optimizer: Callable[[Iterable[Tensor]], torch.optim.Optimizer]
    shape: tuple[int, ...]
    tokens: bool = False

    def batch(self) -> tuple[Tensor, Tensor]:
        if self.tokens:
            return torch.randint(256, self.shape), torch.randint(256, self.shape).flatten()
        return torch.randn(self.shape), torch.randint(10, self.shape[:1])


WORKLOADS = {
    "mlp": Workload(mlp, adam, (64, 784)),
    "lenet": Workload(lenet, adam, (64, 1, 28, 28)),
    "resnet18": Workload(resnet18, momentum, (32, 3, 32, 32)),
    "mobilenetv2": Workload(mobilenetv2, momentum, (32, 3, 32, 32)),
    "gpt": Workload(lambda: Gpt(0.0), adamw, (4, 256), tokens=True),
    "gpt-dropout": Workload(lambda: Gpt(0.1), adamw, (4, 256), tokens=True),
}
