"""Trains a small network to tell whether a point lies inside a circle."""

import numpy as np

import oarlock as ol
from oarlock import nn

ol.seed(0)
net = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 2))

points = ol.static.data("points", [None, 2])
inside = ol.static.data("inside", [None], "int64")
logits = net(points)
loss = nn.functional.cross_entropy(logits, inside)
ol.optimizer.Adam(learning_rate=0.01).minimize(loss)

executor = ol.static.Executor()
rng = np.random.default_rng(0)
for step in range(501):
    batch = rng.uniform(-1, 1, size=(256, 2))
    feed = {"points": batch, "inside": (batch**2).sum(axis=1) < 0.6}
    value, scores = executor.run(feed=feed, fetch_list=[loss, logits])
    if step % 100 == 0:
        accuracy = (scores.argmax(axis=1) == feed["inside"]).mean()
        print(f"step {step:3}  loss {value:.3f}  accuracy {accuracy:.3f}")
