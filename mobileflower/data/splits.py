"""Seeded, stratified ways to divide and sample a photo set.

Each photo draws a lot from 0 to 1, which depends only on its bytes and the seed. The lowest lots go
to the last part. So names, classes, order and the other photos have no say in a lasting split, and
it needs no record of an earlier one.

The price is that a class's shares are right only on average. Exact shares can't last: when a class
grows and is due another held-out photo, the new photo would have to be that one, whichever it is.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mobileflower.data.duplicates.finding import find_copies
from mobileflower.data.photos.decoding import digests_of
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError

_FEWEST_IN_FIRST = 2
# A class whose groups have copies this often is made of bursts or augmented photos.
_COPIED_SHARE, _FEWEST_COPIED = 0.25, 3
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class _Group:
    """A photo and its copies."""

    members: list[int]
    lots: frozenset[float]


def split(
    photos: PhotoSet, shares: Sequence[float], seed: int = 0, *, lasting: bool = False
) -> list[PhotoSet]:
    """Divide each class in proportion to `shares`, keeping copies of a photo together.

    Every class reaches the first part, and the others if it can spare them a photo. The shares
    are exact unless `lasting`, with which added photos never move an old one into the last part.
    """
    if not (all(share >= 0 for share in shares) and 0 < sum(shares) < float("inf")):
        raise InputError(f"The split {list(shares)} isn't usable. Give shares such as 70/10/20.")
    first, *later = (part for part, share in enumerate(shares) if share > 0)
    parts: list[list[int]] = [[] for _ in shares]
    strata, parts[first] = _strata(photos, seed)
    for number, stratum in enumerate(strata):
        lots, groups = _ranked(stratum)
        if not lasting:
            # Each class starts elsewhere, so that rounding evens out over many small ones.
            lots = _evenly_spaced(groups, (0.5 + number * _GOLDEN_RATIO) % 1)
        taken = 0
        for part in reversed(later):
            due = int(np.searchsorted(lots, sum(shares[part:]) / sum(shares)))
            # Any limit on the last part moves a photo when the class outgrows it, so it is least.
            spare = len(groups) - (1 if lasting and part == later[-1] else _FEWEST_IN_FIRST)
            if part != later[-1]:
                # A middle part makes up for a last part that drew more than its share.
                spare = min(spare, round(len(groups) * (1 - 0.75 * shares[first] / sum(shares))))
            end = max(taken, min(max(due, taken + 1), spare))
            parts[part] += (index for group in groups[taken:end] for index in group.members)
            taken = end
        parts[first] += (index for group in groups[taken:] for index in group.members)
    distinct = sum(map(len, strata))
    if 2 * distinct < len(photos) and not all(parts[part] for part in later):
        raise InputError(
            f"The {len(photos):,} photos in {photos.description} are near-copies of only "
            f"{distinct}, too few to split. Add others, or make train, val and test folders."
        )
    return [photos.subset(sorted(part)) for part in parts]


def lasting_sample(photos: PhotoSet, count: int, seed: int = 0) -> PhotoSet:
    """Up to `count` photos, in their order, which stay much the same as others come and go."""
    if len(photos) <= count:
        return photos
    return photos.subset(sorted(np.argsort(_lots(photos, seed))[:count].tolist()))


def balanced_sample(photos: PhotoSet, count: int, seed: int = 0) -> PhotoSet:
    """Up to `count` photos, drawn from each class in turn, so that any prefix is balanced too."""
    random = np.random.default_rng(seed)
    shuffled = random.permutation(len(photos))
    if (labels := photos.labels) is not None:
        turn = random.permutation(len(photos.classes))[labels]
        by_turn = shuffled[np.argsort(turn[shuffled], kind="stable")]
        rank_in_class = np.arange(len(photos)) - np.searchsorted(turn[by_turn], turn[by_turn])
        shuffled = by_turn[np.argsort(rank_in_class, kind="stable")]
    return photos.subset(shuffled[:count].tolist())


def _lots(photos: PhotoSet, seed: int) -> list[float]:
    hashes = (hashlib.sha256(f"{seed} {each}".encode()) for each in digests_of(photos.photos))
    return [int.from_bytes(each.digest()[:6]) / 2**48 for each in hashes]


def _strata(photos: PhotoSet, seed: int) -> tuple[list[list[_Group]], list[int]]:
    """The groups of each class, and the photos whose copies dispute their label.

    Those could only mislead a score. Turned copies in other classes are no dispute: their groups
    are a stratum of those classes together.
    """
    copies, lots = find_copies(photos.photos), _lots(photos, seed)
    labels = [photo.label for photo in photos.photos]
    members, upright = defaultdict(list), copies.upright.tolist()
    for index, first in enumerate(copies.any_pose.tolist()):
        members[first].append(index)
    strata, disputed = defaultdict(list), []
    for group in members.values():
        if any(labels[index] != labels[upright[index]] for index in group):
            disputed += group
        else:
            classes = frozenset(labels[index] for index in group)
            strata[classes].append(_Group(group, frozenset(lots[index] for index in group)))
    return list(strata.values()), disputed


def _ranked(groups: list[_Group]) -> tuple[list[float], list[_Group]]:
    """The groups' lots in rising order, and the groups in that order.

    A group draws its highest lot, so a new copy can't bring a training photo to the last part.
    Where that would leave the last part short, the power makes a group's lot as even as a photo's.
    """
    copied = sum(len(group.lots) > 1 for group in groups)
    even = copied >= max(_FEWEST_COPIED, _COPIED_SHARE * len(groups))
    lots = [max(group.lots) ** (len(group.lots) if even else 1) for group in groups]
    return sorted(lots), [groups[index] for index in np.argsort(lots, kind="stable")]


def _evenly_spaced(groups: list[_Group], offset: float) -> list[float]:
    sizes = np.array([len(group.members) for group in groups])
    return ((sizes.cumsum() - sizes * (1 - offset)) / sizes.sum()).tolist()
