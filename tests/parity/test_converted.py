"""Networks from other converters must train as they do in their own framework, and export again."""

import numpy as np
import onnx
import onnxruntime
import pytest

import oarlock as ol
from converted.case import BATCHES, CONVERTERS, LABELS, RATE, case_folder, case_names

CASES = [(converter, name) for converter in CONVERTERS for name in case_names(converter)]
LIMITS = {"before": 2e-5, "losses": 2e-4, "after": 5e-4}


def error_of(got, expected):
    assert np.shape(got) == expected.shape
    return np.abs(got - expected).max() / np.abs(expected).max()


class LogOfProbabilities(ol.nn.Layer):
    def forward(self, probabilities):
        return ol.log(probabilities)


@pytest.mark.parametrize(("converter", "name"), CASES)
def test_training(converter, name, tmp_path, note_error):
    folder = case_folder(converter, name)
    expected = np.load(folder / "answers.npz")
    # Or else a network that learnt nothing would pass.
    assert error_of(expected["before"], expected["after"]) > 40 * LIMITS["after"]

    gives_probabilities = converter == "from_sklearn"
    network = ol.onnx.load(folder / "model.onnx", "probabilities" if gives_probabilities else None)
    if not (converter == "from_keras" and "lstm" in name):  # ONNX's LSTM has a second bias.
        assert sum(np.prod(weight.shape) for weight in network.parameters()) == expected["count"]
    logits = ol.nn.Sequential(network, LogOfProbabilities()) if gives_probabilities else network
    model = ol.Model(logits)
    model.prepare(ol.optimizer.SGD(RATE), ol.nn.CrossEntropyLoss())
    x = expected["x"]
    got = {"before": network(x)}
    got["losses"] = [model.train_batch([x[rows]], LABELS[rows])[0] for rows in BATCHES]
    got["after"] = network(x)
    for what, limit in LIMITS.items():
        error = error_of(got[what], expected[what])
        assert error < limit, what
        note_error(f"networks of other converters, {what}", error)

    path = tmp_path / "tuned.onnx"
    ol.onnx.export(network, path)
    onnx.checker.check_model(path, full_check=True)
    (output,) = onnxruntime.InferenceSession(path).run(None, {network.inputs[0].name: x})
    assert error_of(output, got["after"]) < LIMITS["before"]
    assert ol.onnx.load(path).state_dict().keys() == network.state_dict().keys()
