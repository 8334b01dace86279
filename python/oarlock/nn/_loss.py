"""Losses as layers. Each is called as `loss(input, label)`; `nn.functional` has the details."""

from oarlock import _core
from oarlock._variable import Operand, Variable
from oarlock.nn import functional as F
from oarlock.nn._layer import Lambda


class LabelledLoss(Lambda):
    def forward(self, input: Operand, label: Operand, *others: Operand) -> Variable:
        """Adds the loss to the current program."""
        if others:
            raise _core.Error(
                f"{type(self).__name__} takes one output and one label, not {2 + len(others)} "
                "values: for a network with several outputs, give prepare a list of losses"
            )
        loss: Variable = self._function(input, label)
        return loss


class CrossEntropyLoss(LabelledLoss):
    """Softmax and cross-entropy, from logits. `weight` has a number for each class."""

    def __init__(
        self,
        weight: Operand | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        options = (weight, ignore_index, reduction, soft_label, axis, use_softmax, label_smoothing)
        super().__init__(lambda x, label: F.cross_entropy(x, label, *options, name))


class NLLLoss(LabelledLoss):
    """The negative log-likelihood, from log-probabilities."""

    def __init__(
        self,
        weight: Operand | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(
            lambda x, label: F.nll_loss(x, label, weight, ignore_index, reduction, name)
        )


class MSELoss(LabelledLoss):
    """The squared error."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(lambda x, label: F.mse_loss(x, label, reduction))


class L1Loss(LabelledLoss):
    """The absolute error."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(lambda x, label: F.l1_loss(x, label, reduction, name))


class SmoothL1Loss(LabelledLoss):
    """Huber's loss."""

    def __init__(
        self, reduction: str = "mean", delta: float = 1.0, name: str | None = None
    ) -> None:
        super().__init__(lambda x, label: F.smooth_l1_loss(x, label, reduction, delta, name))


class BCEWithLogitsLoss(LabelledLoss):
    """Sigmoid and binary cross-entropy, from logits."""

    def __init__(
        self,
        weight: Operand | None = None,
        reduction: str = "mean",
        pos_weight: Operand | None = None,
        name: str | None = None,
    ) -> None:
        options = (weight, reduction, pos_weight, name)
        super().__init__(lambda x, label: F.binary_cross_entropy_with_logits(x, label, *options))
