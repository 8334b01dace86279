"""An op with nothing to do still gives a variable of its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oarlock as ol

NAMES = {"ol": ol, "F": ol.nn.functional}
UNCHANGED = [
    "ol.assign(x)", "x.astype('float32')", "x.reshape([2, 3])", "x.flatten(1)", "x.squeeze()",
    "x.transpose([0, 1])", "x[:]", "x[...]", "x[:2]", "ol.expand(x, [2, 3])", "ol.tile(x, [1, 1])",
    "ol.concat([x])", "ol.add_n([x])", "ol.slice(x, [0], [0], [2])", "F.dropout(x, training=False)",
    "x.squeeze(0)",
]  # fmt: skip


def ones():
    return ol.create_parameter([2, 3], "float32", default_initializer=ol.nn.initializer.Constant(1))


@pytest.mark.parametrize("expression", UNCHANGED)
@pytest.mark.parametrize("of_parameter", [False, True])
def test_stopping_the_result_leaves_the_operand_its_gradient(run, expression, of_parameter):
    weight = ones()
    x = weight if of_parameter else weight + 0.0
    result = eval(expression, NAMES | {"x": x})
    result.stop_gradient = True
    [(_, gradient)] = ol.static.append_backward((2 * x + 10 * result).sum())
    assert_array_equal(run(gradient), np.full((2, 3), 2))


@pytest.mark.parametrize("expression", UNCHANGED)
def test_the_result_keeps_the_value_that_state_had(run, expression):
    weight = ones()
    before = eval(expression, NAMES | {"x": weight})
    ol.assign(weight + 1, weight)
    assert_array_equal(run([before, weight]), [np.full((2, 3), 1), np.full((2, 3), 2)])


@pytest.mark.parametrize("stopped", [False, True])
def test_attention_is_recognised_through_such_ops_unless_they_stop_a_gradient(rng, stopped):
    x = ol.static.data("x", [2, 5, 4])
    x.stop_gradient = False
    values = x
    if stopped:
        values = ol.assign(x)
        values.stop_gradient = True
    weights = ol.nn.functional.softmax(ol.matmul(x, x, transpose_y=True).astype("float32"))
    y = ol.nn.functional.dropout(weights, 0.0) @ values
    fetch = [y, *ol.static.gradients(ol.sin(y), [x])]
    feed = {"x": rng.standard_normal((2, 5, 4), "float32")}
    main = ol.static.default_main_program()
    compiled = ol.static.CompiledProgram(main)
    as_written = ol.static.CompiledProgram(main, ol.static.BuildStrategy.none())
    assert_allclose(
        ol.static.Executor().run(compiled, feed, fetch),
        ol.static.Executor(ol.ReferencePlace()).run(as_written, feed, fetch),
        atol=1e-5,
    )
    rewrites = {report.name: report.rewrites for report in compiled.report().passes}
    assert rewrites["fuse_dot_product_attention_pass"] == (0 if stopped else 1)
