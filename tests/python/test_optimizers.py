"""That the arguments of optimizers and schedules reach the library."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as ol
from oarlock import nn, optimizer
from oarlock.optimizer import lr

G = np.array([3.0, -4.0])


def weight(name="w", **attr):
    return ol.create_parameter([2], "float32", attr=ol.ParamAttr(name, ol.ones, **attr))


def stepper(method, *weights):
    """A function that takes a step down the constant gradient G, and returns the weights."""
    method.minimize(ol.add_n([(w * G).sum() for w in weights]))
    executor = ol.static.Executor()
    executor.run(ol.static.default_startup_program())
    return lambda: executor.run(fetch_list=weights)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: optimizer.SGD(0.1, weight_decay=0.5), 1 - 0.1 * (G + 0.5)),
        (lambda: optimizer.SGD(0.1, None, ol.regularizer.L1Decay(2)), 1 - 0.1 * (G + 2)),
        (lambda: optimizer.Momentum(0.1, 0.5, use_nesterov=True), 1 - 0.15 * G),
        (lambda: optimizer.Adam(0.1, epsilon=1), 1 - 0.1 * G / (abs(G) + 1)),
        (lambda: optimizer.AdamW(0.1, weight_decay=2), 0.8 - 0.1 * np.sign(G)),
        (
            lambda: optimizer.AdamW(0.1, apply_decay_param_fun={"v"}.__contains__),
            1 - 0.1 * np.sign(G),
        ),
        (lambda: optimizer.SGD(1, grad_clip=nn.ClipGradByValue(2, -1)), [-1, 2]),
        (lambda: optimizer.SGD(1, grad_clip=nn.ClipGradByNorm(1)), 1 - G / 5),
        (lambda: optimizer.SGD(1, grad_clip=nn.ClipGradByGlobalNorm(2.5)), 1 - G / 2),
        (lambda: optimizer.SGD(1, grad_clip=lambda given: [-g for g in given]), 1 + G),
    ],
)
def test_first_step(make, expected):
    method = make()
    gc.collect()
    assert_allclose(stepper(method, weight())(), [expected], rtol=1e-5)


def test_groups_and_attributes():
    a, b, frozen = weight("a"), weight("b", learning_rate=2), weight("c", trainable=False)
    groups = [{"params": [a], "learning_rate": 0.5, "weight_decay": 1}, {"params": [b, frozen]}]
    got = stepper(optimizer.SGD(0.1, groups), a, b, frozen)()
    assert_allclose(got, [1 - 0.05 * (G + 1), 1 - 0.2 * G, [1, 1]], rtol=1e-5)


def test_state_dict_and_set_lr():
    w, adam = weight(), optimizer.Adam(0.1, 0.5, 0.75)
    step = stepper(adam, w)
    step()
    saved = adam.state_dict()
    assert_allclose([saved["w.moment1"], saved["w.moment2"]], [G / 2, G**2 / 4])
    before = w.numpy()
    adam.set_lr(0)
    assert_allclose(step(), [before])
    adam.set_state_dict(saved)
    assert (adam.get_lr(), adam.state_of(w)["step"].numpy()) == (0.1, 1)


def test_minimize_returns_the_update_ops_and_the_gradients():
    w = weight()
    ops, ((parameter, gradient),) = optimizer.SGD().minimize(w.sum())
    assert ops[-1].role == "optimize"
    assert (parameter.name, gradient.name) == ("w", "w@GRAD")


class Harmonic(lr.LRScheduler):
    def get_lr(self):
        return self.base_lr / (self.last_epoch + 1)


@pytest.mark.parametrize(
    ("make", "rates"),
    [
        (lambda: lr.StepDecay(1, 2, 0.5), [1, 1, 0.5, 0.5]),
        (lambda: lr.MultiStepDecay(1, [1, 3]), [1, 0.1, 0.1, 0.01]),
        (lambda: lr.PiecewiseDecay([1], [2, 3]), [2, 3, 3]),
        (lambda: lr.ExponentialDecay(1, 0.5, last_epoch=1), [0.25, 0.125]),
        (lambda: lr.CosineAnnealingDecay(3, T_max=2, eta_min=1), [3, 2, 1]),
        (lambda: lr.PolynomialDecay(5, 2, 1, 2), [5, 2, 1, 1]),
        (lambda: lr.LambdaDecay(2, lambda epoch: 3**-epoch), [2, 2 / 3]),
        (lambda: lr.LinearWarmup(Harmonic(6), 2, 1, 5), [1, 3, 6, 3, 2]),
    ],
)
def test_only_step_advances_a_schedule(make, rates):
    schedule = make()
    step, position = stepper(optimizer.SGD(schedule), weight()), 1
    for rate in rates:
        position = position - 2 * rate * G
        step()
        assert_allclose(step(), [position], rtol=1e-5, atol=1e-6)
        assert schedule() == schedule.get_lr() == pytest.approx(rate)
        schedule.step()
