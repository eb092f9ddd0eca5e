"""Which photos train a model, which choose among checkpoints, and which only score the result."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from mobileflower import progress
from mobileflower.data.duplicates.finding import report_straddling, straddling
from mobileflower.data.duplicates.seen import recognised, turned_classes
from mobileflower.data.layouts.datasets import Dataset, open_dataset
from mobileflower.data.photos.screening import without_broken
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.data.splits import balanced_sample, lasting_sample, split
from mobileflower.errors import InputError
from mobileflower.training.unknown.finishing import check_others

DEFAULT_SHARES = (70, 10, 20)
# Enough for the gate to resolve a point, and few enough to keep in the run folder.
_MOST_HELD_OUT = 2000
_FEWEST_PER_CLASS = 5
_MOST_OTHERS = 1500


@dataclass(frozen=True)
class Partition:
    name: str
    train: PhotoSet
    validation: PhotoSet
    held_out: PhotoSet
    """Either of these two may be empty."""
    unlabelled: tuple[Photo, ...] = ()
    others: tuple[Photo, ...] = ()
    """Examples of what to turn away."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.train.classes

    @property
    def taught(self) -> tuple[Photo, ...]:
        """What a student sees: the labelled photos first."""
        return self.train.photos + self.unlabelled

    @cached_property
    def may_mirror(self) -> bool:
        """Not where one class is another's mirror image, as left and right arrows are."""
        if turned := turned_classes(self.train.photos):
            name = self.classes[min(turned)]
            progress.note(f"{name!r} is another class mirrored or turned, so no view is mirrored.")
        return not turned

    def counts(self) -> dict[str, int]:
        skipped = {*self.train.skipped, *self.validation.skipped, *self.held_out.skipped}
        return {
            "training": len(self.train),
            "validation": len(self.validation),
            "held_out": len(self.held_out),
            "unlabelled": len(self.unlabelled),
            "others": len(self.others),
            "broken": len(skipped),
        }

    def class_counts(self) -> dict[str, int]:
        """Each class's photos, over the three parts."""
        parts = (self.train, self.validation, self.held_out)
        counts = Counter(photo.label for part in parts for photo in part.photos)
        return {name: counts[label] for label, name in enumerate(self.classes)}

    def digest(self) -> str:
        parts = (self.taught, self.validation.photos)
        listed = [[(photo.digest(), photo.label) for photo in part] for part in parts]
        return hashlib.sha256(repr((self.classes, listed)).encode()).hexdigest()

    def at_most(self, photos: int, seed: int) -> Self:
        """With about that many photos to learn from: the labelled ones first, evenly by class."""
        photos = max(photos, _FEWEST_PER_CLASS * len(self.classes), _MOST_HELD_OUT)
        if len(self.taught) <= photos:
            return self
        progress.note(f"The time allows {photos:,} of the {len(self.taught):,} training photos.")
        train = balanced_sample(self.train, photos, seed)
        validation = balanced_sample(self.validation, _MOST_HELD_OUT, seed)
        unlabelled = self.unlabelled[: photos - len(train)]
        return replace(self, train=train, validation=validation, unlabelled=unlabelled)

    def unseen_by(self, marks: frozenset[str]) -> Self:
        """Without the held-out photos that a teacher learnt from."""
        unseen = [n for n, seen in enumerate(recognised(self.held_out.photos, marks)) if not seen]
        if seen := len(self.held_out) - len(unseen):
            progress.note(
                f"The teacher trained on {seen:,} held-out photos, so they aren't scored."
            )
        return replace(self, held_out=self.held_out.subset(unseen))


def partition(
    data: str | Path,
    shares: Sequence[float] | None,
    seed: int,
    unlabelled: str | Path | None,
    others: str | Path | None = None,
) -> Partition:
    """Keep the dataset's own splits, unless `shares` asks for new ones."""
    if shares is not None and not (
        len(shares) == 3 and shares[0] > 0 and min(shares) >= 0 and math.isfinite(sum(shares))
    ):
        raise InputError(
            "--split needs three shares, for training, validation and held-out photos, such as "
            "70/10/20. Only the last two may be zero."
        )
    if not 0 <= seed < 2**63:
        raise InputError(f"--seed is {seed}. Give a whole number, zero or more.")
    dataset = open_dataset(data)
    extra = open_dataset(unlabelled, labels_optional=True).everything if unlabelled else None
    unwanted = open_dataset(others, labels_optional=True).everything if others else None
    if len(dataset.classes) < 2:
        raise InputError(
            f"{data} has {'one class' if dataset.classes else 'no classes'}, and training needs "
            "two or more. Put each class's photos in a folder of its own."
        )
    if shares is None and "train" in dataset.labelled and len(dataset.labelled) > 1:
        train, validation, held_out = _own_splits(dataset, seed)
    else:
        parts = split(
            without_broken(dataset.everything), shares or DEFAULT_SHARES, seed, lasting=True
        )
        train, validation, held_out = (
            replace(part, description=f"{dataset.name}, {role} photos")
            for part, role in zip(parts, ("training", "validation", "held-out"), strict=True)
        )
    _check_classes(train)
    made = Partition(
        dataset.name, train, validation, lasting_sample(held_out, _MOST_HELD_OUT, seed)
    )
    listed = ", ".join(f"{name} ({count:,})" for name, count in made.class_counts().items())
    progress.note(f"{made.name} has {len(made.classes):,} classes: {listed}.")
    if extra:
        made = replace(made, unlabelled=_new_photos(extra, made, "--unlabelled"))
    if unwanted:
        sample = lasting_sample(unwanted, _MOST_OTHERS, seed)
        made = replace(made, others=_new_photos(sample, made, "--others"))
        if not made.others:
            raise InputError(f"--others {others} holds only the classes' own photos. Give others.")
        check_others(made.others)
    return made


def _own_splits(dataset: Dataset, seed: int) -> Sequence[PhotoSet]:
    splits = {name: without_broken(photos) for name, photos in dataset.labelled.items()}
    copies = {straddle.photo for straddle in report_straddling(splits)}
    train, *others = (
        photos.subset(n for n, photo in enumerate(photos.photos) if photo not in copies)
        for photos in splits.values()
    )
    if copies:
        progress.note("Each of those is left out of the later split.")
    if len(others) == 2:
        return train, *others
    # Photos that choose a checkpoint can't also score it, so validation comes out of training.
    return *split(train, DEFAULT_SHARES[:2], seed, lasting=True), *others


def _check_classes(train: PhotoSet) -> None:
    present = {photo.label for photo in train.photos}
    if absent := [name for label, name in enumerate(train.classes) if label not in present]:
        others = f" and {len(absent) - 1:,} more" if len(absent) > 1 else ""
        raise InputError(
            f"Class {absent[0]!r}{others} has no usable photo to train on. Add photos, or remove "
            "the class."
        )


def _new_photos(extra: PhotoSet, parts: Partition, option: str) -> tuple[Photo, ...]:
    """The extra photos that aren't copies of a labelled one, least of all a held-out one."""
    sets = {"train": parts.train, "val": parts.validation, "test": parts.held_out}
    sets["extra"] = without_broken(extra)
    copies = {found.photo for found in straddling(sets) if found.split == "extra"}
    if copies:
        progress.note(f"Left out {len(copies):,} {option} photos that copy labelled ones.")
    return tuple(replace(p, label=None) for p in sets["extra"].photos if p not in copies)
