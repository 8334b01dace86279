"""Trains a small ResNet on Fashion-MNIST from several seeds, with Winograd on and off."""

import argparse
import statistics

import oarlock as ol
from oarlock import nn, static

BATCH = 64


def conv_bn(cin: int, cout: int, kernel: int, stride: int = 1) -> nn.Layer:
    conv = nn.Conv2D(cin, cout, kernel, stride, kernel // 2, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(cout))


class Block(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_bn(width, width, 3), nn.ReLU(), conv_bn(width, width, 3))

    def forward(self, x: static.Variable) -> static.Variable:
        return nn.functional.relu(self.body(x) + x)


def resnet() -> nn.Layer:
    stages = [
        layer
        for cin, cout in [(1, 32), (32, 64)]
        for layer in (conv_bn(cin, cout, 3, 2), nn.ReLU(), Block(cout))
    ]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(64, 10))


def accuracy(seed: int, winograd: bool, args: argparse.Namespace) -> float:
    train, test = (
        ol.io.open_data(args.data, split=split, mean=0.286, std=0.353, as_images=True)
        for split in ("train", "test")
    )
    ol.seed(seed)
    model = ol.Model(resnet())
    rate = ol.optimizer.lr.CosineAnnealingDecay(3e-3, args.epochs * -(-len(train) // BATCH))
    model.prepare(
        ol.optimizer.Adam(rate),
        nn.CrossEntropyLoss(),
        ol.metric.Accuracy(),
        build_strategy=static.BuildStrategy(winograd=winograd),
    )
    model.fit(train, batch_size=BATCH, epochs=args.epochs, verbose=0)
    kernels = [kernel.name for kernel in model.train_report().kernels]
    if any("winograd" in name for name in kernels) != winograd:
        raise SystemExit("the switch does not reach this network, so the runs would show nothing")
    return 100 * model.evaluate(test, batch_size=250, verbose=0)["acc"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=1)
    args = parser.parse_args()
    for winograd in (True, False):
        runs = [accuracy(seed, winograd, args) for seed in range(args.seeds)]
        each = ", ".join(f"{run:.2f}" for run in runs)
        print(f"winograd={winograd}: {statistics.mean(runs):.2f}% ({each})", flush=True)


if __name__ == "__main__":
    main()
