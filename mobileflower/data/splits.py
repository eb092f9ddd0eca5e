"""Seeded, stratified ways to divide and sample a photo set."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mobileflower.data.duplicates.finding import duplicate_groups
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError


def split(photos: PhotoSet, shares: Sequence[float], seed: int = 0) -> list[PhotoSet]:
    """Divide each class in proportion to `shares`, keeping copies of a photo together.

    Every class reaches the largest part, and a class with enough photos reaches every part.
    """
    if not (all(share >= 0 for share in shares) and 0 < sum(shares) < float("inf")):
        raise InputError(f"The split {list(shares)} isn't usable. Give shares such as 70/10/20.")
    wanted = [part for part, share in enumerate(shares) if share > 0]
    wanted.sort(key=lambda part: -shares[part])
    parts: list[list[int]] = [[] for _ in shares]
    # What each part is still due. It carries from class to class, so that rounding evens out.
    due = [0.0] * len(shares)
    by_class = _groups_by_class(photos, seed)
    for groups in by_class:
        count = sum(map(len, groups))
        for part in wanted:
            due[part] += count * shares[part] / sum(shares)
        lacking = wanted.copy() if len(groups) >= 2 * len(wanted) - 1 else []
        for position, group in enumerate(groups):
            choices = lacking if len(lacking) >= len(groups) - position else wanted
            # Copies that carry different labels could only mislead a score.
            disputed = len({photos.photos[index].label for index in group}) > 1
            part = wanted[0] if disputed or position == 0 else max(choices, key=due.__getitem__)
            parts[part] += group
            due[part] -= len(group)
            if part in lacking:
                lacking.remove(part)
        due = [min(max(amount, -1.0), 1.0) for amount in due]
    distinct = sum(map(len, by_class))
    if 2 * distinct < len(photos) and not all(parts[part] for part in wanted):
        raise InputError(
            f"The {len(photos):,} photos in {photos.description} are near-copies of only "
            f"{distinct}, too few to split. Add others, or make train, val and test folders."
        )
    return [photos.subset(sorted(part)) for part in parts]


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


def _groups_by_class(photos: PhotoSet, seed: int) -> list[list[list[int]]]:
    """Each class's groups of copies, shuffled, with the larger groups first."""
    members = defaultdict(list)
    for index, first in enumerate(duplicate_groups(photos.photos).tolist()):
        members[first].append(index)
    groups = list(members.values())
    by_class = defaultdict(list)
    for position in np.random.default_rng(seed).permutation(len(groups)).tolist():
        by_class[photos.photos[groups[position][0]].label].append(groups[position])
    return [sorted(in_class, key=len, reverse=True) for in_class in by_class.values()]
