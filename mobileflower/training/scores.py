"""The three figures that training reports for each candidate."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.photos.sets import PhotoSet
from mobileflower.scoring.metrics import macro_f1


@dataclass(frozen=True)
class Scores:
    top1: float
    macro_f1: float
    log_loss: float


def scores_of(probabilities: NDArray[np.float32], photos: PhotoSet) -> Scores:
    labels, answers = photos.labels, probabilities.argmax(1)
    assert labels is not None
    right = probabilities[np.arange(len(photos)), labels]
    return Scores(
        float((answers == labels).mean()),
        macro_f1(answers, labels, len(photos.classes)),
        float(-np.log(right.clip(1e-15)).mean()),
    )
