"""Exports each kind, and trains it in PyTorch in float64. Both take long, so build/ keeps them."""

import ast
import contextlib
import hashlib
import inspect
import io
import shutil
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import torch
from torch.nn import functional

from cases.row import generator
from exported import sequences, tables, vision  # noqa: F401 - they fill KINDS
from exported.kind import KINDS, SAMPLES, Kind

CACHE = Path(__file__).parents[3] / "build" / "exported"
# Two epochs, each with a short last batch.
BATCHES = [slice(start, start + 8) for start in range(0, SAMPLES, 8)] * 2
MOMENTUM = 0.9


@dataclass(frozen=True)
class Export:
    kind: Kind
    dynamo: bool
    # None if it is free.
    batch: int | None

    @property
    def name(self):
        return f"{self.kind.name}-{'dynamo' if self.dynamo else 'legacy'}-{self.batch or 'free'}"


def all_exports():
    """Dynamo takes seconds for each, so it gets just one of the fixed sizes."""
    for kind in KINDS.values():
        yield from (Export(kind, False, batch) for batch in (None, 1, 4))
        if kind.dynamo:
            yield from (Export(kind, True, batch) for batch in (None, (1, 4)[len(kind.name) % 2]))


def _network(kind):
    """With no two weights alike, since exporters store equal ones once."""
    torch.manual_seed(0)
    network = kind.make().eval()
    if kind.untrained:
        return network
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    # Without statistics that fit, the signal dies on its way and the outputs show little.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            layer.train().momentum = 0.99
    network(*map(torch.tensor, kind.inputs.values()))
    return network.eval()


def _labels(kind, output):
    draw = generator(kind.name)
    if kind.loss == "cross_entropy":
        return draw.randint(output.shape[-1], size=output.shape[:-1]).astype(np.int64)
    return draw.uniform(size=output.shape).astype(np.float32)


def _loss(kind, output, label):
    if kind.loss == "cross_entropy":
        return functional.cross_entropy(output.flatten(0, -2), label.flatten())
    name = {"mse": "mse_loss", "bce": "binary_cross_entropy_with_logits"}[kind.loss]
    return getattr(functional, name)(output, label.double())


def _write_answers(kind, folder):
    network = _network(kind).double()
    inputs = [torch.tensor(x) for x in kind.inputs.values()]
    inputs = [x.double() if x.is_floating_point() else x for x in inputs]
    before = network(*inputs).detach().numpy()
    label = _labels(kind, before)
    optimizer = torch.optim.SGD(network.parameters(), kind.rate, MOMENTUM)
    losses = []
    for rows in BATCHES:
        loss = _loss(kind, network(*(x[rows] for x in inputs)), torch.tensor(label[rows]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    after = network(*inputs).detach().numpy()
    np.savez(folder / "answers.npz", label=label, before=before, losses=losses, after=after)


def _write_model(export, folder):
    kind, path = export.kind, folder / "model.onnx"
    network = _network(kind)
    samples = tuple(torch.tensor(x[: export.batch or 3]) for x in kind.inputs.values())
    options = {"input_names": list(kind.inputs), "output_names": ["output"]}
    free = {} if export.batch else {0: "batch"} | kind.free
    if export.dynamo:
        options |= {"optimize": kind.folds, "external_data": kind.external_data}
        if free:
            options["dynamic_shapes"] = [free] * len(samples)
    else:
        options |= {"do_constant_folding": kind.folds, **kind.legacy_options(network)}
        if free:
            options["dynamic_axes"] = dict.fromkeys([*kind.inputs, "output"], free)
    with contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(network, samples, path, dynamo=export.dynamo, **options)
    if kind.external_data and not export.dynamo:
        onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=0)


def _source(thing, seen):
    """With that of the constants, classes and functions of its own file that it names."""
    seen.add(thing)
    tree = ast.parse(inspect.getsource(thing))
    text = ast.dump(tree)
    for name in sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}):
        other = getattr(inspect.getmodule(thing), name, None)
        if name.isupper():
            text += repr(other)
        elif getattr(other, "__module__", "") == thing.__module__ and other not in seen:
            text += _source(other, seen)
    return text


def _cached(name, kind, write, subject):
    text = _source(kind.make, set()) + _source(write, set())
    text += " ".join(map(version, ["torch", "torchvision", "transformers", "onnxscript"]))
    folder = CACHE / name / hashlib.sha256(text.encode()).hexdigest()[:12]
    if not folder.exists():
        shutil.rmtree(folder.parent, ignore_errors=True)
        partial = folder.with_name("partial")
        partial.mkdir(parents=True)
        write(subject, partial)
        partial.rename(folder)
    return folder


def answers(kind):
    """The labels, each step's loss, and the outputs before and after."""
    return dict(np.load(_cached(kind.name, kind, _write_answers, kind) / "answers.npz"))


def model_file(export):
    return _cached(export.name, export.kind, _write_model, export) / "model.onnx"
