"""A model's scores for one photo, as its best labels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.photos.sets import Photo
from mobileflower.model import Model
from mobileflower.scoring.metrics import NONE_ABOVE


@dataclass(frozen=True, slots=True)
class Guess:
    label: str
    score: float


@dataclass(frozen=True)
class Prediction:
    photo: str
    """The photo's path, a TFRecord's ID for it, or "photo N" if it was given from memory."""
    top: list[Guess]
    unknown: float | None
    """The chance that the photo shows none of the classes. None if the model can't tell."""

    @property
    def none_of_these(self) -> bool:
        return self.unknown is not None and self.unknown > NONE_ABOVE


def prediction_of(model: Model, photo: Photo, scores: NDArray[np.float32], top: int) -> Prediction:
    ranked = np.argsort(-scores, kind="stable")[:top].tolist()
    return Prediction(
        str(photo.path) if photo.is_file else photo.name,
        [Guess(model.labels[output], float(scores[output])) for output in ranked],
        max(1 - float(scores.sum()), 0.0) if model.ending == "open" else None,
    )
