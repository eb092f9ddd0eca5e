"""Two models side by side: is the new one better, and where?"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.duplicates.finding import duplicate_groups
from mobileflower.data.labels.matching import match_classes
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.devices.timing.figures import Measurement
from mobileflower.evaluating.common_photos import CommonPhotos
from mobileflower.evaluating.difference import LEVEL, difference
from mobileflower.evaluating.subject import Subject
from mobileflower.gate.statistics import Interval
from mobileflower.pages.results import ResultPage
from mobileflower.scoring.evaluation import Estimate, Outcomes, share_of

PAGE = ResultPage(Path(__file__).with_name("comparison.html"))
type Verdict = Literal["better", "worse", "no clear difference"]

# A class has collapsed if it keeps at most this share of its right answers.
_COLLAPSED = 0.25
# In points: twice what "none of these" is meant to cost a model that had no such answer before.
_MORE_TURNED_AWAY = 10


@dataclass(frozen=True)
class Side:
    model: str
    arch: str
    input: tuple[int, int]
    """Height and width."""
    top1: Estimate
    macro_f1: Estimate
    calibration_error: float
    turned_away: Estimate | None
    size_bytes: int | None
    """Of the exported file, the checkpoint or the run's weights."""
    parameters: int | None
    macs: int | None
    instructions: int | None
    """For one photo on emulated ARM, if that device was asked for."""
    median_ms: float | None
    """On one thread of `Comparison.device`."""
    training_known: bool
    """If not, the photos may include some that it was trained on."""


@dataclass(frozen=True)
class ClassChange:
    label: str
    photos: int
    old_top1: float
    new_top1: float
    beyond_noise: bool


@dataclass(frozen=True)
class PhotoChange:
    photo: str
    label: str
    old_answer: str
    old_score: float
    new_answer: str
    new_score: float


@dataclass(frozen=True)
class LabelChanges:
    added: list[str]
    removed: list[str]
    respelt: dict[str, str]
    moved: list[str]
    """Labels whose output has another index, which matters to an app that goes by number."""


@dataclass(frozen=True)
class Comparison:
    """Accuracies and shares are percentages."""

    verdict: Verdict
    summary: str
    difference: Interval
    """New less old, in points of top-1."""
    measured_on: str
    photos: int
    seen: int
    """Photos left out because one of the models saw them."""
    broken: list[str]
    unmatched_classes: list[str]
    """The data's classes that one of the models lacks, whose photos were left out."""
    old: Side
    new: Side
    labels: LabelChanges
    classes: list[ClassChange]
    """The largest loss first."""
    worse_photos: list[PhotoChange]
    better_photos: list[PhotoChange]
    device: str | None


def comparison_of(
    old: Subject, new: Subject, photos: CommonPhotos, measurements: Sequence[Measurement]
) -> Comparison:
    before, after = old.outcomes(photos.old), new.outcomes(photos.new)
    groups = duplicate_groups(photos.new.photos)
    refusals = [
        outcomes.turned_away & (subject.model.ending == "open")
        for subject, outcomes in ((old, before), (new, after))
    ]
    classes = class_changes(before.right, after.right, after.labels, groups, new.model.labels)
    points = difference(before.right, after.right, groups).points
    verdict, summary = judge(points, classes, difference(refusals[0], refusals[1], groups).points)

    def changes(rows: NDArray[np.bool_], mistaken: Outcomes) -> list[PhotoChange]:
        """The surest mistakes first."""
        return [
            PhotoChange(
                photos.new.photos[row].name,
                new.model.labels[after.labels[row]],
                old.model.labels[before.answers[row]],
                float(before.confidence[row]),
                new.model.labels[after.answers[row]],
                float(after.confidence[row]),
            )
            for row in sorted(np.flatnonzero(rows), key=lambda row: -mistaken.confidence[row])
        ]

    return Comparison(
        verdict=verdict,
        summary=summary,
        difference=points,
        measured_on=photos.new.description,
        photos=len(photos.new),
        seen=photos.seen,
        broken=list(photos.new.skipped),
        unmatched_classes=photos.unmatched_classes,
        old=_side(old, before, measurements),
        new=_side(new, after, measurements),
        labels=label_changes(old.model.labels, new.model.labels),
        classes=classes,
        worse_photos=changes(before.right & ~after.right, after),
        better_photos=changes(after.right & ~before.right, before),
        device=measurements[0].device.name if measurements else None,
    )


def judge(
    points: Interval, classes: Sequence[ClassChange], turned_away: Interval
) -> tuple[Verdict, str]:
    figures = (
        f"top-1 changes by {points.value:+z.1f} points "
        f"(95% interval {points.low:+z.1f} to {points.high:+z.1f})"
    )
    if points.high < 0:
        return "worse", f"The new model is worse: {figures}."
    for each in classes:
        if each.beyond_noise and each.new_top1 <= _COLLAPSED * each.old_top1:
            fall = f"{each.label} falls from {each.old_top1:.0f}% to {each.new_top1:.0f}%"
            return "worse", f"The new model is worse: {fall}, while {figures}."
    if turned_away.low > _MORE_TURNED_AWAY:
        more = f"it turns away {turned_away.value:.0f} more in every 100 photos"
        return "worse", f"The new model is worse: {more}, while {figures}."
    if points.low > 0:
        return "better", f"The new model is better: {figures}."
    return "no clear difference", f"There is no clear difference: {figures}."


def class_changes(
    old: NDArray[np.bool_],
    new: NDArray[np.bool_],
    labels: NDArray[np.int64],
    groups: NDArray[np.intp],
    names: Sequence[str],
) -> list[ClassChange]:
    """`old` and `new` say which photos each model gets right."""
    found, present = [], np.unique(labels).tolist()
    for label in present:
        rows = labels == label
        # Every class takes the test, so each gets an equal share of the level.
        clear = difference(old[rows], new[rows], groups[rows]).chance * len(present) <= LEVEL
        before, after = (100 * float(right[rows].mean()) for right in (old, new))
        found.append(ClassChange(names[label], int(rows.sum()), before, after, clear))
    return sorted(found, key=lambda each: each.new_top1 - each.old_top1)


def label_changes(old: tuple[str, ...], new: tuple[str, ...]) -> LabelChanges:
    outputs = list(range(len(old))) if old == new else match_classes(PhotoSet((), old, ""), new)
    kept = {was: now for was, now in enumerate(outputs) if now is not None}
    return LabelChanges(
        added=[new[now] for now in sorted(set(range(len(new))) - set(kept.values()))],
        removed=[label for was, label in enumerate(old) if was not in kept],
        respelt={old[was]: new[now] for was, now in kept.items() if old[was] != new[now]},
        moved=[new[now] for was, now in kept.items() if was != now],
    )


def _side(subject: Subject, outcomes: Outcomes, measurements: Sequence[Measurement]) -> Side:
    measured = next((each for each in measurements if Path(each.file) == subject.file), None)
    model, cost = subject.model, subject.cost()
    return Side(
        model=subject.name,
        arch=model.arch,
        input=model.preprocessing.shape,
        top1=outcomes.top1(),
        macro_f1=outcomes.macro_f1(),
        calibration_error=outcomes.calibration_error(),
        turned_away=share_of(outcomes.turned_away) if model.ending == "open" else None,
        size_bytes=subject.size_bytes,
        parameters=cost.parameters if cost else None,
        macs=cost.macs if cost else None,
        instructions=measured.instructions if measured else None,
        median_ms=measured.timing.median_ms if measured and measured.timing else None,
        training_known=bool(subject.marks),
    )
