"""From the photos' features to lists of what a person should look at."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mobileflower.auditing.opinions import Floats, Indices, nearest, opinions
from mobileflower.data.duplicates.finding import find_copies
from mobileflower.data.duplicates.seen import turned_classes
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.pages.results import ResultPage
from mobileflower.scoring.metrics import Labels

PAGE = ResultPage(Path(__file__).with_name("audit.html"))

# A label is in doubt below this probability, and below this part of its class's share.
_DOUBTED, _OF_ITS_SHARE = 0.1, 0.5
# With fewer distinct photos, the rest of a class can't vouch for one of them.
_FEWEST_TO_JUDGE = 5
# A stray's nearest photos are, on average, less than half as like it as is usual.
_STRAY_NEIGHBOURS, _STRAY = 5, 0.5
_SMALL_CLASS = 20
# Look-alikes with different labels are copies only if their features have this cosine.
_SAME = 0.85
# Classes are alike if their photos are taken for each other's this often.
_ALIKE, _FEWEST_MIXED_UP = 0.15, 4
_MOST_SCORES = 100_000_000


@dataclass(frozen=True)
class WrongLabel:
    photo: str
    label: str
    score: float
    """The chance that the other photos give its label."""
    suggested: str
    suggested_score: float


@dataclass(frozen=True)
class Copies:
    photos: list[str]
    labels: list[str]
    """The different ones among them. More than one is a contradiction."""
    splits: list[str]
    """The different ones among them. More than one flatters a score."""


@dataclass(frozen=True)
class Stray:
    photo: str
    label: str | None
    likeness: float
    """To its nearest photos, where 1 is usual for this set."""


@dataclass(frozen=True)
class SmallClass:
    label: str
    photos: int
    """Copies count once."""


@dataclass(frozen=True)
class AlikeClasses:
    labels: list[str]
    mixed_up: float
    """The percentage of a class's photos that are taken for the other's, averaged over the two."""
    photos: list[str]
    """Some of those photos."""


@dataclass(frozen=True)
class Audit:
    """Each list has the most pressing first."""

    data: str
    photos: int
    classes: int
    agreement: float | None
    """The percentage of photos whose label is the other photos' best guess. None without labels."""
    wrong_labels: list[WrongLabel]
    copies: list[Copies]
    strays: list[Stray]
    small_classes: list[SmallClass]
    alike_classes: list[AlikeClasses]
    broken: list[str]


def check_auditable(photos: PhotoSet) -> None:
    if len(photos) * len(photos.classes) > _MOST_SCORES:
        raise InputError(
            f"{photos.description} has {len(photos):,} photos in {len(photos.classes):,} classes, "
            f"whose product is past the limit of {_MOST_SCORES:,}. Audit some classes at a time."
        )


def groups_of(photos: PhotoSet) -> Indices:
    """Where classes are rotations of each other, a turned photo is no copy."""
    copies = find_copies(photos.photos)
    return copies.upright if turned_classes(photos.photos) else copies.any_pose


def audit_of(
    photos: PhotoSet, features: Floats, groups: Indices, split_of: Mapping[str, str]
) -> Audit:
    """`groups` has each photo's first copy, and `split_of` each photo's split by its name."""
    strays, labels = _strays(photos, features, groups), photos.labels
    agreement, wrong, small, alike = None, [], [], []
    if labels is not None:
        distinct = np.unique([labels, groups], axis=1)[0]
        sizes = np.bincount(distinct, minlength=len(photos.classes))
        scores = opinions(features, labels, groups, len(photos.classes))
        agreement = 100 * float((scores.argmax(1) == labels).mean())
        # No class suits a stray, so a suggestion would only mislead.
        astray = {stray.photo for stray in strays}
        wrong = [w for w in _wrong_labels(photos, labels, scores, sizes) if w.photo not in astray]
        alike = _alike(photos, labels, scores.argmax(1), sizes)
        few = sorted(np.flatnonzero(sizes < _SMALL_CLASS), key=sizes.__getitem__)
        small = [SmallClass(photos.classes[label], int(sizes[label])) for label in few]
    return Audit(
        data=photos.description,
        photos=len(photos),
        classes=len(photos.classes),
        agreement=agreement,
        wrong_labels=wrong,
        copies=_copies(photos, features, groups, split_of),
        strays=strays,
        small_classes=small,
        alike_classes=alike,
        broken=list(photos.skipped),
    )


