"""A folder of photos with their answers drawn on them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mobileflower import progress
from mobileflower.data.photos.decoding import map_photos, open_photo, pixels_of
from mobileflower.data.photos.listing import as_text
from mobileflower.data.photos.sets import Photo
from mobileflower.folders import publishing
from mobileflower.model import Model
from mobileflower.predicting.predictions import Prediction
from mobileflower.scoring import drawing, explanations

KIND = "prediction"


@dataclass(frozen=True)
class DrawnPrediction(Prediction):
    picture: Path
    explanation: explanations.Method | None


def draw_all(
    model: Model,
    best: Sequence[tuple[Photo, int]],
    predictions: Sequence[Prediction],
    folder: Path,
    explain: bool,
) -> Iterator[DrawnPrediction]:
    """`best` has each prediction's photo and the output to explain."""
    photos = [photo for photo, _ in best]
    images = map_photos(lambda photo: drawing.reduced(open_photo(photo, drawing.SIDE // 3)), photos)
    rows = zip(best, predictions, images, _picture_names(photos), strict=True)
    with publishing(folder, KIND, keep_earlier=True) as scratch:
        for (photo, output), prediction, image, name in progress.track(rows, "Drawing", len(best)):
            why = None
            if explain:
                why = explanations.explain(model, pixels_of(photo, model.preprocessing), output)
            sheet = drawing.picture(
                image, _captions(model, photo, prediction), model.preprocessing, why
            )
            sheet.save(scratch / name, quality=90)
            yield DrawnPrediction(
                **vars(prediction), picture=folder / name, explanation=why.method if why else None
            )


def _captions(model: Model, photo: Photo, prediction: Prediction) -> list[str]:
    first, *others = prediction.top
    also = [guess for guess in others if guess.score >= 0.5 and model.ending == "sigmoid"]
    captions = [f"{guess.label}  {guess.score:.1%}" for guess in (first, *also)]
    if prediction.none_of_these:
        captions = [f"None of these  {prediction.unknown:.1%}"]
    if photo.is_file and (truth := as_text(photo.path.absolute().parent.name)) in model.labels:
        return [*(f"Predicted: {caption}" for caption in captions), f"True: {truth}"]
    return captions


def _picture_names(photos: list[Photo]) -> Iterator[str]:
    """Names that are safe, differ even where case is ignored, and never replace the photo."""
    taken: Counter[str] = Counter()
    for photo in photos:
        name = photo.name.rpartition(".")[0] if photo.is_file else photo.name
        stem = re.sub(r"[^\w-]+", "_", name or photo.name)[-50:]
        taken[stem.casefold()] += 1
        repeat = taken[stem.casefold()]
        yield f"{stem}{f'.{repeat}' if repeat > 1 else ''}.predicted.jpg"
