"""Initializers, the layers' defaults and the random functions, by their distributions."""

import numpy as np
import pytest

import oarlock
from cases.static_graph import evaluate, fresh_programs
from peers import paddle

INITIALIZERS = [
    "Constant(0.5)", "Normal(1.0, 2.0)", "TruncatedNormal(1.0, 2.0)", "Uniform(-1.0, 3.0)",
    "XavierNormal()", "XavierUniform()", "KaimingNormal()", "KaimingUniform()",
    "KaimingNormal(negative_slope=1.0, nonlinearity='leaky_relu')", "XavierUniform(10, 20)",
]  # fmt: skip
LAYERS = [
    "Linear(60, 300)", "Embedding(300, 60)", "Conv1D(40, 120, 5)", "Conv2D(40, 120, 3, groups=2)",
    "Conv1DTranspose(40, 120, 5)", "Conv2DTranspose(40, 120, 3, groups=2)",
]  # fmt: skip
EXPRESSIONS = [
    *(
        f"ol.create_parameter({shape}, 'float32', default_initializer=nn.initializer.{initializer})"
        for initializer in INITIALIZERS
        for shape in [[60, 300], [100, 20, 3, 3]]
    ),
    *(f"nn.{layer}.weight" for layer in LAYERS),
    "ol.create_parameter([60, 300], 'float32')",
    "ol.rand([20000])",
    "ol.randn([20000])",
    "ol.uniform([20000], min=2.0, max=5.0)",
    "ol.normal(1.0, 3.0, [20000])",
]


def draw(ol, expression):
    ol.seed(1)
    with fresh_programs(ol) as (main, startup):
        variable = evaluate(expression, ol) * 1
        executor = ol.static.Executor(ol.CPUPlace())
        executor.run(startup)
        return executor.run(main, fetch_list=[variable])[0]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_distribution(expression):
    ours, theirs = draw(oarlock, expression), draw(paddle, expression)
    assert ours.shape == theirs.shape
    ours, theirs = np.sort(ours, None), np.sort(theirs, None)
    gap = np.abs(ours.searchsorted(ours, "right") - theirs.searchsorted(ours, "right")).max()
    # Kolmogorov and Smirnov: samples of one distribution are further apart once in a million.
    assert gap / ours.size < np.sqrt(np.log(2e6) / ours.size)
