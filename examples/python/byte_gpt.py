"""Trains a small byte-level GPT on a text file, then samples a continuation of its beginning.

python byte_gpt.py TEXT [--steps N] [--temperature T]
"""

import argparse
from pathlib import Path

import numpy as np

import oarlock as ol

CONTEXT = 64

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--temperature", type=float, default=0.7)
parser.add_argument("--quiet", action="store_true", help="show no progress")
args = parser.parse_args()

ol.seed(0)
network = ol.models.gpt(context=CONTEXT, width=96, heads=4, blocks=2)
ids, next_ids = (ol.static.InputSpec([None, None], "int64", name) for name in ("ids", "next"))
model = ol.Model(network, ids, next_ids)
rate = ol.optimizer.lr.CosineAnnealingDecay(4e-3, args.steps)
clip = ol.nn.ClipGradByGlobalNorm(1.0)
model.prepare(ol.optimizer.AdamW(rate, grad_clip=clip), ol.nn.CrossEntropyLoss())
pieces = ol.io.open_data(args.text, text_length=CONTEXT)
model.fit(pieces, batch_size=16, num_iters=args.steps, verbose=0 if args.quiet else 1)

rng = np.random.default_rng(0)
sample = list(args.text.read_bytes()[:16])
for _ in range(200):
    (logits,) = model.predict_batch(np.array([sample[-CONTEXT:]]))
    # Gumbel noise makes the largest score a draw from the softmax.
    sample.append(int(np.argmax(logits[0, -1] + args.temperature * rng.gumbel(size=256))))
print(bytes(sample).decode(errors="replace"))
