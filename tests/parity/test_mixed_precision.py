"""Gradients under mixed precision on pretrained weights, against those of PyTorch's autocast."""

from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import oarlock as ol
from cases.static_graph import fresh_programs

TEXT = (
    "The ferry left the harbour at dawn, and the fog did not lift until noon. By then the rowers "
    "had passed the second island, where the current turns north and the water grows cold. Their "
    "captain, who had crossed the strait 400 times since 1987, kept one eye on the compass and "
    'the other on a line of gulls. "If they settle, we wait," she said. Nobody argued. In the '
    "cabin a boy was counting coins into three heaps: one for bread, one for the bus, and one that "
    "he would not explain. When the engine finally coughed and caught, the passengers cheered as "
    "though they had mended it themselves, and the long grey coast slid slowly into view."
)
TOKENS = 128


def peer_gradients(peer, ids, *, autocast):
    peer.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        logits = peer(torch.tensor(ids[:, :-1])).logits
    torch.nn.functional.cross_entropy(logits[0].float(), torch.tensor(ids[0, 1:])).backward()
    return {name: weight.grad.numpy() for name, weight in peer.named_parameters()}


def own_gradients(network, ids, level):
    with fresh_programs(ol) as (main, startup):
        x, y = (ol.static.data(name, [1, TOKENS], "int64") for name in "xy")
        loss = ol.nn.functional.cross_entropy(network(x), y)
        _, pairs = ol.static.amp.decorate(ol.optimizer.SGD(0), level=level).minimize(loss)
        executor = ol.static.Executor()
        executor.run(startup)
        found = executor.run(main, {"x": ids[:, :-1], "y": ids[:, 1:]}, [dw for _, dw in pairs])
    return {weight.name: value for (weight, _), value in zip(pairs, found, strict=True)}


def errors(found, exact):
    """Of the whole gradient, and of its worst tensor."""
    distances = np.array([np.linalg.norm(found[name] - exact[name]) for name in exact])
    lengths = np.array([np.linalg.norm(value) for value in exact.values()])
    return np.linalg.norm(distances) / np.linalg.norm(lengths), (distances / lengths).max()


@pytest.mark.parametrize("model", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_o1_errs_half_as_much_as_autocast(model, note):
    ids = np.array([AutoTokenizer.from_pretrained(model)(TEXT).input_ids[: TOKENS + 1]])
    peer = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).eval()
    exact = peer_gradients(peer, ids, autocast=False)
    theirs = errors(peer_gradients(peer, ids, autocast=True), exact)
    length = np.linalg.norm([np.linalg.norm(value) for value in exact.values()])
    del peer, exact

    network = ol.language.load(Path(hf_hub_download(model, "config.json")).parent)
    # A network that is wholly in eval mode would train in training mode.
    network.train()
    for layer in network.sublayers():
        layer.eval()
    # Each system is measured against its own float32, since their weights lie differently.
    exact = own_gradients(network, ids, "O0")
    assert np.linalg.norm([np.linalg.norm(value) for value in exact.values()]) == pytest.approx(
        length, rel=1e-3
    )
    ours = errors(own_gradients(network, ids, "O1"), exact)

    note(
        f"{model}: the gradient errs by {ours[0]:.1e} under O1 (worst tensor {ours[1]:.1e}), "
        f"and by {theirs[0]:.1e} under autocast ({theirs[1]:.1e})"
    )
    assert ours[0] <= theirs[0] / 2
    assert ours[1] <= theirs[1] / 2
