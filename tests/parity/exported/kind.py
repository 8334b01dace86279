"""A kind is a function that makes a small PyTorch network, with what it takes to train it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cases.row import generator

SAMPLES = 20
KINDS = {}


@dataclass(frozen=True)
class Kind:
    make: Callable
    inputs: dict
    loss: str = "cross_entropy"
    rate: float = 0.05
    # The axes of the inputs that are free besides the batch, by name.
    free: dict = field(default_factory=dict)
    # False where an exporter's folding would leave other weights than those that PyTorch trains, as
    # with a batch norm after a convolution.
    folds: bool = True
    # More arguments for the exporter that is not dynamo. It takes the network.
    legacy_options: Callable = lambda network: {}
    external_data: bool = False
    # False where dynamo cannot export it.
    dynamo: bool = True
    # Leaves the first values as they are, many of them equal.
    untrained: bool = False

    @property
    def name(self):
        return self.make.__name__


def kind(inputs, **options):
    def register(make):
        KINDS[make.__name__] = Kind(make, inputs, **options)
        return make

    return register


def numbers(*shape):
    return generator(f"numbers {shape}").standard_normal((SAMPLES, *shape)).astype(np.float32)


def ids(count, *shape):
    return generator(f"ids {count} {shape}").randint(count, size=(SAMPLES, *shape)).astype(np.int64)


def lengths(longest):
    return longest - ids(longest - 2)


def mask(length):
    """One where a sequence has a token, and zero over its padding."""
    return (np.arange(length) < lengths(length)[:, None]).astype(np.int64)
