"""The pretrained distilgpt2, as examples/python/fine_tune_gpt2.py loads it, against PyTorch's."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import oarlock as ol

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/python/fine_tune_gpt2.py"
MODEL = "distilbert/distilgpt2"
TEXT = (
    "The ferry left the harbour at dawn, and the fog did not lift until noon. By then the rowers "
    "had passed the second island, where the current turns north and the water grows cold. "
)
STEPS = 4


def test_logits_and_first_losses(note):
    tokens = np.array(AutoTokenizer.from_pretrained(MODEL)(TEXT).input_ids[:34]).reshape(2, 17)
    ids, next_ids = tokens[:, :-1], tokens[:, 1:]

    # Both stay in eval mode, since their dropout masks would differ.
    peer = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float64).eval()
    optimizer = torch.optim.AdamW(peer.parameters(), 2e-5, weight_decay=0.01, fused=True)
    expected = []
    for step in range(STEPS):
        logits = peer(torch.tensor(ids)).logits
        if step == 0:
            expected_logits = logits.detach().numpy()
        loss = torch.nn.functional.cross_entropy(logits.transpose(1, 2), torch.tensor(next_ids))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    del peer, optimizer, logits, loss

    network = runpy.run_path(str(EXAMPLE))["pretrained"](MODEL)
    # A network that is wholly in eval mode would train in training mode.
    network.train()
    for layer in network.sublayers():
        layer.eval()
    model = ol.Model(network)
    model.prepare(ol.optimizer.AdamW(2e-5, weight_decay=0.01), ol.nn.CrossEntropyLoss())
    (logits,) = model.predict_batch(ids)
    losses = [model.train_batch(ids, next_ids)[0] for _ in range(STEPS)]

    logit_error = np.abs(logits - expected_logits).max() / np.abs(expected_logits).max()
    loss_error = np.abs(np.subtract(losses, expected)).max() / max(expected)
    note(
        f"distilgpt2: logits {logit_error:.1e}, losses {loss_error:.1e}, "
        f"from {expected[0]:.3f} to {expected[-1]:.3f}"
    )
    assert logit_error < 2e-5
    assert loss_error < 2e-4
    assert expected[-1] < 0.9 * expected[0]


def test_the_example_runs(tmp_path, monkeypatch):
    text = tmp_path / "text.txt"
    text.write_text(TEXT)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    flags = [
        "--steps",
        "2",
        "--length",
        "8",
        "--new-tokens",
        "1",
        "--prompt",
        "The United States of",
    ]
    command = [sys.executable, EXAMPLE, text, *flags]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.splitlines()[-1] == "The United States of America"