def _wrong_labels(
    photos: PhotoSet, labels: Labels, scores: Floats, sizes: Indices
) -> list[WrongLabel]:
    own, best, names = scores[np.arange(len(labels)), labels], scores.max(1), photos.classes
    # A rare class is unlikely for any photo, which says nothing against this one.
    limit = np.minimum(_DOUBTED, _OF_ITS_SHARE * sizes / sizes.sum())
    doubted = (own < limit[labels]) & (sizes[labels] >= _FEWEST_TO_JUDGE)
    return [
        WrongLabel(
            photos.photos[row].name,
            names[labels[row]],
            float(own[row]),
            names[scores[row].argmax()],
            float(best[row]),
        )
        for row in sorted(np.flatnonzero(doubted), key=own.__getitem__)
    ]


def _strays(photos: PhotoSet, features: Floats, groups: Indices) -> list[Stray]:
    if len(np.unique(groups)) <= 2 * _STRAY_NEIGHBOURS:
        return []
    likeness = nearest(features, groups, _STRAY_NEIGHBOURS).similarity.mean(1)
    likeness /= max(np.median(likeness), np.float32(1e-6))
    rows = sorted(np.flatnonzero(likeness < _STRAY), key=likeness.__getitem__)
    found = ((photos.photos[row], float(likeness[row])) for row in rows)
    return [
        Stray(photo.name, None if photo.label is None else photos.classes[photo.label], like)
        for photo, like in found
    ]


def _copies(
    photos: PhotoSet, features: Floats, groups: Indices, split_of: Mapping[str, str]
) -> list[Copies]:
    members: defaultdict[int, defaultdict[int | None, list[int]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for row, first in enumerate(groups.tolist()):
        members[first][photos.photos[row].label].append(row)
    found = []
    for by_label in members.values():
        parts = list(by_label.values())
        if parts[1:] and _same_thing(features, parts):
            # One photo of each label leads.
            parts = [[rows[0] for rows in parts] + [row for rows in parts for row in rows[1:]]]
        for group in ([photos.photos[row] for row in rows] for rows in parts if rows[1:]):
            labels = {photos.classes[photo.label] for photo in group if photo.label is not None}
            splits = dict.fromkeys(split_of[photo.name] for photo in group)
            found.append(Copies([photo.name for photo in group], sorted(labels), list(splits)))
    return sorted(found, key=lambda each: (-len(each.labels), -len(each.splits), -len(each.photos)))


def _same_thing(features: Floats, parts: list[list[int]]) -> bool:
    """Small things on a plain ground have the same outline, so the features get a say too."""
    part_of = np.repeat(range(len(parts)), list(map(len, parts)))
    return bool(nearest(features[np.concatenate(parts)], part_of, 1).similarity.max() >= _SAME)


def _alike(photos: PhotoSet, labels: Labels, answers: Labels, sizes: Indices) -> list[AlikeClasses]:
    counts = np.bincount(labels)
    taken = Counter(zip(labels.tolist(), answers.tolist(), strict=True))
    found = []
    for a, b in sorted({(min(pair), max(pair)) for pair in taken if pair[0] != pair[1]}):
        if min(sizes[[a, b]]) < _FEWEST_TO_JUDGE or taken[a, b] + taken[b, a] < _FEWEST_MIXED_UP:
            continue
        if (share := float(taken[a, b] / counts[a] + taken[b, a] / counts[b]) / 2) >= _ALIKE:
            ways = (np.flatnonzero((labels == x) & (answers == y)) for x, y in ((a, b), (b, a)))
            examples = [photos.photos[row].name for rows in ways for row in rows[:3]]
            found.append(
                AlikeClasses([photos.classes[a], photos.classes[b]], 100 * share, examples)
            )
    return sorted(found, key=lambda each: -each.mixed_up)
