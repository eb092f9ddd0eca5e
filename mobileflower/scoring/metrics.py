"""Classification metrics, in NumPy alone so that the gate starts at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mobileflower.model import Probabilities

type Labels = NDArray[np.int64]

NONE_ABOVE = 0.5
"""An "open" model answers "none of these" when its scores leave more than this unclaimed."""
_CONFIDENCE_BINS = 10


@dataclass(frozen=True)
class Scores:
    """Accuracies are percentages; macro-F1 runs from 0 to 1."""

    top1: float
    top5: float
    macro_f1: float
    log_loss: float | None = None
    """None only in a report of format version 1."""


def scores_of(probabilities: Probabilities, labels: Labels) -> Scores:
    top1, top5 = (100 * float(in_top(probabilities, labels, k).mean()) for k in (1, 5))
    f1 = macro_f1(probabilities.argmax(1), labels, probabilities.shape[1])
    right = probabilities[np.arange(len(labels)), labels]
    return Scores(top1, top5, f1, float(-np.log(right.clip(1e-15)).mean()))


def in_top(probabilities: Probabilities, labels: Labels, k: int) -> NDArray[np.bool_]:
    """Whether each photo's label is among its `k` best. A tie goes to the earlier class."""
    own = probabilities[np.arange(len(labels)), labels][:, None]
    earlier = np.arange(probabilities.shape[1]) < labels[:, None]
    ahead = (probabilities > own) | ((probabilities == own) & earlier)
    return ahead.sum(1) < k


def calibration_error(confidence: NDArray[np.floating], right: NDArray[np.bool_]) -> float:
    """The mean gap between the best score and how often it is right, over bins of equal width."""
    bins = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def f1_by_class(answers: Labels, labels: Labels, classes: int) -> NDArray[np.float64]:
    """NaN for a class that is neither a label nor an answer."""
    right = np.bincount(labels[answers == labels], minlength=classes)
    mentions = np.bincount(labels, minlength=classes) + np.bincount(answers, minlength=classes)
    return np.divide(2 * right, mentions, out=np.full(classes, np.nan), where=mentions > 0)


def macro_f1(answers: Labels, labels: Labels, classes: int) -> float:
    return float(np.nanmean(f1_by_class(answers, labels, classes)))
