"""PyTorch models, after ONNX Runtime's optimisers have fused their ops."""

from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime.transformers.optimizer import optimize_model
from torch import nn

from converted.case import CLASSES, RATE, ids, numbers, write_answers


def _export(folder: Path, x: np.ndarray, model: nn.Module) -> Path:
    """Writes the answers, and gives the file before it is optimised."""
    torch.manual_seed(0)
    for weight in model.eval().parameters():
        weight.data = weight.data.mean().round() + 0.2 * torch.randn_like(weight)
    path, free = folder / "plain.onnx", {"x": {0: "batch"}}
    example = (torch.tensor(x[:2]),)
    torch.onnx.export(
        model, example, path, input_names=["x"], dynamic_axes=free, dynamo=False, opset_version=17
    )
    optimizer = torch.optim.SGD(model.parameters(), RATE)

    def step(batch: np.ndarray, labels: np.ndarray) -> float:
        loss = nn.functional.cross_entropy(model(torch.tensor(batch)), torch.tensor(labels))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    weights = list(model.parameters())
    write_answers(folder, x, lambda: model(torch.tensor(x)).detach().numpy(), step, weights)
    return path


def _optimise_in_session(plain: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(plain.with_name("model.onnx"))
    onnxruntime.InferenceSession(plain, options)


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        config = transformers.BertConfig(
            vocab_size=11,
            hidden_size=8,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=12,
            max_position_embeddings=5,
            num_labels=CLASSES,
            pad_token_id=None,
            attn_implementation="eager",
        )
        self.body = transformers.BertForSequenceClassification(config)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The fused attention takes the mask for lengths, so all padding must be at the end.
        mask = torch.arange(5) < x[:, :1] % 4 + 2
        return self.body(x, mask.long(), x % 2).logits


def cnn(folder: Path) -> None:
    body = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.Hardsigmoid(), nn.Flatten()]
    head = [nn.Linear(16, 6), nn.LeakyReLU(), nn.Linear(6, 6), nn.SiLU(), nn.Linear(6, CLASSES)]
    _optimise_in_session(_export(folder, numbers(3, 6, 6), nn.Sequential(*body, *head)))


def bert_in_session(folder: Path) -> None:
    _optimise_in_session(_export(folder, ids(11, 5), Bert()))


def bert_by_transformer_optimiser(folder: Path) -> None:
    plain = _export(folder, ids(11, 5), Bert())
    optimize_model(str(plain), "bert", 2, 8).save_model_to_file(str(folder / "model.onnx"))
