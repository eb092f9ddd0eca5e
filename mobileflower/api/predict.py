"""Classify photos."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from mobileflower import progress
from mobileflower.data.labels.submission import Submission
from mobileflower.data.layouts.arguments import gather
from mobileflower.data.photos.decoding import map_photos, open_photo, pixels_of
from mobileflower.data.photos.listing import as_text
from mobileflower.data.photos.screening import each_sound
from mobileflower.data.photos.sets import Photo
from mobileflower.errors import InputError
from mobileflower.folders import check_target, publishing
from mobileflower.model import Model
from mobileflower.models.opening import open_model
from mobileflower.models.options import ModelOptions, ModelSource
from mobileflower.scoring import drawing, explanations
from mobileflower.scoring.answers import answers

_KIND = "prediction"


@dataclass(frozen=True, slots=True)
class Guess:
    label: str
    score: float


@dataclass(frozen=True)
class Prediction:
    photo: str
    """The photo's path or, for a TFRecord's photo, its ID."""
    top: list[Guess]


@dataclass(frozen=True)
class DrawnPrediction(Prediction):
    picture: Path
    explanation: explanations.Method | None


def predict(
    model: ModelSource,
    photos: str | Path | Sequence[str | Path],
    *,
    top: int = 5,
    draw: bool = False,
    explain: bool = False,
    out: str | Path | None = None,
    submission: str | Path | None = None,
    sample: str | Path | None = None,
    overwrite: bool = False,
    **options: Unpack[ModelOptions],
) -> list[Prediction]:
    """The `top` labels for each photo in `photos`: files, folders or TFRecord files.

    `model` is a run folder, a checkpoint, a module, an exported file or folder, or None for the
    built-in model. `draw`, `explain` or `out` writes a picture of each answer to `out` (by default
    "predictions"). `submission` writes an `id,label` file, in the order of `sample` if given.
    """
    if top < 1:
        raise InputError(f"--top is {top}. Choose 1 or more.")
    if sample and not submission:
        raise InputError("--sample only orders a submission. Add --submission FILE.")
    if submission and Path(submission).exists() and not overwrite:
        raise InputError(f"{submission} exists. Choose another --submission, or pass --overwrite.")
    folder = Path(out or "predictions") if draw or explain or out else None
    if folder:
        check_target(folder, _KIND, replace=True, overwrite=overwrite)
    paths = [photos] if isinstance(photos, str | Path) else photos
    found, singled_out = gather([Path(path).expanduser() for path in paths])
    predictor = open_model(model, **options)
    table = None
    if submission:
        in_order_of = Path(sample) if sample else None
        table = Submission(Path(submission), found.photos, predictor.labels, in_order_of)

    fitted = each_sound(lambda p: pixels_of(p, predictor.preprocessing), found, needed=singled_out)
    best: list[tuple[Photo, int]] = []
    predictions = []
    for photo, scores in progress.track(answers(predictor, fitted), "Predicting", len(found)):
        ranked = np.argsort(-scores, kind="stable")[:top].tolist()
        guesses = [Guess(predictor.labels[output], float(scores[output])) for output in ranked]
        predictions.append(Prediction(photo.name if photo.span else str(photo.path), guesses))
        best.append((photo, ranked[0]))

    if table:
        table.write(dict(best))
        progress.note(f"Wrote {len(best):,} rows to {submission}")
    return list(_drawn(predictor, best, predictions, folder, explain)) if folder else predictions


def _drawn(
    predictor: Model,
    best: list[tuple[Photo, int]],
    predictions: list[Prediction],
    folder: Path,
    explain: bool,
) -> Iterator[DrawnPrediction]:
    photos = [photo for photo, _ in best]
    images = map_photos(lambda photo: drawing.reduced(open_photo(photo, drawing.SIDE // 3)), photos)
    rows = zip(best, predictions, images, _picture_names(photos), strict=True)
    known = set(predictor.labels)
    with publishing(folder, _KIND, keep_earlier=True) as scratch:
        for (photo, output), prediction, image, name in progress.track(rows, "Drawing", len(best)):
            captions = [f"{prediction.top[0].label}  {prediction.top[0].score:.1%}"]
            if not photo.span and (truth := as_text(photo.path.absolute().parent.name)) in known:
                captions = [f"Predicted: {captions[0]}", f"True: {truth}"]
            why = None
            if explain:
                why = explanations.explain(
                    predictor, pixels_of(photo, predictor.preprocessing), output
                )
            sheet = drawing.picture(image, captions, predictor.preprocessing, why)
            sheet.save(scratch / name, quality=90)
            method = why.method if why else None
            yield DrawnPrediction(prediction.photo, prediction.top, folder / name, method)


def _picture_names(photos: list[Photo]) -> Iterator[str]:
    """Names that are safe, differ even where case is ignored, and never replace the photo."""
    taken: Counter[str] = Counter()
    for photo in photos:
        name = photo.name if photo.span else photo.name.rpartition(".")[0] or photo.name
        stem = re.sub(r"[^\w-]+", "_", name)[-50:]
        taken[stem.casefold()] += 1
        repeat = taken[stem.casefold()]
        yield f"{stem}{f'.{repeat}' if repeat > 1 else ''}.predicted.jpg"
