"""One model's figures on labelled photos, and the photos that it gets wrong."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mobileflower.data.duplicates.finding import report_straddling
from mobileflower.data.labels.matching import match_classes, relabelled
from mobileflower.data.layouts.datasets import Dataset
from mobileflower.data.photos.screening import without_broken
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.evaluating.subject import Subject
from mobileflower.pages.results import ResultPage
from mobileflower.scoring.answers import answers
from mobileflower.scoring.evaluation import ClassScores, Confusion, Estimate, Mistake, share_of
from mobileflower.scoring.metrics import NONE_ABOVE

_PICTURE = "confusion.png"
PAGE = ResultPage(Path(__file__).with_name("evaluation.html"), (_PICTURE,))


@dataclass(frozen=True)
class Answered:
    photo: str
    label: str
    answer: str
    score: float


@dataclass(frozen=True)
class Evaluation:
    """Accuracies, shares, precision and recall are percentages. The rest run from 0 to 1."""

    model: str
    measured_on: str
    photos: int
    top1: Estimate
    top5: Estimate
    macro_f1: Estimate
    log_loss: Estimate
    calibration_error: float
    turned_away: Estimate | None
    """The share answered with "none of these". None if the model has no such answer."""
    others_turned_away: Estimate | None
    """The same, for the photos of `unmatched_classes`."""
    parameters: int | None
    macs: int | None
    flops: int | None
    """Twice `macs`."""
    seen: int | None
    """Photos left out because training or calibration saw them. None if that isn't known."""
    broken: list[str]
    copies_in_other_splits: list[str]
    """Scored photos that have a copy in another of the data's splits."""
    unmatched_classes: list[str]
    """The data's classes that the model lacks, whose photos were left out."""
    classes: list[ClassScores]
    mistakes: list[Mistake]
    confusion: Confusion | None
    wrong_photos: list[Answered]
    """The surest first."""
    turned_away_photos: list[Answered]


def evaluation_of(
    subject: Subject, dataset: Dataset, chosen: PhotoSet, include_seen: bool
) -> Evaluation:
    """`chosen` is the part of `dataset` to score."""
    names, can_refuse = subject.model.labels, subject.model.ending == "open"
    matches = match_classes(chosen, names)
    sound = without_broken(relabelled(chosen, names))
    photos = sound if include_seen else subject.unseen(sound)
    if not photos:
        raise InputError(
            f"The model has seen every photo in {photos.description}. "
            "Give other photos, or pass --include-seen."
        )
    outcomes, cost = subject.outcomes(photos), subject.cost()
    others = chosen.subset(n for n, p in enumerate(chosen.photos) if matches[p.label or 0] is None)

    def answered(rows: np.ndarray) -> list[Answered]:
        found = (
            Answered(
                photos.photos[row].name,
                names[outcomes.labels[row]],
                names[outcomes.answers[row]],
                float(outcomes.confidence[row]),
            )
            for row in np.flatnonzero(rows)
        )
        return sorted(found, key=lambda each: -each.score)

    return Evaluation(
        model=subject.name,
        measured_on=photos.description,
        photos=len(photos),
        top1=outcomes.top1(),
        top5=outcomes.top5(),
        macro_f1=outcomes.macro_f1(),
        log_loss=outcomes.log_loss(),
        calibration_error=outcomes.calibration_error(),
        turned_away=share_of(outcomes.turned_away) if can_refuse else None,
        others_turned_away=_turned_away(subject, others) if can_refuse and others else None,
        parameters=cost.parameters if cost else None,
        macs=cost.macs if cost else None,
        flops=2 * cost.macs if cost else None,
        seen=len(sound) - len(photos) if subject.marks and not include_seen else None,
        broken=list(photos.skipped),
        copies_in_other_splits=_copies_elsewhere(photos, chosen, dataset),
        unmatched_classes=[c for c, m in zip(chosen.classes, matches, strict=True) if m is None],
        classes=outcomes.classes(),
        mistakes=outcomes.mistakes(),
        confusion=outcomes.confusion(),
        wrong_photos=answered(~outcomes.right),
        turned_away_photos=answered(outcomes.turned_away) if can_refuse else [],
    )


def save(evaluation: Evaluation, photos: PhotoSet, out: str | Path) -> None:
    from mobileflower.scoring.confusion_picture import draw_confusion

    with PAGE.publishing(out, evaluation, photos) as folder:
        if evaluation.confusion:
            draw_confusion(evaluation.confusion, folder / _PICTURE)


def _turned_away(subject: Subject, photos: PhotoSet) -> Estimate:
    scored = answers(subject.model, photos, "Scoring other classes")
    return share_of(np.array([1 - scores.sum() > NONE_ABOVE for _, scores in scored]))


def _copies_elsewhere(photos: PhotoSet, chosen: PhotoSet, dataset: Dataset) -> list[str]:
    names = list(dataset.splits)
    split = next((name for name in names if dataset.splits[name] is chosen), names[0])
    earlier = {name: without_broken(dataset.splits[name]) for name in names[: names.index(split)]}
    if not earlier:
        return []
    found = report_straddling({**earlier, split: photos}, only=split)
    return [straddle.photo.name for straddle in found]
