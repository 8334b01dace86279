"""The networks that Oarlock gets as ONNX files. None has dropout, which an export leaves out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from torch_workloads import Gpt, conv_bn

CLASSES = 10


def resnet50() -> nn.Module:
    import torchvision

    return torchvision.models.resnet50(num_classes=CLASSES)


def vit() -> nn.Module:
    """ViT-S/16."""
    import torchvision

    network = torchvision.models.VisionTransformer(224, 16, 12, 6, 384, 1536, num_classes=CLASSES)
    network.heads.head.reset_parameters()  # It starts at zero, and so would every gradient.
    return network


def double_conv(cin: int, cout: int) -> nn.Module:
    return nn.Sequential(
        *conv_bn(cin, cout, 3), nn.ReLU(True), *conv_bn(cout, cout, 3), nn.ReLU(True)
    )


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(double_conv, (3, 32, 64), (32, 64, 128)))
        self.bottom = double_conv(128, 256)
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * c, c, 2, 2) for c in (128, 64, 32))
        self.up = nn.ModuleList(double_conv(2 * c, c) for c in (128, 64, 32))
        self.head = nn.Conv2d(32, CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


class MiniLm(nn.Module):
    """The architecture of all-MiniLM-L6-v2, with a head on its first token."""

    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
        self.bert = BertModel(BertConfig(**sizes, **rates), add_pooling_layer=False)
        self.head = nn.Linear(384, CLASSES)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.bert(ids, torch.ones_like(ids)).last_hidden_state[:, 0])


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, 128)
        self.lstm = nn.LSTM(128, 256, num_layers=2, batch_first=True)
        self.head = nn.Linear(256, CLASSES)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.lstm(self.tokens(ids))[0]).flatten(0, 1)


@dataclass(frozen=True)
class Imported:
    network: Callable[[], nn.Module]
    tokens: bool = False
    convolutional: bool = False

    def input(self, batch: int, length: int) -> Tensor:
        if self.tokens:
            return torch.zeros(batch, length, dtype=torch.int64)  # as `oarlock bench` feeds them
        return torch.randn(batch, 3, length, length)


IMPORTED = {
    "resnet50": Imported(resnet50, convolutional=True),
    "vit": Imported(vit),
    "unet": Imported(UNet, convolutional=True),
    "minilm": Imported(MiniLm, tokens=True),
    "lstm": Imported(Tagger, tokens=True),
    "gpt-2-blocks": Imported(partial(Gpt, 0.0, blocks=2), tokens=True),
    "gpt-20-blocks": Imported(partial(Gpt, 0.0, blocks=20), tokens=True),
}
