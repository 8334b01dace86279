"""Weights that are stored as PyTorch stores them cost no extra kernels."""

import numpy as np
from numpy.testing import assert_allclose

import oarlock as ol
from oarlock import static


def test_the_gradient_of_a_transposed_and_sliced_weight_is_neither_copied_nor_padded(rng):
    x, w = (rng.normal(size=shape).astype("float32") for shape in [(3, 5), (6, 5)])
    weight = static.data("w", w.shape)
    weight.stop_gradient = False
    gates = ol.concat([weight[:2], weight[4:], weight[2:4]])
    scale = np.arange(6, dtype="float32")
    y = ol.matmul(static.data("x", x.shape), gates, transpose_y=True)
    (gradient,) = static.gradients(ol.sum(y * y * static.data("scale", [6])), weight)
    program = static.CompiledProgram(static.default_main_program())
    (got,) = static.Executor().run(program, {"x": x, "w": w, "scale": scale}, [gradient])

    assert_allclose(got, 2 * (x @ w.T * scale[[0, 1, 4, 5, 2, 3]]).T @ x, rtol=1e-4)
    kernels = program.report().kernels
    assert [k.name for k in kernels if "[6, 5]" in k.value] == ["concat", "matmul", "concat"]
