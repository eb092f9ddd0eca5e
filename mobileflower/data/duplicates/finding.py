"""Finding copies of a photo: saved again, resized, brightened, slightly cropped, flipped or turned.

A signature is a 24x24 grey thumbnail and a mean colour. A photo's likeliest copy is the one nearest
in low frequencies and in tint. The two are copies if their detail agrees once they are aligned.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from threadpoolctl import threadpool_limits

from mobileflower import progress
from mobileflower.data.duplicates.alignment import aligned_similarity
from mobileflower.data.duplicates.neighbours import Floats, Indices, Neighbours
from mobileflower.data.photos.decoding import map_photos, thumbnail_of
from mobileflower.data.photos.sets import Photo, PhotoSet

_SIDE = 24
_FREQUENCIES = 7
# Edited copies score about 0.9, and shots taken moments apart often pass too.
_SAME_DETAIL = 0.8
_WORTH_ALIGNING = 0.5
# Tints this many levels apart take 1 from a pair's nearness.
_TINT_LEVELS = 60
_CHUNK = 512
_NAMED = 10

Thumbnails = NDArray[np.uint8]


@dataclass(frozen=True)
class Straddle:
    """A photo that has a copy in an earlier split."""

    photo: Photo
    split: str
    copy: Photo
    copy_split: str


@dataclass(frozen=True)
class Copies:
    """For each photo, the index of the first photo that it is a copy of, or its own."""

    upright: Indices
    """Leaving out the copies that are flipped or turned."""
    any_pose: Indices


def signature_of(photo: Photo) -> bytes:
    return photo.signature or image_signature(thumbnail_of(photo, _SIDE))


def signatures_of(photos: Sequence[Photo]) -> list[bytes]:
    """Only the photos that weren't screened are decoded."""
    if all(photo.signature for photo in photos):
        return list(map(signature_of, photos))
    decoded = map_photos(signature_of, photos)
    return list(progress.track(decoded, "Looking for duplicates", len(photos)))


def image_signature(image: Image.Image) -> bytes:
    thumbnail = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    colour = thumbnail.resize((1, 1), Image.Resampling.BOX)
    return thumbnail.convert("L").tobytes() + colour.tobytes()


def unpacked(signatures: Sequence[bytes]) -> tuple[Thumbnails, Floats]:
    """The thumbnails and the mean colours."""
    values = np.frombuffer(b"".join(signatures), np.uint8).reshape(len(signatures), -1)
    return values[:, :-3].reshape(-1, _SIDE, _SIDE), values[:, -3:].astype(np.float32)


def duplicate_groups(photos: Sequence[Photo]) -> Indices:
    """For each photo, the index of the first photo that it is a copy of, or its own."""
    return find_copies(photos).any_pose


def find_copies(photos: Sequence[Photo]) -> Copies:
    signatures = signatures_of(photos)
    groups = np.arange(len(photos))
    if not photos:
        return Copies(groups, groups)
    first: dict[bytes, int] = {}
    _join(
        groups, groups.copy(), np.array([first.setdefault(s, i) for i, s in enumerate(signatures)])
    )
    thumbnails, colours = unpacked(signatures)
    tints = (colours - colours.mean(1, keepdims=True)) / _TINT_LEVELS
    # These products are small, and on a busy machine BLAS's threads spend their time waiting.
    with threadpool_limits(1, "blas"):
        spectra = _spectra(thumbnails)
        _join_copies(groups, thumbnails, spectra, tints)
        upright = groups.copy()
        # Twice, because a pose is uncertain when the frequencies that choose it are faint.
        for even in (0, 2):
            posed = _in_standard_pose(thumbnails, spectra[:, even, 1], spectra[:, 1, even])
            _join_copies(groups, posed, _spectra(posed), tints)
    return Copies(upright, groups)


