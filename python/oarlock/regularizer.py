"""Weight decay that is added to the gradient. Give one to an optimizer or a `ParamAttr`."""

__all__ = ["L1Decay", "L2Decay", "WeightDecayRegularizer"]


class WeightDecayRegularizer:
    """Adds `l1 * sign(p) + l2 * p` to the gradient of a parameter `p`."""

    l1 = 0.0
    l2 = 0.0


class L1Decay(WeightDecayRegularizer):
    """Adds `coeff * sign(p)`."""

    def __init__(self, coeff: float = 0.0) -> None:
        self.l1 = coeff

    def __repr__(self) -> str:
        return f"L1Decay({self.l1})"


class L2Decay(WeightDecayRegularizer):
    """Adds `coeff * p`."""

    def __init__(self, coeff: float = 0.0) -> None:
        self.l2 = coeff

    def __repr__(self) -> str:
        return f"L2Decay({self.l2})"
