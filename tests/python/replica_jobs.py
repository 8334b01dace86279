"""Small networks, and a way to compare their training on replicas with the plain program's."""

import numpy as np

import oarlock as ol
from oarlock import nn, static
from oarlock.nn import functional as F

Reduce = static.BuildStrategy.ReduceStrategy.Reduce
Scale = static.BuildStrategy.GradientScaleStrategy
# Even, uneven, and fewer samples than replicas.
BATCHES = (12, 5, 2, 1, 7, 6)

# A few roundings of terms near 1: all that is left of a gradient that cancels, as that of a bias
# before a batch norm does.
ROUNDING = 5e-7


def draw(rng, variable, samples):
    shape = [
        size if size >= 0 else 6 if axis else samples for axis, size in enumerate(variable.shape)
    ]
    if variable.name == "label":
        return np.where(rng.random(shape) < 0.3, -100, rng.integers(0, 3, shape))
    if variable.name == "ids":
        return rng.integers(0, 11, shape)
    return rng.normal(size=shape).astype("float32")


class Job:
    """A network with its optimizer, in programs of its own. `build` returns the loss, and more."""

    def __init__(self, build, optimizer=lambda: ol.optimizer.Momentum(0.1, 0.9)):
        self.main, self.startup = static.Program(), static.Program()
        with static.program_guard(self.main, self.startup):
            self.fetches = build()
            self.test = self.main.clone(for_test=True)
            self.optimizer = optimizer()
            self.optimizer.minimize(self.fetches[0])
        self.executor = static.Executor()

    def feeds(self, batches=BATCHES):
        rng = np.random.default_rng(1)
        inputs = [variable for variable in self.main.list_vars() if variable.is_data]
        return [{v.name: draw(rng, v, samples) for v in inputs} for samples in batches]

    def compiled(self, replicas, **switches):
        program = static.CompiledProgram(
            self.main, static.BuildStrategy(debug_checks=True, **switches)
        )
        if replicas is not None:
            program.with_data_parallel(self.fetches[0].name, places=static.cpu_places(replicas))
        return program

    def trajectory(self, program, feeds=None, between=lambda step: None):
        """Each step's fetches, and all state at the end."""
        with static.scope_guard(static.Scope()):
            self.executor.run(self.startup)
            values = []
            for step, feed in enumerate(feeds or self.feeds()):
                values += self.executor.run(program, feed, self.fetches)
                between(step)
            return values + self.state()

    def state(self):
        names = sorted({v.name for v in self.startup.list_vars() if v.persistable} | self.slots())
        return [np.array(static.global_scope().find_var(name).get_tensor()) for name in names]

    def slots(self):
        scope = static.global_scope()
        return {v.name for v in self.main.list_vars() if v.persistable and scope.find_var(v.name)}

    def check(self, counts=(3,), tolerance=2e-4, **switches):
        """Returns the report of the last count."""
        expected = self.trajectory(self.compiled(None))
        for replicas in counts:
            program = self.compiled(replicas, **switches)
            assert_same(self.trajectory(program), expected, tolerance)
        return program.report()


def assert_same(actual, expected, tolerance=2e-4):
    assert [value.shape for value in actual] == [value.shape for value in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        assert np.isfinite(theirs).all()
        atol = tolerance * min(0.1, np.abs(theirs).max(initial=0))
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=max(atol, ROUNDING))


def pass_of(report, name):
    return next(entry for entry in report.passes if entry.name == name)


def count_kernels(report, name):
    return sum(kernel.name == name for kernel in report.kernels)


def features(name="x"):
    return nn.Linear(8, 3)(F.tanh(nn.Linear(4, 8)(static.data(name, [-1, 4]))))


def labels():
    return static.data("label", [-1], "int64")


def classifier(**options):
    logits = features()
    return [F.cross_entropy(logits, labels(), **options), logits]


def class_weights():
    return classifier(weight=ol.arange(3, dtype="float32") + 0.5)


