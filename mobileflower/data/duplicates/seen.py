"""Remembering which photos a model has seen, without keeping the photos.

A photo has up to two marks. Its digest names its exact bytes, and is all that folders of format
version 1 hold. Its look follows "look:", or "upright:" if a turned copy would be of another class.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from mobileflower.data.duplicates.finding import signatures_of
from mobileflower.data.duplicates.looks import LOOK_BYTES, LookIndex, looks_of
from mobileflower.data.photos.decoding import digests_of
from mobileflower.data.photos.sets import Photo

_ANY_POSE, _UPRIGHT = "look:", "upright:"
_LOOK = re.compile(f"({_ANY_POSE}|{_UPRIGHT})([0-9a-f]{{{2 * LOOK_BYTES}}})")
# A few turned copies in another class are only wrong labels.
_TURNED_SHARE, _FEWEST_TURNED = 0.25, 3


def marks_of(photos: Sequence[Photo]) -> frozenset[str]:
    """Strings without white space, which run and export folders store."""
    signatures = signatures_of(photos)
    looks = looks_of(signatures)
    turned = _turned(photos, signatures, looks)
    return frozenset(digests_of(photos)) | {
        (_UPRIGHT if photo.label in turned else _ANY_POSE) + look.hex()
        for photo, look in zip(photos, looks, strict=True)
        if look
    }


def recognised(photos: Sequence[Photo], marks: frozenset[str]) -> list[bool]:
    """Whether each photo is one of those that were marked, or a copy of one."""
    if not marks:
        return [False] * len(photos)
    known = np.array([digest in marks for digest in digests_of(photos)], np.bool_)
    others = np.flatnonzero(~known)
    stored = sorted(match.groups() for match in map(_LOOK.fullmatch, marks) if match)
    if stored and len(others):
        index = LookIndex([bytes.fromhex(look) for _, look in stored])
        any_pose = np.array([kind == _ANY_POSE for kind, _ in stored])
        signatures = signatures_of([photos[n] for n in others.tolist()])
        for found, looks, posed in index.matches(signatures):
            known[others[found[any_pose[looks] | ~posed]]] = True
    return known.tolist()


def turned_classes(photos: Sequence[Photo]) -> set[int]:
    """The labels whose photos are another class's photos, mirrored or turned."""
    signatures = signatures_of(photos)
    return _turned(photos, signatures, looks_of(signatures))


def _turned(
    photos: Sequence[Photo], signatures: list[bytes], looks: list[bytes | None]
) -> set[int]:
    sizes = Counter(photo.label for photo in photos)
    if None in sizes or len(sizes) < 2 or not any(looks):
        return set()
    labels = np.array([photo.label for photo in photos])
    indexed = labels[[look is not None for look in looks]]
    twinned = np.zeros(len(photos), np.bool_)
    for found, twins, posed in LookIndex(list(filter(None, looks))).matches(signatures):
        twinned[found[posed & (labels[found] != indexed[twins])]] = True
    counts = Counter(labels[twinned].tolist())
    return {n for n in counts if counts[n] >= max(_FEWEST_TURNED, _TURNED_SHARE * sizes[n])}
