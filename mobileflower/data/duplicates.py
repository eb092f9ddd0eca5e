"""Finding copies of a photo: saved again, resized, brightened, slightly cropped, flipped or turned.

A signature is a 16x16 grey thumbnail and a mean colour. Two photos are copies when their
thumbnails' low frequencies, weighted so that each counts about equally, point the same way, and
their tints agree. Large sets are sorted along random hyperplanes, several times over, and only
neighbours are compared, so the work grows in step with the number of photos.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mobileflower import progress
from mobileflower.data.decoding import map_photos, open_photo
from mobileflower.data.photos import Photo, PhotoSet

_SIDE = 16
_FREQUENCIES = 8
_SIMILARITY = 0.9
_TINT_LEVELS = 12
_ALL_PAIRS_UP_TO = 4096
_BLOCK, _ROUNDS = 512, 16

Indices = NDArray[np.intp]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Straddle:
    """A photo that has a copy in an earlier split."""

    photo: Photo
    split: str
    copy: Photo
    copy_split: str


def signature_of(photo: Photo) -> bytes:
    if photo.signature:
        return photo.signature
    thumbnail = open_photo(photo, 10).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    colour = thumbnail.resize((1, 1), Image.Resampling.BOX)
    return thumbnail.convert("L").tobytes() + colour.tobytes()


def duplicate_groups(photos: Sequence[Photo]) -> Indices:
    """For each photo, the index of the first photo that it is a copy of, or its own."""
    if all(photo.signature for photo in photos):
        signatures = list(map(signature_of, photos))
    else:
        decoded = map_photos(signature_of, photos)
        signatures = list(progress.track(decoded, "Looking for duplicates", len(photos)))
    first: dict[bytes, int] = {}
    groups = np.array([first.setdefault(s, i) for i, s in enumerate(signatures)], np.intp)
    distinct = np.array(list(first.values()), np.intp)
    values = np.frombuffer(b"".join(first), np.uint8).reshape(-1, _SIDE**2 + 3)
    tints = values[:, -3:] - values[:, -3:].mean(1, keepdims=True)
    spectra = _spectra(values[:, :-3].reshape(-1, _SIDE, _SIDE))
    for view in (spectra, _in_standard_pose(spectra)):
        for left, right in _similar_pairs(view.reshape(-1, _FREQUENCIES**2)):
            alike = np.abs(tints[left] - tints[right]).max(1) <= _TINT_LEVELS
            _join(groups, distinct[left[alike]], distinct[right[alike]])
    return groups


def straddling(splits: Mapping[str, PhotoSet]) -> list[Straddle]:
    """The photos whose copies lie in an earlier split, in the order that `splits` has."""
    placed = [(photo, split) for split, photos in splits.items() for photo in photos.photos]
    groups = duplicate_groups([photo for photo, _ in placed])
    return [
        Straddle(photo, split, *placed[first])
        for (photo, split), first in zip(placed, groups.tolist(), strict=True)
        if placed[first][1] != split
    ]


def report_straddling(splits: Mapping[str, PhotoSet]) -> list[Straddle]:
    """Find the copies that cross the user's own splits, and name them on standard error."""
    found = straddling(splits)
    if found:
        progress.note(f"{len(found)} photos have a copy in another split, which flatters scores:")
    for straddle in found:
        progress.note(
            f"  {straddle.photo.name} ({straddle.split}) is like "
            f"{straddle.copy.name} ({straddle.copy_split})"
        )
    return found


def _spectra(thumbnails: NDArray[np.uint8]) -> Floats:
    """Unit-length cosine transforms. A photo's strength at a frequency falls as 1 / frequency."""
    frequency = np.arange(_FREQUENCIES)
    basis = np.cos(np.pi * np.outer(frequency, np.arange(_SIDE) + 0.5) / _SIDE).astype(np.float32)
    basis[0] *= 0.5**0.5
    spectra = basis @ thumbnails.astype(np.float32) @ basis.T
    spectra *= np.hypot(*np.meshgrid(frequency, frequency)).astype(np.float32)
    # The floor leaves a blank photo, which has only rounding noise, similar to nothing.
    spectra /= np.maximum(np.linalg.norm(spectra, axis=(1, 2), keepdims=True), _SIDE**2)
    return spectra


def _in_standard_pose(spectra: Floats) -> Floats:
    """Flip and transpose each photo so that all eight of its poses give the same spectrum."""
    across, down = spectra[:, :1, 1:2], spectra[:, 1:2, :1]
    mirror = (-1) ** np.arange(_FREQUENCIES, dtype=np.float32)
    posed = spectra * np.where(across < 0, mirror, 1) * np.where(down < 0, mirror[:, None], 1)
    return np.where(np.abs(across) < np.abs(down), posed.transpose(0, 2, 1), posed)


def _similar_pairs(vectors: Floats) -> Iterator[tuple[Indices, Indices]]:
    for rows, columns in _neighbourhoods(vectors):
        close = np.flatnonzero(vectors[rows] @ vectors[columns].T >= _SIMILARITY)
        left, right = rows[close // len(columns)], columns[close % len(columns)]
        yield left[left < right], right[left < right]


def _neighbourhoods(vectors: Floats) -> Iterator[tuple[Indices, Indices]]:
    count = len(vectors)
    if count <= _ALL_PAIRS_UP_TO:
        for start in range(0, count, _BLOCK):
            yield np.arange(start, min(start + _BLOCK, count)), np.arange(start, count)
        return
    random = np.random.default_rng(0)
    for _ in range(_ROUNDS):
        sides = vectors @ random.standard_normal((vectors.shape[1], 24), np.float32) > 0
        order = np.argsort(sides @ (1 << np.arange(24)), kind="stable")
        for block in np.array_split(order, count // _BLOCK):
            yield block, block


def _join(groups: Indices, left: Indices, right: Indices) -> None:
    """Merge the groups of each pair, leaving every photo pointing at its group's first."""
    while (apart := groups[left] != groups[right]).any():
        left, right = groups[left[apart]], groups[right[apart]]
        np.minimum.at(groups, np.maximum(left, right), np.minimum(left, right))
        while ((further := groups[groups]) != groups).any():
            groups[:] = further
