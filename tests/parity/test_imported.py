"""Networks that PyTorch exported must train as they do in PyTorch, and export again."""

from operator import attrgetter

import numpy as np
import onnx
import onnxruntime
import pytest

import oarlock as ol
from exported.files import BATCHES, MOMENTUM, all_exports, answers, model_file

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters have much to say.

LOSSES = {
    "cross_entropy": ol.nn.CrossEntropyLoss,
    "mse": ol.nn.MSELoss,
    "bce": ol.nn.BCEWithLogitsLoss,
}
LIMITS = {"before": 2e-5, "losses": 2e-4, "after": 5e-4}
SORTED = "packed_lstm-legacy-4"
EXPORTS = [export for export in all_exports() if export.name != SORTED]
# The kinds whose training step must have each kernel.
TRANSFORMERS = ["vit", "encoder", "bert", "distilbert", "gpt2", "whisper_encoder", "wav2vec2"]
TRANSFORMERS += ["hand_written"]
NORM_AND_GELU = [*TRANSFORMERS, "convnext", "swin", "local_functions", "old_opset"]
KERNELS = {
    "attention_grad": [*TRANSFORMERS, "decoder", "llama"],
    "layer_norm_grad": [*NORM_AND_GELU, "decoder"],
    "rms_norm_grad": ["llama", "t5_encoder"],
    "gelu_grad": [*NORM_AND_GELU, "t5_encoder"],
    "lstm_grad": ["lstm_tagger", "packed_lstm", "translator"],
    "gru_grad": ["gru_forecaster", "translator"],
}


def error_of(got, expected):
    assert np.shape(got) == expected.shape
    return np.abs(got - expected).max() / np.abs(expected).max()


def check_kernels(kind, report):
    names = [kernel.name for kernel in report.kernels]
    declined = {each.name: each.declined for each in report.passes if each.declined}
    for kernel, kinds in KERNELS.items():
        assert kind.name not in kinds or any(kernel in name for name in names), (kernel, declined)
    if kind.name in KERNELS["attention_grad"]:
        assert "softmax" not in names, declined
    assert not [k.name for k in report.kernels if k.fallback and "float32" in k.value]


def check_export(network, path, inputs, after):
    ol.onnx.export(network, path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    (output,) = onnxruntime.InferenceSession(path, options).run(["output"], inputs)
    assert error_of(output, after) < LIMITS["before"]


def test_a_fixed_batch_that_is_sorted_by_length_stays_fixed():
    (export,) = (each for each in all_exports() if each.name == SORTED)
    (note,) = ol.onnx.load(model_file(export)).notes
    assert "stays fixed at 4" in note
    assert "(TopK) works across the samples" in note


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("export", EXPORTS, ids=attrgetter("name"))
def test_training(export, replicas, tmp_path, note_error):
    kind, expected = export.kind, answers(export.kind)
    # Or else a network that learnt nothing would pass.
    assert error_of(expected["before"], expected["after"]) > 40 * LIMITS["after"]

    network = ol.onnx.load(model_file(export))
    model = ol.Model(network)
    optimizer = ol.optimizer.Momentum(kind.rate, MOMENTUM)
    model.prepare(optimizer, LOSSES[kind.loss](), replicas=replicas)
    inputs = list(kind.inputs.values())
    got = {"before": model.predict_batch(inputs)[0]}
    got["losses"] = [
        model.train_batch([x[rows] for x in inputs], expected["label"][rows])[0] for rows in BATCHES
    ]
    got["after"] = model.predict_batch(inputs)[0]

    for what, limit in LIMITS.items():
        error = error_of(got[what], expected[what])
        assert error < limit, what
        note_error(f"imported networks, replicas={replicas}, {what}", error)
    if replicas == 1:
        check_kernels(kind, model.train_report())
        check_export(network, tmp_path / "tuned.onnx", kind.inputs, got["after"])
