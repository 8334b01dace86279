"""Optimizers, and in `lr` their schedules."""

from oarlock.optimizer import lr
from oarlock.optimizer._gradient_merge import GradientMerge
from oarlock.optimizer._optimizers import SGD, Adam, AdamW, Momentum, Optimizer

__all__ = ["SGD", "Adam", "AdamW", "GradientMerge", "Momentum", "Optimizer", "lr"]
