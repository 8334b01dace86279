"""One workload's training step in PyTorch and in Oarlock, behind the same three calls.

Weights pass between them as PyTorch's state dict, without the running statistics.
"""

import numpy as np
import torch

import oarlock as ol
from torch_workloads import WORKLOADS

STEPS = 10

OPTIMIZERS = {
    "adam": lambda: ol.optimizer.Adam(1e-3),
    "adamw": lambda: ol.optimizer.AdamW(3e-4),
    "momentum": lambda: ol.optimizer.Momentum(0.01),
}


def start_of(name, full_batch):
    """The first weights, and a batch for each step."""
    torch.manual_seed(0)
    workload = WORKLOADS[name]
    weights = TorchTrainer(name).weights()
    batches = [[part.numpy() for part in workload.batch()] for _ in range(STEPS)]
    if full_batch or name in ("mlp", "lenet"):
        return weights, batches
    if workload.tokens:
        return weights, [(x[:2, :64], y[: 2 * 64]) for x, y in batches]
    return weights, [(x[:8], y[:8]) for x, y in batches]


class TorchTrainer:
    def __init__(self, name, dtype=torch.float32):
        self.network = WORKLOADS[name].network().to(dtype)
        self.optimizer = WORKLOADS[name].optimizer(self.network.parameters())
        self.dtype = dtype

    def load(self, weights):
        for key, parameter in self.network.named_parameters():
            parameter.data.copy_(torch.from_numpy(weights[key]))

    def weights(self):
        return {key: p.detach().numpy().copy() for key, p in self.network.named_parameters()}

    def step(self, x, y):
        x = torch.tensor(x, dtype=self.dtype if x.dtype.kind == "f" else None)
        loss = torch.nn.functional.cross_entropy(self.network(x), torch.tensor(y))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()


class OarlockTrainer:
    def __init__(self, name):
        workload = WORKLOADS[name]
        self.network = getattr(ol.models, name.replace("-", "_"))()
        self.linear_weights = {
            f"{path}.weight"
            for path, layer in self.network.named_sublayers()
            if isinstance(layer, ol.nn.Linear)
        }
        self.program, self.scope = ol.static.Program(), ol.static.Scope()
        self.executor = ol.static.Executor(ol.CPUPlace())
        with ol.static.program_guard(self.program, ol.static.Program()):
            if workload.tokens:
                self.logits = self.network(ol.static.data("x", [None, None], "int64")).flatten(0, 1)
            else:
                self.logits = self.network(ol.static.data("x", [None, *workload.shape[1:]]))
            labels = ol.static.data("y", [None], "int64")
            self.loss = ol.nn.functional.cross_entropy(self.logits, labels)
            self.forward_only = self.program.clone()
            OPTIMIZERS[workload.optimizer.__name__]().minimize(self.loss)

    def load(self, weights):
        parameters = dict(self.network.named_parameters())
        assert sorted(parameters) == sorted(weights)
        for key, parameter in parameters.items():
            parameter.set_value(self._other_layout(key, weights[key]).astype(np.float32))

    def weights(self):
        return {k: self._other_layout(k, p.numpy()) for k, p in self.network.named_parameters()}

    def step(self, x, y):
        return float(self.run(self.program, {"x": x, "y": y}, self.loss))

    def run(self, program, feed, result):
        return self.executor.run(program, feed, [result], scope=self.scope)[0]

    def _other_layout(self, key, value):
        return value.T if key in self.linear_weights else value