def masked_mean():
    mask = ol.abs(static.data("mask", [-1, 3]))
    return [ol.sum(features() ** 2 * mask) / ol.sum(mask)]


def dropped():
    hidden = F.dropout(nn.Linear(4, 9)(static.data("x", [-1, 4])), 0.4)
    noise = ol.uniform(ol.shape(hidden))
    return [ol.mean((hidden + noise) ** 2), hidden, noise]


def penalised():
    layer = nn.Linear(4, 3)
    loss = F.cross_entropy(layer(static.data("x", [-1, 4])), labels())
    return [loss + 0.1 * ol.sum(layer.weight**2)]


def centred():
    y = features()
    spread = y - ol.mean(y, axis=0) + ol.max(y, axis=0) * ol.min(y)
    return [ol.mean(spread**2), spread]


def convolutional(norm=True):
    x = static.data("x", [-1, 2, 6, 6])
    y = nn.Conv2D(2, 4, 3, padding=1, bias_attr=False)(x)
    y = F.relu(nn.BatchNorm2D(4)(y) if norm else y)
    y = F.max_pool2d(y, 2) + F.avg_pool2d(nn.Conv2D(4, 4, 3, padding=1, groups=4)(y), 2)
    return [F.cross_entropy(nn.Linear(36, 3)(ol.flatten(y, 1)), labels())]


def transformer():
    ids = static.data("ids", [-1, -1], "int64")
    table = nn.Embedding(11, 8)
    x = table(ids) + nn.Embedding(6, 8)(ol.arange(ol.shape(ids)[1]))
    x = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2)(x)
    logits = ol.matmul(x[:, :-1], table.weight, transpose_y=True)
    return [F.cross_entropy(logits, ids[:, 1:]), logits]


def folded_heads():
    x = nn.Linear(4, 8)(static.data("x", [-1, 5, 4]))
    heads = x.reshape([0, 0, 2, 4]).transpose([0, 2, 1, 3]).reshape([-1, 5, 4])
    weights = F.dropout(F.softmax(ol.matmul(heads, heads, transpose_y=True) * 0.5), 0.3)
    return [ol.mean(ol.matmul(weights, heads) ** 2), weights]


def time_major():
    x = static.data("x", [-1, 5, 4]).transpose([1, 0, 2]).reshape([-1, 4])
    y = F.dropout(nn.Linear(4, 3)(x), 0.3).reshape([5, -1, 3])
    return [ol.mean(ol.cumsum(y, axis=0) ** 2), y]


def recurrent(layer):
    lengths = ol.clip(ol.abs(static.data("lengths", [-1])) * 4, 0, 5).astype("int64")
    network = layer(4, 3, num_layers=2, direction="bidirect", dropout=0.2)
    y, _ = network(static.data("x", [-1, 5, 4]), sequence_length=lengths)
    return [ol.mean((y - 1) ** 2), y]


def two_views():
    both = ol.concat([static.data("x", ["B", 4]), static.data("other", ["B", 4])])
    views = ol.concat([both[:, :2], both[:, 2:]], axis=1)
    return [ol.mean(nn.Linear(4, 3)(views) ** 2)]


def same_for_all():
    return [ol.mean((features() * static.data("gain", [3])) ** 2)]


def contrastive():
    a, b = features(), features("other")
    scores = ol.matmul(a, b, transpose_y=True)
    return [F.cross_entropy(scores, ol.arange(ol.shape(a)[0])), scores]


def neighbours():
    y = features()
    mixed = ol.cumsum(y, axis=0) * F.softmax(y, axis=0) + ol.flip(y, [0])
    return [ol.mean(mixed**2) + ol.sum(y[0]), mixed, ol.argmax(y, axis=0)]


def gentle():
    return ol.optimizer.Momentum(0.02, 0.9)


def adam(**options):
    return ol.optimizer.AdamW(0.01, epsilon=1e-3, **options)