def straddling(splits: Mapping[str, PhotoSet]) -> list[Straddle]:
    """The photos whose copies lie in an earlier split, in the order that `splits` has.

    A flipped or turned copy in another class gives no answer away, so it doesn't count.
    """
    placed = [(photo, split) for split, photos in splits.items() for photo in photos.photos]
    copies = find_copies([photo for photo, _ in placed])
    first_in_class: dict[tuple[int, str | None], int] = {}
    found = []
    for index, (photo, split) in enumerate(placed):
        group, classes = int(copies.any_pose[index]), splits[split].classes
        name = classes[photo.label] if classes and photo.label is not None else None
        same_class = first_in_class.setdefault((group, name), index)
        unlabelled = first_in_class.get((group, None), index)
        first = min(same_class, unlabelled, int(copies.upright[index])) if name else group
        if placed[first][1] != split:
            found.append(Straddle(photo, split, *placed[first]))
    return found


def report_straddling(splits: Mapping[str, PhotoSet], only: str | None = None) -> list[Straddle]:
    """Find the copies that cross the user's own splits, or into `only` one, and name them."""
    found = [straddle for straddle in straddling(splits) if only in (None, straddle.split)]
    if found:
        progress.note(f"Photos with a copy in another split, which flatters scores: {len(found):,}")
    for straddle in found[:_NAMED]:
        progress.note(
            f"  {straddle.photo.name} ({straddle.split}) is like "
            f"{straddle.copy.name} ({straddle.copy_split})"
        )
    if len(found) > _NAMED:
        progress.note(
            f"  and {len(found) - _NAMED:,} more; `mobileflower evaluate --json` lists all"
        )
    return found


def _join_copies(groups: Indices, thumbnails: Thumbnails, spectra: Floats, tints: Floats) -> None:
    """Try each photo's nearest outsider. One that proves a copy earns it another try."""
    neighbours = Neighbours(spectra.reshape(len(spectra), -1), tints)
    asking = np.ones(len(groups), np.bool_)
    while asking.any():
        found, nearness = neighbours.nearest(asking, groups)
        asking = nearness >= _WORTH_ALIGNING
        candidates = np.flatnonzero(asking)
        for start in range(0, len(candidates), _CHUNK):
            rows = candidates[start : start + _CHUNK]
            pairs = thumbnails[rows].astype(np.float32), thumbnails[found[rows]].astype(np.float32)
            asking[rows] = aligned_similarity(*pairs) >= _SAME_DETAIL
        _join(groups, np.flatnonzero(asking), found[asking])


def _spectra(thumbnails: Thumbnails) -> Floats:
    """Unit-length cosine transforms, evened out: a photo's strength falls as 1 / frequency."""
    frequency = np.arange(_FREQUENCIES)
    basis = np.cos(np.pi * np.outer(frequency, np.arange(_SIDE) + 0.5) / _SIDE).astype(np.float32)
    basis[0] *= 0.5**0.5
    chunks = np.array_split(thumbnails, len(thumbnails) // _CHUNK + 1)
    spectra = np.concatenate([basis @ chunk.astype(np.float32) @ basis.T for chunk in chunks])
    spectra *= np.hypot(*np.meshgrid(frequency, frequency)).astype(np.float32)
    # The floor leaves a blank photo, which has only rounding noise, near to nothing.
    spectra /= np.maximum(np.linalg.norm(spectra, axis=(1, 2), keepdims=True), _SIDE**2)
    return spectra


def _in_standard_pose(thumbnails: Thumbnails, across: Floats, down: Floats) -> Thumbnails:
    """Flip and transpose each thumbnail so that all eight poses of a photo come out alike.

    A flip negates one of `across` and `down`, and a transpose swaps them.
    """
    posed, tall = thumbnails.copy(), np.abs(across) < np.abs(down)
    posed[across < 0] = posed[across < 0, :, ::-1]
    posed[down < 0] = posed[down < 0, ::-1]
    posed[tall] = posed[tall].transpose(0, 2, 1)
    return posed


def _join(groups: Indices, left: Indices, right: Indices) -> None:
    """Merge the groups of each pair, leaving every photo pointing at its group's first."""
    while (apart := groups[left] != groups[right]).any():
        left, right = groups[left[apart]], groups[right[apart]]
        np.minimum.at(groups, np.maximum(left, right), np.minimum(left, right))
        while ((further := groups[groups]) != groups).any():
            groups[:] = further
