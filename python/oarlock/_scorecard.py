"""How good a model is, beside a baseline that ignores its inputs."""

import json
import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    """One figure, or NaN if it is undefined. `label` says which of several amounts it is about."""

    name: str
    value: float
    baseline: float
    label: str


@dataclass(frozen=True)
class ClassScore:
    """A class, one of several labels, or a type of entity. `support` counts it among the labels."""

    name: str
    support: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, repr=False)
class Scorecard:
    """A model's scores on some data. It prints as the command does.

    Attributes:
        split: "held-out", "training", or "" for all that an evaluation was given.
        baseline: What the baseline answers, such as "always 'no'".
        scores: The one to judge by comes first. Empty if the run has no score.
    """

    split: str
    samples: int
    baseline: str
    scores: list[Score]
    classes: list[ClassScore]
    _text: str

    def __repr__(self) -> str:
        return self._text


def scorecard_of(line: str, text: str) -> Scorecard:
    """From the library's JSON and text."""
    card = json.loads(
        line, object_hook=lambda found: {k: math.nan if v is None else v for k, v in found.items()}
    )
    scores = [Score(**row) for row in card.pop("scores")]
    classes = [ClassScore(**row) for row in card.pop("classes")]
    return Scorecard(**card, scores=scores, classes=classes, _text=text)
