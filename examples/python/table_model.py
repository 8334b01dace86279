"""Learns one column of a CSV file, which holds classes, from the others.

python table_model.py TABLE.csv COLUMN
"""

import sys

import numpy as np

import oarlock as ol
from oarlock import nn

ol.seed(0)
table = ol.io.read_table(sys.argv[1], label=sys.argv[2], standardize=True)
rows = np.random.default_rng(0).permutation(len(table)).tolist()
held_out = len(rows) // 5
train, test = ol.io.Subset(table, rows[held_out:]), ol.io.Subset(table, rows[:held_out])

network = nn.Sequential(
    nn.Linear(len(table.columns), 64), nn.ReLU(), nn.Linear(64, table.num_classes)
)
model = ol.Model(network)
model.prepare(ol.optimizer.Adam(0.01), nn.CrossEntropyLoss(), ol.metric.Accuracy())
stopping = ol.callbacks.EarlyStopping(patience=10, restore_best_weights=True, verbose=0)
model.fit(train, test, batch_size=32, epochs=200, verbose=0, callbacks=[stopping])
print("accuracy", model.evaluate(test, batch_size=256, verbose=0)["acc"])
