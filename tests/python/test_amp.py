import numpy as np
import pytest

import oarlock as ol
from oarlock.static import amp


def regression():
    x = ol.static.data("x", [None, 4])
    layer = ol.nn.Linear(4, 8)
    output = ol.nn.Linear(8, 1)(ol.tanh(layer(x)))
    return layer, ol.mean(ol.square(output - ol.sum(x, axis=1, keepdim=True)))


def half_dtypes(program):
    return {str(var.dtype) for var in program.list_vars()} & {"bfloat16", "float16"}


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({}, "bfloat16"),
        ({"level": "O2"}, "bfloat16"),
        ({"dtype": np.float16}, "float16"),
        ({"use_pure_fp16": True, "init_loss_scaling": 128}, "float16"),
        ({"use_pure_fp16": True, "use_bf16": True}, "bfloat16"),
    ],
)
def test_trains_and_evaluates(options, dtype, rng):
    layer, loss = regression()
    test = ol.static.default_main_program().clone(for_test=True)
    optimizer = amp.decorate(ol.optimizer.Adam(0.02), **options)
    optimizer.minimize(loss)
    executor = ol.static.Executor()
    executor.run(ol.static.default_startup_program())
    optimizer.amp_init(ol.CPUPlace(), test_program=test)
    assert half_dtypes(test) == half_dtypes(ol.static.default_main_program()) == {dtype}
    assert (optimizer.get_loss_scaling() is None) == (dtype == "bfloat16")

    feed = {"x": rng.standard_normal((32, 4))}
    before = executor.run(test, feed, [loss])[0]
    for _ in range(100):
        executor.run(feed=feed)
    assert executor.run(test, feed, [loss])[0] < before / 10
    assert layer.weight.numpy().dtype == np.float32


def test_an_overflow_skips_the_update_and_lowers_the_scale(run):
    layer, loss = regression()
    optimizer = amp.decorate(ol.optimizer.SGD(), dtype="float16", decr_every_n_nan_or_inf=1)
    optimizer.minimize(loss)
    scale, bias = run([optimizer.get_loss_scaling(), layer.bias], x=np.full((2, 4), 1e4))
    assert scale == np.float32(32768 * 0.8)
    assert not bias.any()


def test_lists_keep_ops_in_float32():
    lists = amp.CustomOpLists(custom_black_list={"matmul"})
    amp.decorate(ol.optimizer.SGD(), lists).minimize(regression()[1])
    assert not half_dtypes(ol.static.default_main_program())


def test_16_bit_fetches_reach_numpy(run, rng):
    values = rng.standard_normal(1000, np.float32) * 10.0 ** rng.integers(-9, 4, 1000)
    values = values.astype(np.float32)
    x = ol.static.data("x", [None])
    half, brain = run([x.astype("float16"), x.astype("bfloat16")], x=values)
    np.testing.assert_array_equal(half, values.astype(np.float16), strict=True)
    assert brain.dtype == np.float32
    assert not (brain.view(np.uint32) & 0xFFFF).any()
    np.testing.assert_allclose(brain, values, rtol=2**-8)


def test_refusals():
    with pytest.raises(ol.Error, match="no key 'levle'"):
        amp.OptimizerWithMixedPrecision(ol.optimizer.SGD(), {"levle": "O2"})
    with pytest.raises(ol.Error, match="list of names"):
        amp.OptimizerWithMixedPrecision(ol.optimizer.SGD(), {"custom_white_list": "matmul"})
    with pytest.raises(ol.Error, match="O1 and O2"):
        amp.decorate(ol.optimizer.SGD(), level="O1", use_pure_fp16=True)
    with pytest.raises(ol.Error, match="use_fp16_guard"):
        amp.decorate(ol.optimizer.SGD(), use_fp16_guard=True)
