"""Ready networks that give logits. Their weights start as PyTorch's layers would have them."""

from oarlock import _core
from oarlock.nn._layer import Layer, from_library

__all__ = ["gpt", "gpt_dropout", "lenet", "mlp", "mobilenetv2", "resnet18"]


def mlp(channels: int = 1, height: int = 28, width: int = 28, classes: int = 10) -> Layer:
    """Two hidden layers of 256. It flattens each image."""
    task = {"channels": channels, "height": height, "width": width, "classes": classes}
    return from_library(_core.mlp(task))


def lenet(channels: int = 1, height: int = 28, width: int = 28, classes: int = 10) -> Layer:
    """LeNet-5 with ReLU and max pooling, for images of at least 12 by 12."""
    task = {"channels": channels, "height": height, "width": width, "classes": classes}
    return from_library(_core.lenet(task))


def resnet18(channels: int = 3, classes: int = 10) -> Layer:
    """ResNet-18 for any image size. It keeps the resolution at first, as suits small images."""
    return from_library(_core.resnet18({"channels": channels, "classes": classes}))


def mobilenetv2(channels: int = 3, classes: int = 10) -> Layer:
    """MobileNetV2 for any image size. It keeps the resolution at first, as suits small images."""
    return from_library(_core.mobilenetv2({"channels": channels, "classes": classes}))


def gpt(
    vocabulary: int = 256,
    context: int = 256,
    width: int = 384,
    heads: int = 6,
    blocks: int = 6,
    dropout: float = 0.0,
) -> Layer:
    """A decoder from ids, [batch, length], to next-id logits, [batch, length, vocabulary]."""
    sizes = {"vocabulary": vocabulary, "context": context, "width": width, "heads": heads}
    return from_library(_core.gpt(sizes | {"blocks": blocks, "dropout": dropout}))


def gpt_dropout() -> Layer:
    """`gpt` with a dropout of 0.1, as the benchmark of that name has it."""
    return gpt(dropout=0.1)
