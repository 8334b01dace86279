"""Metrics of one batch, as ops."""

from oarlock._variable import Variable


def accuracy(input: Variable, label: Variable, k: int = 1) -> Variable:
    """The share of the rows of `input`, [N, classes], whose label is among the `k` best.

    A row with a NaN has no best, so it is wrong.
    """
    hits = input.topk(k)[1] == label.reshape([-1, 1])
    ordered = (input <= float("inf")).all(axis=1, keepdim=True)
    return (hits & ordered).any(axis=1).astype("float32").mean()
