"""The three figures that training reports for each candidate."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.photos import PhotoSet


@dataclass(frozen=True)
class Scores:
    top1: float
    macro_f1: float
    log_loss: float


def scores_of(probabilities: NDArray[np.float32], photos: PhotoSet) -> Scores:
    from sklearn.metrics import f1_score

    labels, answers = photos.labels, probabilities.argmax(1)
    right = probabilities[np.arange(len(photos)), labels]
    return Scores(
        float((answers == labels).mean()),
        float(f1_score(labels, answers, average="macro")),
        float(-np.log(right.clip(1e-15)).mean()),
    )
