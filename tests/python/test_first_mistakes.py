"""Habits from other libraries get an error that says what to write instead."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock as ol
from oarlock import nn

X, Y = np.ones((6, 3)), np.zeros((6, 2))


def prepared(loss):
    model = ol.Model(nn.Linear(3, 2))
    model.prepare(ol.optimizer.SGD(), loss)
    return model


@pytest.mark.parametrize("call", ["fit", "evaluate"])
@pytest.mark.parametrize("data", [X, (X, Y), [X, Y]])
def test_arrays_in_place_of_a_data_set(call, data):
    with pytest.raises(TypeError, match="TensorDataset"):
        getattr(prepared(nn.MSELoss()), call)(data)


def test_an_array_is_a_data_set_where_no_label_is_needed():
    model = prepared(lambda output: output.mean())
    (outputs,) = model.predict(X, stack_outputs=True, verbose=0)
    assert_allclose(model.evaluate(X, verbose=0)["loss"], [outputs.mean()], rtol=1e-6)


def test_a_path_in_place_of_a_data_set(tmp_path):
    for path in ["train.npz", tmp_path]:
        with pytest.raises(TypeError, match="open_data"):
            prepared(nn.MSELoss()).fit(path)


def test_a_class_in_place_of_an_object():
    with pytest.raises(TypeError, match=r"MSELoss\(\.\.\.\)"):
        prepared(nn.MSELoss)
    with pytest.raises(TypeError, match=r"Accuracy\(\.\.\.\)"):
        ol.Model(nn.Linear(3, 2)).prepare(metrics=ol.metric.Accuracy)


@pytest.mark.parametrize("recurrent", [nn.GRU, nn.LSTM])
def test_all_outputs_of_a_recurrent_layer_as_one_input(recurrent):
    with pytest.raises(ol.Error, match=r"not a tuple of 2; choose one, such as \[0\]"):
        nn.Sequential(recurrent(3, 4), nn.Linear(4, 1))(np.ones((2, 5, 3)))


def test_an_eager_training_loop():
    loss, optimizer = ol.static.data("x", [None]).mean(), ol.optimizer.Adam()
    for owner, name in [(loss, "backward"), (optimizer, "step"), (optimizer, "clear_grad")]:
        with pytest.raises(AttributeError, match="minimize"):
            getattr(owner, name)
    with pytest.raises(AttributeError, match=r"no attribute 'meen'$"):
        loss.meen()
