"""Imported transformers give ONNX Runtime's and PyTorch's results, on the fused kernels."""

import io
from collections import Counter

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

import oarlock as ol


def train_step(network, feed):
    """The first output, and how often each kernel runs in a training step on free sizes."""
    program, startup = ol.static.Program(), ol.static.Program()
    with ol.static.program_guard(program, startup):
        y = network(*(ol.static.data(spec.name, spec.shape, spec.dtype) for spec in network.inputs))
        ol.optimizer.SGD(0.0).minimize(ol.mean(y * y))
    compiled, executor = ol.static.CompiledProgram(program), ol.static.Executor()
    executor.run(startup)
    (result,) = executor.run(compiled, feed, [y])
    report = compiled.report()
    declined = {one.name: one.declined for one in report.passes if one.declined}
    rewrites = Counter({one.name: one.rewrites for one in report.passes})
    return result, rewrites + Counter(kernel.name for kernel in report.kernels), declined


def padded_ids(vocabulary, lengths):
    ids = np.random.default_rng(0).integers(1, vocabulary, (len(lengths), max(lengths)))
    return ids, (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype("int64")


def test_minilm_matches_onnx_runtime(note_error):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    network, session = ol.onnx.load(path), onnxruntime.InferenceSession(path)
    assert sum(np.prod(weight.shape) for weight in network.parameters()) == 22_565_376
    for lengths in ([1], [23, 9, 17]):
        ids, mask = padded_ids(30522, lengths)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
        error = np.abs(network(**feed) - session.run(None, feed)[0]).max()
        note_error("MiniLM against ONNX Runtime", error)
        assert error < 2e-5
    _, counts, declined = train_step(network, feed)
    assert (counts["attention_grad"], counts["layer_norm_grad"]) == (6, 13), declined
    assert counts["recognize_composites_pass"] == 13 + 6, declined


class Hidden(torch.nn.Module):
    def __init__(self, kind, attention):
        super().__init__()
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
        config = transformers.AutoConfig.for_model(
            kind, vocab_size=50, intermediate_size=24, use_cache=False, **sizes
        )
        self.body = transformers.AutoModel.from_config(config, attn_implementation=attention)

    def forward(self, ids, mask):
        return self.body(input_ids=ids, attention_mask=mask).last_hidden_state


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = torch.nn.Embedding(50, 16)
        self.layer = torch.nn.TransformerEncoderLayer(16, 2, 24, 0, "gelu", batch_first=True)

    def forward(self, ids, mask):
        return self.layer(self.tokens(ids), src_key_padding_mask=mask == 0)


def exported(kind, attention, dynamo, batch):
    """The module, and its file with this batch size, or with free sizes for None."""
    torch.manual_seed(0)
    module = (Encoder() if kind == "torch" else Hidden(kind, attention)).eval()
    example = tuple(map(torch.tensor, padded_ids(50, [7, 4, 5][: batch or 2])))
    free = {name: {0: "batch", 1: "length"} for name in ("ids", "mask")} if batch is None else None
    options = {"input_names": ["ids", "mask"], "dynamo": dynamo}
    if dynamo:
        program = torch.onnx.export(module, example, dynamic_shapes=free, verbose=False, **options)
        return module, program.model_proto.SerializeToString()
    file = io.BytesIO()
    torch.onnx.export(module, example, file, dynamic_axes=free, opset_version=14, **options)
    return module, file.getvalue()


CASES = [
    ("bert", "sdpa", False, None),
    ("bert", "sdpa", True, None),
    ("bert", "eager", True, 1),
    ("llama", "sdpa", True, None),
    ("llama", "eager", False, 1),
    ("gpt2", "eager", False, None),
    ("torch", "", False, 1),
    ("torch", "", True, 3),
]


@pytest.mark.parametrize(("kind", "attention", "dynamo", "batch"), CASES)
def test_exported_transformers_reach_the_fused_kernels(kind, attention, dynamo, batch):
    module, file = exported(kind, attention, dynamo, batch)
    network = ol.onnx.load(file)
    assert network.inputs[0].shape[0] == -1, network.notes
    ids, mask = padded_ids(50, [7, 3, 5, 7, 2] if batch else [9, 3, 5, 9, 2])
    result, counts, declined = train_step(network, {"ids": ids, "mask": mask})
    expected = module(torch.tensor(ids), torch.tensor(mask)).detach().numpy()
    np.testing.assert_allclose(result, expected, atol=2e-5)
    norms = 2 if kind == "torch" else 3
    assert (counts["attention_grad"], counts["layer_norm_grad"] + counts["rms_norm_grad"]) == (
        1,
        norms,
    ), declined
