"""Ten training steps of each workload against PyTorch in float64.

No tolerance is chosen by hand. The yardstick is how far PyTorch in float32 lands from PyTorch in
float64 on the same steps, and Oarlock may be ALLOWANCE times as far.
"""

import numpy as np
import pytest
import torch

from torch_workloads import WORKLOADS
from trainers import OarlockTrainer, TorchTrainer, start_of

# One decimal digit: the yardstick is a single draw of rounding errors, and Winograd convolution
# rounds more than the direct kind.
ALLOWANCE = 10


def free_losses(trainer, weights, batches):
    trainer.load(weights)
    return np.array([trainer.step(*batch) for batch in batches])


def distance(a, b):
    return np.sqrt(sum(np.square(a[key] - b[key]).sum(dtype=np.float64) for key in a))


def guided_errors(name, weights, batches):
    """Each step starts from the exact run's weights, so errors cannot feed on each other.

    The optimizers keep their own moments. Returns the exact losses, and for Oarlock and then for
    PyTorch in float32 each step's error in the loss and, relative to its size, in the update.
    """
    exact, others = TorchTrainer(name, torch.float64), [OarlockTrainer(name), TorchTrainer(name)]
    exact.load(weights)
    losses, errors, before = [], [], exact.weights()
    for batch in batches:
        losses.append(exact.step(*batch))
        after = exact.weights()
        size = distance(after, before)
        for trainer in others:
            trainer.load(before)
            loss_error = abs(trainer.step(*batch) - losses[-1])
            errors.append((loss_error, distance(trainer.weights(), after) / size))
        before = after
    return np.array(losses), np.array(errors[0::2]), np.array(errors[1::2])


@pytest.mark.parametrize("name", [name for name in WORKLOADS if "dropout" not in name])
def test_ten_steps(name, request, note):
    weights, batches = start_of(name, request.config.getoption("full_batch"))
    exact, ours_guided, torch_guided = guided_errors(name, weights, batches)
    ours_free = np.abs(free_losses(OarlockTrainer(name), weights, batches) - exact)
    torch_free = np.abs(free_losses(TorchTrainer(name), weights, batches) - exact)

    # A float32 loss is only this fine, however lucky PyTorch's rounding was.
    spacing = float(np.spacing(np.float32(exact.max())))
    measures = {
        "free loss": (ours_free.max(), max(torch_free.max(), spacing)),
        "guided loss": (ours_guided[:, 0].max(), max(torch_guided[:, 0].max(), spacing)),
        "guided update": (ours_guided[:, 1].max(), torch_guided[:, 1].max()),
    }
    figures = (f"{what} {ours:.1e} ({theirs:.1e})" for what, (ours, theirs) in measures.items())
    note(f"{name} on {batches[0][0].shape}, Oarlock (yardstick): {', '.join(figures)}")
    for what, (ours, theirs) in measures.items():
        assert ours <= ALLOWANCE * theirs, what
