"""Image networks. Where torchvision can make a small one, it is torchvision's."""

import torch
from torch import nn
from torch.nn import functional
from torchvision import models

from exported.kind import kind, numbers

IMAGE = {"image": numbers(3, 32, 32)}


def classifier(channels, *features):
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 5))


@kind(IMAGE, folds=False, rate=0.01)
def resnet():
    shortcut = nn.Sequential(nn.Conv2d(8, 16, 1, 2, bias=False), nn.BatchNorm2d(16))
    return classifier(
        16,
        nn.Conv2d(3, 8, 7, 2, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        models.resnet.BasicBlock(8, 8),
        models.resnet.Bottleneck(8, 4, 2, shortcut, groups=2),
    )


@kind(IMAGE, folds=False, rate=0.01)
def mobilenet_v3():
    block = models.mobilenetv3.InvertedResidualConfig
    blocks = [block(8, 3, 16, 8, True, "RE", 1, 1, 1), block(8, 5, 24, 16, True, "HS", 2, 1, 1)]
    return models.MobileNetV3(blocks, 16, num_classes=5)


@kind(IMAGE, folds=False, rate=0.01)
def efficientnet():
    blocks = [
        models.efficientnet.FusedMBConvConfig(2, 3, 1, 8, 8, 1),
        models.efficientnet.MBConvConfig(2, 5, 2, 8, 16, 1),
    ]
    return models.EfficientNet(blocks, 0.2, num_classes=5, last_channel=16)


@kind(IMAGE, rate=0.01)
def convnext():
    block = models.convnext.CNBlockConfig
    return models.ConvNeXt([block(8, 12, 1), block(12, None, 1)], layer_scale=0.5, num_classes=5)


@kind(IMAGE, folds=False, rate=0.01)
def densenet():
    return models.DenseNet(4, (2, 1), 8, bn_size=2, num_classes=5)


@kind(IMAGE, folds=False, rate=0.01)
def shufflenet():
    unit = models.shufflenetv2.InvertedResidual
    return classifier(16, nn.Conv2d(3, 8, 3, 2, 1), unit(8, 16, 2), unit(16, 16, 1))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU())
        self.second = nn.Sequential(
            nn.MaxPool2d(2),
            nn.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"),
            nn.InstanceNorm2d(6, affine=True),
            nn.LeakyReLU(0.2),
        )
        self.third = nn.Sequential(nn.Conv2d(6, 8, 3, 2, 1), nn.InstanceNorm2d(8), nn.PReLU())
        self.up = nn.ConvTranspose2d(8, 6, 3, 2, 1, output_padding=1)
        self.merge = nn.Conv2d(12, 4, 3, padding=2, dilation=2)
        self.head = nn.Conv2d(16, 1, 1)

    def forward(self, image):
        first = self.first(image)
        second = self.second(first)
        third = self.third(second)
        merged = self.merge(torch.cat([self.up(third), second], 1))
        smooth = functional.interpolate(merged, size=first.shape[2:], mode="bilinear")
        coarse = functional.interpolate(third, scale_factor=4, mode="nearest")
        return self.head(torch.cat([first, smooth, coarse], 1))


@kind({"image": numbers(3, 12, 16)}, loss="bce", free={2: "height", 3: "width"})
def unet():
    return UNet()


@kind({"image": numbers(1, 9, 7)}, loss="mse")
def super_resolution():
    return nn.Sequential(
        nn.ReplicationPad2d(1),
        nn.Conv2d(1, 8, 3),
        nn.ELU(),
        nn.PixelShuffle(2),
        nn.Upsample(scale_factor=1.5, mode="bilinear", align_corners=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.Conv2d(2, 1, 3, padding="same"),
        nn.Softplus(),
    )


@kind(IMAGE, rate=0.01)
def vit():
    return models.VisionTransformer(32, 8, 2, 2, 12, 24, num_classes=5)


@kind(IMAGE, folds=False, rate=0.01)
def swin():
    return models.SwinTransformer([4, 4], 6, [2, 1], [2, 2], [4, 4], 2, num_classes=5)


class Pyramid(nn.Module):
    """Pools to sizes that do not divide the image's, as segmentation heads do."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(12, 4, 3, padding=1, padding_mode="circular")
        self.head = nn.Conv2d(10, 2, 1)

    def forward(self, image):
        x = self.stem(torch.cat([image[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1))
        pooled = functional.interpolate(functional.adaptive_avg_pool2d(x, 2), x.shape[2:])
        peaks = functional.max_pool2d(x, 3, 2, ceil_mode=True)
        peaks = functional.interpolate(peaks, x.shape[2:], mode="bicubic")
        spatial = torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True)[0]], 1)
        return self.head(torch.cat([pooled, peaks, spatial], 1).roll(1, 2).flip(3))


@kind({"image": numbers(3, 12, 16)}, loss="mse")
def pyramid():
    return Pyramid()
