"""Short runs of a small classifier, in the current folder."""

from pathlib import Path

import numpy as np
import tiny_models as tiny

import oarlock as ol
from oarlock import callbacks, nn

X = np.random.default_rng(0).normal(size=(40, 4)).astype("float32")
Y = X[:, :3].argmax(1)


def command_in(folder):
    np.savez(folder / "d.npz", x=X, label=Y)
    tiny.classifier(folder)
    return tiny.Command(folder)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def data(x=X, y=Y):
    return ol.io.TensorDataset([x, y])


def classifier(network=None, optimizer=None, **prepared):
    model = ol.Model(nn.Linear(4, 3) if network is None else network)
    model.predict_batch([X])  # gives the weights their first values
    optimizer = optimizer or ol.optimizer.SGD(0.1)
    model.prepare(optimizer, nn.CrossEntropyLoss(), ol.metric.Accuracy(), **prepared)
    return model


def fit(train=None, eval_data=None, model=None, **options):
    options = {"batch_size": 8, "verbose": 0} | options
    return (model or classifier()).fit(train or data(), eval_data, **options)


class Rows(ol.io.Dataset):
    def __init__(self, row):
        self.row = row

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return self.row(index)


class AfterAnEpoch(callbacks.Callback):
    def __init__(self, act):
        self.act = act

    def on_epoch_end(self, epoch, logs):
        self.act()
