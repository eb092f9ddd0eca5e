"""Several models' answers on one pass over the photos."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from mobileflower import progress
from mobileflower.data.decoding import pixel_batches
from mobileflower.data.photos import PhotoSet
from mobileflower.data.preprocessing import Pixels, Preprocessing
from mobileflower.scoring.metrics import Probabilities

# Long turns, because each runtime's threads spin for a while after it finishes.
_BATCH = 64


class Answering(Protocol):
    def probabilities(self, pixels: Pixels) -> Probabilities: ...


def answer_all(
    models: Sequence[Answering], photos: PhotoSet, preprocessing: Preprocessing
) -> list[Probabilities]:
    batches = pixel_batches(photos.photos, preprocessing, _BATCH)
    tracked = progress.track(batches, "Comparing answers", -(-len(photos) // _BATCH))
    rows = [[model.probabilities(pixels) for model in models] for pixels in tracked]
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def agreement(answers: Sequence[Probabilities]) -> float | None:
    """The percentage of photos on which all give one answer."""
    best = np.stack([probabilities.argmax(1) for probabilities in answers])
    return 100 * float((best == best[0]).all(0).mean()) if len(answers) > 1 else None
