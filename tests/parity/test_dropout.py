"""No two systems draw the same masks, so dropout is compared by its statistics."""

import numpy as np
import pytest
import torch

import oarlock as ol
from cases.agreement import check
from cases.row import normal, row
from cases.static_graph import output_weights, run_row
from trainers import OarlockTrainer, TorchTrainer, start_of

# In standard errors. The seeds are fixed, so a run that passes always passes.
LIMIT = 5


def standard_errors_apart(a, b):
    """Between the means of two samples, which lie along axis 0."""
    a, b = np.array(a), np.array(b)
    variance = a.var(0, ddof=1) / len(a) + b.var(0, ddof=1) / len(b)
    # Pooled over the other axes, since a few draws say little about a variance.
    return np.abs(a.mean(0) - b.mean(0)).max() / np.sqrt(variance.mean())


@pytest.mark.parametrize(
    ("call", "rate", "factor", "mask_shape"),
    [
        ("nn.Dropout(0.1)(x)", 0.1, 1 / 0.9, (64, 48, 5, 7)),
        ("F.dropout(x, 0.75)", 0.75, 4, (64, 48, 5, 7)),
        ("F.dropout(x, 0.5, axis=[0, 3])", 0.5, 2, (64, 1, 1, 7)),
        ("nn.Dropout2D(0.2)(x)", 0.2, 1.25, (64, 48, 1, 1)),
    ],
)
def test_mask(call, rate, factor, mask_shape):
    ol.seed(0)
    x = normal("x", (64, 48, 5, 7))
    results = run_row(ol, row(call, x=x))
    mask = (results["output 0"] != 0)[tuple(map(slice, mask_shape))]
    expected = {"output 0": x, "gradient of x": output_weights(0, x.shape)}
    check(results, {key: value * mask * factor for key, value in expected.items()})
    assert abs(1 - mask.mean() - rate) < LIMIT * np.sqrt(rate * (1 - rate) / mask.size)
    for axis in np.flatnonzero(np.array(mask_shape) > 1):
        correlation = np.corrcoef(mask.ravel(), np.roll(mask, 1, axis).ravel())[0, 1]
        assert abs(correlation) < LIMIT / np.sqrt(mask.size)


def test_gpt_noise(note):
    """How far dropout moves the logits, at each position: early ones show the attention's share."""
    weights, batches = start_of("gpt-dropout", full_batch=False)
    ids = batches[0][0]
    ol.seed(0)
    ours, theirs = OarlockTrainer("gpt-dropout"), TorchTrainer("gpt-dropout")
    ours.load(weights)
    theirs.load(weights)
    with torch.no_grad():
        torch_draws = [theirs.network(torch.tensor(ids)).numpy() for _ in range(40)]
        quiet = theirs.network.eval()(torch.tensor(ids)).numpy()
    test_program = ours.forward_only.clone(for_test=True)
    check({"logits": ours.run(test_program, {"x": ids}, ours.logits)}, {"logits": quiet})
    our_draws = [ours.run(ours.forward_only, {"x": ids}, ours.logits) for _ in range(40)]

    noises = [np.square(np.array(draws) - quiet).mean(2) for draws in (our_draws, torch_draws)]
    for what, positions in {"all positions": slice(None), "first": slice(None, None, 64)}.items():
        a, b = (noise[:, positions].mean(1) for noise in noises)
        apart = standard_errors_apart(a, b)
        note(
            f"gpt-dropout logit variance, {what}: Oarlock {a.mean():.5f}, PyTorch {b.mean():.5f}, "
            f"{apart:.1f} standard errors apart"
        )
        assert apart < LIMIT


def test_gpt_training(request, note):
    """Ten steps on one batch, where the loss falls only as fast as the gradients are right."""
    weights, batches = start_of("gpt-dropout", request.config.getoption("full_batch"))
    ol.seed(0)

    def losses(trainer):
        trainer.load(weights)
        return [trainer.step(*batches[0]) for _ in batches]

    ours = [losses(OarlockTrainer("gpt-dropout")) for _ in range(4)]
    theirs = [losses(TorchTrainer("gpt-dropout")) for _ in range(4)]
    apart = standard_errors_apart(ours, theirs)
    ours, theirs = np.mean(ours, 0), np.mean(theirs, 0)
    note(
        f"gpt-dropout loss from {theirs[0]:.3f}: Oarlock to {ours[-1]:.3f}, "
        f"PyTorch to {theirs[-1]:.3f}, at most {apart:.1f} standard errors apart"
    )
    assert apart < LIMIT
