"""A photo's look: 20 bytes that its copies share, from which no picture can be made.

A look is the signs of the 12x12 lowest frequencies of the photo's central nine tenths, and its
tint. A photo that is compared with one still has its frequencies' strengths, so the faint ones,
whose signs a JPEG encoder may change, count for little.

Looks are indexed by many bands of 16 signs. A photo looks itself up only in the few bands where its
own frequencies are strongest, once for each pose and zoom, so the cost doesn't grow with the index.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from mobileflower.data.duplicates.finding import Thumbnails, unpacked
from mobileflower.data.duplicates.neighbours import Floats, Indices

# Run and export folders store looks, so these three can't change.
LOOK_BYTES = 20
_FREQUENCIES = 12
_WINDOW = 0.9

_SIGNS = _FREQUENCIES**2
# Either photo may be the one with a border cut off.
_ZOOMS = (1, 1.08, 0.93)
# Copies agree by about 0.98, and two shots of one object from one place by up to about 0.8.
_SAME = 0.85
_MOST_SIGNS_APART = 36
_MOST_TINT_APART = 30
# A blank, a gradient or a plain shape has too few strong frequencies to tell it from others.
_FAINTEST, _FEWEST_STRONG = 200, 45
_BANDS, _BAND_BITS, _BANDS_TRIED = 32, 16, 4
# Frames from a still camera crowd into a few entries, any of which will do.
_MOST_IN_ENTRY = 64
_CHUNK = 1024

_down, _across = np.divmod(np.arange(_SIGNS), _FREQUENCIES)
_TRANSPOSED = _across * _FREQUENCIES + _down
# The signs that each flip changes: none, left to right, top to bottom, both.
_FLIPS = np.stack([0 * _down, _across, _down, _across + _down]) % 2 == 1


def looks_of(signatures: Sequence[bytes]) -> list[bytes | None]:
    """None for a photo that is too plain to have one."""
    looks: list[bytes | None] = []
    for start in range(0, len(signatures), _CHUNK):
        thumbnails, colours = unpacked(signatures[start : start + _CHUNK])
        spectra = _spectra(thumbnails, 1)
        rows = np.hstack([np.packbits(spectra > 0, axis=1), _tints(colours).view(np.uint8)])
        distinct = np.abs(spectra).sum(1) >= _FEWEST_STRONG
        looks += [row.tobytes() if ok else None for row, ok in zip(rows, distinct, strict=True)]
    return looks


class LookIndex:
    def __init__(self, looks: Sequence[bytes]) -> None:
        rows = np.frombuffer(b"".join(looks), np.uint8).reshape(len(looks), LOOK_BYTES)
        self._tints = rows[:, -2:].view(np.int8).astype(np.int16)
        self._signs = np.unpackbits(rows[:, :-2], axis=1).view(np.bool_)
        self._words = _words(self._signs)
        random = np.random.default_rng(0)
        self._bands = 1 + np.argsort(random.random((_BANDS, _SIGNS - 1)))[:, :_BAND_BITS]
        self._in_band = np.zeros((_SIGNS, _BANDS), np.float32)
        self._in_band[self._bands, np.arange(_BANDS)[:, None]] = 1
        self._flipped_keys = _keys(_FLIPS[:, self._bands])
        keys = _keys(self._signs[:, self._bands]).T
        self._order = np.argsort(keys, kind="stable").ravel()
        entries = keys + (np.arange(_BANDS)[:, None] << _BAND_BITS)
        self._sizes = np.bincount(entries.ravel(), minlength=_BANDS << _BAND_BITS)
        self._ends = self._sizes.cumsum()

    def matches(
        self, signatures: Sequence[bytes]
    ) -> Iterator[tuple[Indices, Indices, NDArray[np.bool_]]]:
        """In batches: a photo, a look that it has, and whether only once flipped or turned."""
        with threadpool_limits(1, "blas"):
            for start in range(0, len(signatures), _CHUNK):
                thumbnails, colours = unpacked(signatures[start : start + _CHUNK])
                for zoom in _ZOOMS:
                    spectra = _spectra(thumbnails, zoom)
                    for posed in (spectra, spectra[:, _TRANSPOSED]):
                        photos, flips, looks = self._alike(posed, _tints(colours))
                        yield start + photos, looks, (flips > 0) | (posed is not spectra)

    def _alike(self, spectra: Floats, tints: NDArray[np.int8]) -> tuple[Indices, Indices, Indices]:
        signs, strengths = spectra > 0, np.abs(spectra)
        photos, flips, looks = self._candidates(signs, strengths)
        flipped = _words(signs)[:, :, None] ^ _words(_FLIPS)[:, None]
        places = photos * len(_FLIPS) + flips
        apart = sum(
            np.bitwise_count(ours.ravel()[places] ^ theirs[looks])
            for ours, theirs in zip(flipped, self._words, strict=True)
        )
        near = np.flatnonzero(np.less_equal(apart, _MOST_SIGNS_APART))
        photos, flips, looks = photos[near], flips[near], looks[near]
        differing = signs[photos] ^ _FLIPS[flips] ^ self._signs[looks]
        against = (strengths[photos] * differing).sum(1) / strengths.sum(1)[photos]
        tinted_alike = np.abs(tints[photos] - self._tints[looks]).max(1) <= _MOST_TINT_APART
        same = (1 - 2 * against >= _SAME) & tinted_alike
        return photos[same], flips[same], looks[same]

    def _candidates(
        self, signs: NDArray[np.bool_], strengths: Floats
    ) -> tuple[Indices, Indices, Indices]:
        photos = np.flatnonzero(strengths.sum(1) >= _FEWEST_STRONG / 2)
        doubt = np.exp(-6 * strengths[photos]) @ self._in_band
        bands = np.argpartition(doubt, _BANDS_TRIED)[:, :_BANDS_TRIED]
        keys = _keys(signs[photos[:, None, None], self._bands[bands]])
        entries = ((keys ^ self._flipped_keys[:, bands]) + (bands << _BAND_BITS)).ravel()
        sizes = np.minimum(self._sizes[entries], _MOST_IN_ENTRY)
        asked = np.repeat(np.arange(len(entries)), sizes)
        places = (self._ends[entries] - sizes.cumsum())[asked] + np.arange(len(asked))
        flips, rows = np.divmod(asked // _BANDS_TRIED, max(len(photos), 1))
        return photos[rows], flips, self._order[places]


def _spectra(thumbnails: Thumbnails, zoom: float) -> Floats:
    """Cosine transforms from -1 to 1, evened out so that no few frequencies decide."""
    side, window, frequency = thumbnails.shape[1], _WINDOW * zoom, np.arange(_FREQUENCIES)
    places = ((np.arange(side) + 0.5) / side - 0.5) / window + 0.5
    inside = (np.minimum(places, 1 - places) * side * window + 0.5).clip(0, 1)
    waves = np.cos(np.pi * np.outer(frequency, places)) * inside
    # The window's edge cuts through pixels, which would let brightness into every frequency.
    waves[1:] -= waves[1:].sum(1, keepdims=True) * inside / inside.sum()
    basis = waves.astype(np.float32)
    spectra = (basis @ thumbnails.astype(np.float32) @ basis.T).reshape(-1, _SIGNS)
    spectra *= np.hypot(_down, _across).astype(np.float32) ** 1.5
    return (spectra / np.maximum(np.abs(spectra).mean(1, keepdims=True), _FAINTEST)).clip(-1, 1)


def _tints(colours: Floats) -> NDArray[np.int8]:
    return (colours[:, ::2] - colours[:, 1:2]).clip(-127, 127).astype(np.int8, order="C")


def _keys(bits: NDArray[np.bool_]) -> NDArray[np.uint16]:
    return np.packbits(np.ascontiguousarray(bits).ravel()).view(np.uint16).reshape(bits.shape[:-1])


def _words(signs: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """`[3, N]` words that hold the signs."""
    padded = np.zeros((len(signs), 24), np.uint8)
    padded[:, : _SIGNS // 8] = np.packbits(signs, axis=1)
    return np.ascontiguousarray(padded.view(np.uint64).T)
