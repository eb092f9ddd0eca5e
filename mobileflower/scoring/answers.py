"""Models' answers on photos, in bounded memory."""

from collections.abc import Container, Iterator, Sequence
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from mobileflower import progress
from mobileflower.data.photos.decoding import pixel_batches, pixels_of
from mobileflower.data.photos.screening import each_sound
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError
from mobileflower.model import Model, Probabilities

# Long turns, because each runtime's threads spin for a while after it finishes.
_BATCH = 64


def answer_all(models: Sequence[Model], photos: PhotoSet) -> list[Probabilities]:
    """Of models that share their preprocessing, on one pass over the photos."""
    batches = pixel_batches(photos.photos, models[0].preprocessing, _BATCH)
    tracked = progress.track(batches, "Comparing answers", -(-len(photos) // _BATCH))
    rows = [[model.probabilities(pixels) for model in models] for pixels in tracked]
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def answers(
    model: Model, given: PhotoSet, task: str, needed: Container[Photo] = ()
) -> Iterator[tuple[Photo, NDArray[np.float32]]]:
    """Each photo with its probabilities, checked. A broken one is skipped unless `needed`."""
    fitted = each_sound(lambda photo: pixels_of(photo, model.preprocessing), given, needed)
    for batch in batched(progress.track(fitted, task, len(given)), _BATCH, strict=False):
        photos, pixels = zip(*batch, strict=True)
        probabilities = model.probabilities(np.stack(pixels))
        if probabilities.shape != (len(photos), len(model.labels)):
            raise InputError(
                f"The model has {probabilities.shape[-1]} outputs and {len(model.labels)} "
                "labels. Give it a label for each output."
            )
        for photo, row in zip(photos, probabilities, strict=True):
            if not np.isfinite(row).all():
                raise InputError(
                    f"The model's probabilities for {photo.location} aren't finite numbers, so its "
                    "weights are damaged. Train or export it again."
                )
            yield photo, row
