"""Matching a dataset's classes to a model's outputs."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mobileflower import progress
from mobileflower.data.labels.class_names import NAME_MAP
from mobileflower.data.layouts import oxford
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError

Matches = list[int | None]


def relabelled(photos: PhotoSet, labels: Sequence[str]) -> PhotoSet:
    """The photos of the classes that the model knows, labelled with its output indices."""
    if not photos.classes or photos.classes == tuple(labels):
        return photos
    matches = match_classes(photos, labels)
    unknown = [name for name, match in zip(photos.classes, matches, strict=True) if match is None]
    kept = tuple(
        replace(photo, label=matches[photo.label])
        for photo in photos.photos
        if photo.label is not None and matches[photo.label] is not None
    )
    if not kept:
        numbered = all(map(str.isdecimal, photos.classes))
        remedy = f"Name the numbers in a {NAME_MAP} beside them" if numbered else "Rename them"
        if all(map(str.isdecimal, labels)):
            remedy = "Name the float model's outputs with --labels"
        raise InputError(
            f"The classes of {photos.description} ({_few(photos.classes)}) aren't among the "
            f"model's labels ({_few(labels)}). {remedy}, or give other photos."
        )
    if unknown:
        progress.note(
            f"Left out {len(photos) - len(kept):,} photos of classes that the model lacks: "
            f"{_few(unknown)}."
        )
    return PhotoSet(kept, tuple(labels), photos.description, skipped=photos.skipped)


def match_classes(photos: PhotoSet, labels: Sequence[str]) -> Matches:
    """For each of the set's classes, the model's output for it, or None."""
    keys = photos.class_keys or photos.classes
    if all(map(str.isdecimal, labels)):
        matches = _by_name(keys, labels)
        # Numbers that only partly overlap are counted from different starts.
        return matches if None not in matches else [None] * len(keys)
    if all(map(str.isdecimal, photos.classes)):
        return _by_number(photos, labels)
    return _by_name(photos.classes, labels)


def _by_number(photos: PhotoSet, labels: Sequence[str]) -> Matches:
    """Numbered classes against named outputs, in the cases that have only one reading."""
    numbers = [int(name) for name in photos.classes]
    if photos.numbered_by_output and max(numbers) < len(labels):
        return list(numbers)
    if set(photos.classes) == set(oxford.NUMBERS) and set(labels) == set(oxford.SPECIES):
        return _by_name([oxford.SPECIES[number - 1] for number in numbers], labels)
    # With "10" sorted before "2", the outputs could follow either order.
    if len(numbers) == len(labels) and numbers == sorted(numbers):
        return list(range(len(labels)))
    return [None] * len(numbers)


def _by_name(names: Sequence[str], labels: Sequence[str]) -> Matches:
    """Exact names first, then ever looser spellings, as long as only one label has it."""
    matches: Matches = [None] * len(names)
    as_is, plain = (lambda name: {name}), (lambda name: {_plain(name)})
    for of_name, of_label in ((as_is, as_is), (plain, plain), (plain, _plurals), (_plurals, plain)):
        outputs = defaultdict(set)
        for output, label in enumerate(labels):
            for spelling in of_label(label):
                outputs[spelling].add(output)
        taken = set(matches)
        for index, name in enumerate(names):
            found = {output for spelling in of_name(name) for output in outputs[spelling]}
            if matches[index] is None and len(found) == 1 and found.isdisjoint(taken):
                matches[index] = found.pop()
    return matches


def _plain(name: str) -> str:
    if name.isdecimal():
        return str(int(name))
    folded = unicodedata.normalize("NFKC", name).casefold()
    # Punctuation between digits is part of a number.
    return re.sub(r"(?<!\d)[\s_\-.,'’?]+|[\s_\-.,'’?]+(?!\d)", "", folded)


def _plurals(name: str) -> set[str]:
    """Enough of English for "rose", "daisy" and "iris" to meet their plurals."""
    plain = _plain(name)
    if plain.endswith(("s", "x", "ch", "sh")):
        return {f"{plain}es"}
    return {f"{plain}s", re.sub("y$", "ies", plain)}


def _few(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")
