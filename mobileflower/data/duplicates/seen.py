"""Remembering which photos a model has seen, without keeping the photos."""

from collections.abc import Sequence

from mobileflower.data.photos.decoding import map_photos
from mobileflower.data.photos.sets import Photo


def marks_of(photos: Sequence[Photo]) -> frozenset[str]:
    """Strings without white space, which run and export folders store."""
    return frozenset(map_photos(Photo.digest, photos))


def recognised(photos: Sequence[Photo], marks: frozenset[str]) -> list[bool]:
    """Whether each photo is one of those that were marked."""
    if not marks:
        return [False] * len(photos)
    return [digest in marks for digest in map_photos(Photo.digest, photos)]
