"""Of a new module's export, exactly what PyTorch trains must train, and under the same names."""

import numpy as np
import pytest
import torch
from torch import nn

import oarlock as ol

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters have much to say.


class Module(nn.Module):
    """Its first values are left as they are, so that the exporters merge and drop many."""

    def __init__(self):
        super().__init__()
        self.register_buffer("std", torch.rand(8) + 1)
        self.register_buffer("filter_bank", torch.randn(8, 8) / 3)
        self.shift = nn.Parameter(torch.zeros(8))
        self.temperature = nn.Parameter(torch.tensor(1.5))
        self.table = nn.Embedding(2, 8, padding_idx=0)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.norms = nn.Sequential(nn.LayerNorm(8), nn.LayerNorm(8, elementwise_affine=False))
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.bins = nn.Conv1d(5, 1, 1, bias=False).requires_grad_(False)
        self.bins.weight.data = torch.arange(5.0).view(1, 5, 1)

    def forward(self, x):
        h = (x * self.std.reciprocal()) @ self.filter_bank + self.table((x[..., 0] > 0).long())
        h = self.norms(h + self.attention(h, h, h)[0]).tanh() + self.shift
        h = self.second(self.first(h).tanh()) * self.temperature
        return self.bins(h.softmax(1))


@pytest.mark.parametrize("dynamo", [False, True])
def test_the_modules_own_parameters_train(dynamo, tmp_path):
    torch.manual_seed(0)
    module, x = Module().eval(), torch.randn(4, 5, 8)
    torch.onnx.export(module, (x,), tmp_path / "m.onnx", dynamo=dynamo, verbose=False)
    network = ol.onnx.load(tmp_path / "m.onnx")
    expected = {name for name, weight in module.named_parameters() if weight.requires_grad}
    # A tied weight may go by either of its names.
    names = {
        name.replace("second.weight", "first.weight") for name, _ in network.named_parameters()
    }
    assert (names, len(network.parameters())) == (expected, len(expected))

    model, label = ol.Model(network), torch.rand(4, 1, 8) * 4
    model.prepare(ol.optimizer.SGD(0.1), ol.nn.MSELoss())
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(4):
        model.train_batch([x.numpy()], label.numpy())
        optimizer.zero_grad()
        nn.functional.mse_loss(module(x), label).backward()
        optimizer.step()
    np.testing.assert_allclose(network(x.numpy()), module(x).detach().numpy(), 2e-5)
