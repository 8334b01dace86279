"""Layer subclasses with batch norm: one program trains, and its clone tests."""

import numpy as np

import oarlock as paddle

paddle.enable_static()
nn = paddle.nn
rng = np.random.RandomState(1)


def start_from(*shape):
    values = rng.normal(0, 0.2, shape).astype("float32")
    return paddle.ParamAttr(initializer=nn.initializer.Assign(values))


class Block(nn.Layer):
    def __init__(self, width):
        super().__init__()
        weight = start_from(width, width, 3, 3)
        self.conv = nn.Conv2D(width, width, 3, padding=1, weight_attr=weight, bias_attr=False)
        self.norm = nn.BatchNorm2D(width, momentum=0.5)

    def forward(self, x):
        return nn.functional.relu(x + self.norm(self.conv(x)))


class Network(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2D(3, 8, 3, stride=2, weight_attr=start_from(8, 3, 3, 3))
        self.blocks = nn.Sequential(Block(8), Block(8))
        self.pool = nn.AdaptiveAvgPool2D(1)
        self.head = nn.Linear(8, 4, weight_attr=start_from(8, 4))

    def forward(self, x):
        return self.head(paddle.flatten(self.pool(self.blocks(self.stem(x))), 1))


def batch(size):
    labels = rng.randint(4, size=size).astype("int64")
    images = rng.normal(size=(size, 3, 13, 13)) + labels.reshape(-1, 1, 1, 1) / 2
    return {"image": images.astype("float32"), "label": labels}


train, startup = paddle.static.Program(), paddle.static.Program()
with paddle.static.program_guard(train, startup):
    network = Network()
    logits = network(paddle.static.data("image", [None, 3, 13, 13]))
    loss = nn.CrossEntropyLoss()(logits, paddle.static.data("label", [None], "int64"))
    test = train.clone(for_test=True)
    paddle.optimizer.Momentum(0.05, 0.9, parameters=network.parameters()).minimize(loss)

executor = paddle.static.Executor(paddle.CPUPlace())
executor.run(startup)
held_out = batch(20)
for epoch in range(3):
    for size in [16, 16, 7]:
        (value,) = executor.run(train, batch(size), [loss])
        print(f"epoch {epoch} train loss {value:.7f}")
    (value,) = executor.run(test, held_out, [loss])
    print(f"epoch {epoch} test loss {value:.7f}")

variance = paddle.static.global_scope().find_var(network.blocks[1].norm._variance.name)
print("running variance", *(f"{v:.7f}" for v in np.array(variance.get_tensor())))
