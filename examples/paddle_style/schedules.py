"""Regression with a warm-up schedule, clipping, regularizers and a rate for each layer."""

import numpy as np

import oarlock as paddle

paddle.enable_static()
nn, lr = paddle.nn, paddle.optimizer.lr
rng = np.random.RandomState(3)


def linear(inputs, outputs, **settings):
    start = nn.initializer.Assign(rng.normal(0, 0.5, (inputs, outputs)).astype("float32"))
    return nn.Linear(inputs, outputs, weight_attr=paddle.ParamAttr(initializer=start, **settings))


network = nn.Sequential(
    linear(6, 12, learning_rate=0.5, regularizer=paddle.regularizer.L1Decay(0.01)),
    nn.Silu(),
    linear(12, 12, trainable=False),
    nn.LayerNorm(12),
    linear(12, 1, need_clip=False),
)
x, y = paddle.static.data("x", [None, 6]), paddle.static.data("y", [None, 1])
loss = nn.SmoothL1Loss()(network(x), y)
schedule = lr.LinearWarmup(lr.CosineAnnealingDecay(0.05, T_max=8), 4, 0.005, 0.05)
optimizer = paddle.optimizer.Adam(
    schedule,
    weight_decay=paddle.regularizer.L2Decay(0.02),
    grad_clip=nn.ClipGradByGlobalNorm(0.5),
)
optimizer.minimize(loss)

executor = paddle.static.Executor(paddle.CPUPlace())
executor.run(paddle.static.default_startup_program())
for step in range(12):
    inputs = rng.normal(size=(32, 6)).astype("float32")
    feed = {"x": inputs, "y": inputs[:, :1] * inputs[:, 1:2] + inputs[:, 2:3]}
    (value,) = executor.run(feed=feed, fetch_list=[loss])
    print(f"step {step} rate {schedule.last_lr:.7f} loss {value:.7f}")
    schedule.step()
