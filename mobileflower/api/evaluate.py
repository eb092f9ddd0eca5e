"""Score a model on labelled photos."""

from pathlib import Path
from typing import Unpack

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.evaluating.evaluation import PAGE, Evaluation, evaluation_of, save
from mobileflower.evaluating.subject import Subject, labelled_part
from mobileflower.models.options import ModelOptions, ModelSource


def evaluate(
    model: ModelSource,
    data: str | Path,
    *,
    split: str | None = None,
    include_seen: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    **options: Unpack[ModelOptions],
) -> Evaluation:
    """Score `model` on `data`'s test split, or its validation split, or all of it.

    Classes are matched by name. Photos that the model is known to have seen are left out, unless
    `include_seen`. `out` receives `evaluation.html`, `evaluation.json` and `confusion.png`.
    """
    with PAGE.claiming(out, overwrite, model, data, options.get("labels")):
        dataset = open_dataset(data, options.get("labels"))
        photos = labelled_part(dataset, split)
        subject = Subject.open(model, photos.classes, options)
        evaluation = evaluation_of(subject, dataset, photos, include_seen)
        if out:
            save(evaluation, photos, out)
        return evaluation
