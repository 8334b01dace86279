"""Embeddings and attention, written out and as a layer, on padded sentences of any length."""

import numpy as np

import oarlock as paddle

paddle.enable_static()
nn, F = paddle.nn, paddle.nn.functional
rng = np.random.RandomState(2)
WORDS, WIDTH = 11, 16

ids = paddle.static.data("ids", [None, None], "int64")
targets = paddle.static.data("targets", [None, None], "int64")
words = nn.Embedding(WORDS, WIDTH, padding_idx=0)
query, key = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH, bias_attr=False)
encoder = nn.TransformerEncoderLayer(WIDTH, 4, 32, dropout=0.0, activation="gelu")

x = words(ids)
mask = paddle.unsqueeze((paddle.cast(ids > 0, "float32") - 1) * 1e4, 1)
scores = paddle.matmul(query(x), key(x), transpose_y=True) * WIDTH**-0.5
x = x + paddle.matmul(F.softmax(scores + mask), x)
x = encoder(x, paddle.unsqueeze(mask, 1))
logits = paddle.matmul(x, words.weight, transpose_y=True)
loss = F.cross_entropy(paddle.reshape(logits, [-1, WORDS]), paddle.flatten(targets), ignore_index=0)
# The encoder's key bias has no true gradient. A large epsilon keeps Adam from scaling up its noise.
paddle.optimizer.AdamW(0.01, epsilon=1e-4, weight_decay=0.1).minimize(loss)

place = paddle.CPUPlace()
executor = paddle.static.Executor(place)
executor.run(paddle.static.default_startup_program())
for layer in [words, query, key, encoder]:
    for _, parameter in sorted(layer.named_parameters()):
        values = rng.normal(0, 0.3, parameter.shape).astype("float32")
        paddle.static.global_scope().find_var(parameter.name).get_tensor().set(values, place)

for step in range(10):
    length = 5 + step % 3
    sentences = rng.randint(1, WORDS, size=(6, length)).astype("int64")
    sentences[np.arange(length) >= rng.randint(2, length + 1, size=(6, 1))] = 0
    (value,) = executor.run(feed={"ids": sentences, "targets": sentences}, fetch_list=[loss])
    print(f"step {step} loss {value:.7f}")
