"""Classification metrics, in NumPy alone because the gate can't wait for scikit-learn to load."""

import numpy as np
from numpy.typing import NDArray

Probabilities = NDArray[np.float32]
"""`[photos, classes]`."""
Labels = NDArray[np.int64]


def in_top(probabilities: Probabilities, labels: Labels, k: int) -> NDArray[np.bool_]:
    """Whether each photo's label is among its `k` best. A tie goes to the earlier class."""
    own = probabilities[np.arange(len(labels)), labels][:, None]
    earlier = np.arange(probabilities.shape[1]) < labels[:, None]
    ahead = (probabilities > own) | ((probabilities == own) & earlier)
    return ahead.sum(1) < k


def f1_by_class(answers: Labels, labels: Labels, classes: int) -> NDArray[np.float64]:
    """NaN for a class that is neither a label nor an answer."""
    right = np.bincount(labels[answers == labels], minlength=classes)
    mentions = np.bincount(labels, minlength=classes) + np.bincount(answers, minlength=classes)
    return np.divide(2 * right, mentions, out=np.full(classes, np.nan), where=mentions > 0)


def macro_f1(answers: Labels, labels: Labels, classes: int) -> float:
    return float(np.nanmean(f1_by_class(answers, labels, classes)))
