"""Classify photos."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Unpack

from mobileflower import progress
from mobileflower.data.labels.submission import Submission
from mobileflower.data.layouts.arguments import Photos, gather
from mobileflower.errors import InputError
from mobileflower.folders import claiming
from mobileflower.models.opening import open_model
from mobileflower.models.options import ModelOptions, ModelSource
from mobileflower.predicting.pictures import KIND, draw_all
from mobileflower.predicting.predictions import Prediction, prediction_of
from mobileflower.scoring.answers import answers


def predict(
    model: ModelSource,
    photos: Photos,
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
    """The `top` labels for each of `photos`: paths, PIL images, arrays or a file's bytes.

    `model` is a run folder, a checkpoint, a module, an exported file or folder, or None for the
    built-in model. `draw`, `explain` or `out` writes a picture of each answer to `out` (by default
    "predictions"). `submission` writes an `id,label` file, in the order of `sample` if given.
    """
    if top < 1:
        raise InputError(f"--top is {top}. Choose 1 or more.")
    if sample and not submission:
        raise InputError("--sample only orders a submission. Add --submission FILE.")
    csv, order = (Path(each).expanduser() if each else None for each in (submission, sample))
    found, singled_out = gather(photos)
    label_file = options.get("labels")
    if csv and csv.exists():
        inputs = [model, order, label_file, *{photo.path for photo in found.photos}]
        _check_replaceable(csv, inputs, overwrite)
    folder = Path(out or "predictions").expanduser() if draw or explain or out else None

    with claiming(folder, KIND, replace=True, overwrite=overwrite) if folder else nullcontext():
        opened = open_model(model, **options)
        table = Submission(csv, found.photos, opened.labels, order, label_file) if csv else None
        best, predictions = [], []
        for photo, scores in answers(opened, found, "Predicting", needed=singled_out):
            best.append((photo, int(scores.argmax())))
            predictions.append(prediction_of(opened, photo, scores, top))
        if table:
            table.write(dict(best))
            progress.note(f"Wrote {len(best):,} rows to {csv}")
        return list(draw_all(opened, best, predictions, folder, explain)) if folder else predictions


def _check_replaceable(csv: Path, inputs: Iterable[object], overwrite: bool) -> None:
    if not overwrite:
        raise InputError(f"{csv} exists. Choose another --submission, or pass --overwrite.")
    paths = (Path(each).expanduser() for each in inputs if isinstance(each, str | Path))
    if any(path.exists() and path.samefile(csv) for path in paths):
        raise InputError(f"{csv} is one of the inputs. Choose another --submission.")
