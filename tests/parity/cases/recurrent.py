"""LSTM and GRU layers against those of PyTorch."""

import numpy as np

from cases.row import row

LENGTHS = np.array([2, 5, 1])


def recurrent(kind, layers=1, both=False, time_major=False, bias=True, batch=3, hidden=7, **more):
    """`states=True` gives first states, and `n` the lengths."""
    inputs = {"x": (5, batch, 4) if time_major else (batch, 5, 4)}
    states = "None"
    if more.pop("states", False):
        inputs |= dict.fromkeys(
            "hc" if kind == "LSTM" else "h", (layers * (1 + both), batch, hidden)
        )
        states = "(h, c)" if kind == "LSTM" else "h"
    lengths = "n" if "n" in more else "None"
    dropout = more.pop("dropout", 0.0)
    direction = "bidirect" if both else "forward"
    constructor = f"nn.{kind}(4, {hidden}, {layers}, '{direction}', {time_major}, {dropout}"
    constructor += ")" if bias else ", bias_ih_attr=False, bias_hh_attr=False)"
    peer = f"torch.nn.{kind}(4, {hidden}, {layers}, {bias}, {not time_major}, 0, {both})"
    return row(
        f"layer(x, {states}, {lengths})",
        layer=constructor,
        torch=f"run_recurrent({peer}, parameters, x, {states}, {lengths})",
        **inputs,
        **more,
    )


ROWS = [
    each
    for kind in ["LSTM", "GRU"]
    for each in [
        recurrent(kind),
        recurrent(kind, batch=1, hidden=37, states=True),
        recurrent(kind, batch=19, hidden=48, both=True),
        recurrent(kind, 2, time_major=True, states=True),
        recurrent(kind, 2, both=True, bias=False),
        recurrent(kind, 3, dropout=0.5, training=False),
        recurrent(kind, n=LENGTHS),
        recurrent(kind, 2, both=True, states=True, n=LENGTHS),
        recurrent(kind, both=True, time_major=True, n=LENGTHS.astype(np.int32)),
    ]
]
