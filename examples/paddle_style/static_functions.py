"""A small classifier from static.nn functions, in the default programs."""

import numpy as np

import oarlock as paddle

paddle.enable_static()
rng = np.random.RandomState(0)


def start_from(*shape):
    values = rng.normal(0, 0.2, shape).astype("float32")
    return paddle.ParamAttr(initializer=paddle.nn.initializer.Assign(values))


image = paddle.static.data("image", [None, 1, 12, 12])
camera = paddle.static.data("camera", [None], "int64")
label = paddle.static.data("label", [None, 1], "int64")
x = paddle.static.nn.conv2d(image, 4, 3, padding=1, param_attr=start_from(4, 1, 3, 3))
x = paddle.static.nn.batch_norm(x, act="relu")
x = paddle.nn.functional.max_pool2d(x, 2)
x = paddle.static.nn.fc(x, 16, weight_attr=start_from(144, 16), activation="tanh")
x = paddle.static.nn.layer_norm(x)
x = x + paddle.static.nn.embedding(camera, [2, 16], param_attr=start_from(2, 16))
logits = paddle.static.nn.fc(x, 3, weight_attr=start_from(16, 3))
loss = paddle.nn.functional.cross_entropy(logits, label)
paddle.optimizer.SGD(learning_rate=0.1).minimize(loss)

executor = paddle.static.Executor(paddle.CPUPlace())
executor.run(paddle.static.default_startup_program())
patterns = rng.normal(size=(3, 1, 12, 12))
for step in range(10):
    labels = rng.randint(3, size=(16, 1)).astype("int64")
    images = (patterns[labels[:, 0]] + rng.normal(size=(16, 1, 12, 12))).astype("float32")
    feed = {"image": images, "camera": rng.randint(2, size=16).astype("int64"), "label": labels}
    (value,) = executor.run(feed=feed, fetch_list=[loss])
    print(f"step {step} loss {value:.7f}")
