"""Each vector's nearest neighbour, at a cost that grows in step with the number of vectors.

A small set is searched exactly. A large one is sorted along random hyperplanes, several times over,
and only vectors that land in one block are compared. Very similar vectors nearly always do.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]
Floats = NDArray[np.float32]

_EXACT_UP_TO = 12_000
_ROWS_AT_ONCE = 256
_BLOCK, _ROUNDS, _PLANES = 512, 24, 24


class Neighbours:
    """Nearness is the dot product of two directions, less the squared distance of their places."""

    def __init__(self, directions: Floats, places: Floats) -> None:
        squares = (places**2).sum(1, keepdims=True)
        self._queries = np.hstack([directions, 2 * places, -squares, -np.ones_like(squares)])
        self._keys = np.hstack([directions, places, np.ones_like(squares), squares])
        self._blocks = list(_blocks(directions))

    def nearest(self, asking: NDArray[np.bool_], groups: Indices) -> tuple[Indices, Floats]:
        """For each vector that is `asking`, its nearest in another group, and how near that is."""
        found = np.arange(len(asking))
        nearness = np.full(len(asking), -np.inf, np.float32)
        for block in self._blocks:
            keys, askers = self._keys[block].T, block[asking[block]]
            for start in range(0, len(askers), _ROWS_AT_ONCE):
                rows = askers[start : start + _ROWS_AT_ONCE]
                scores = self._queries[rows] @ keys
                scores[groups[rows, None] == groups[block]] = -np.inf
                best = scores.argmax(1)
                score = scores[np.arange(len(rows)), best]
                better = score > nearness[rows]
                found[rows[better]], nearness[rows[better]] = block[best[better]], score[better]
        return found, nearness


def _blocks(directions: Floats) -> Iterator[Indices]:
    count, width = directions.shape
    if count <= _EXACT_UP_TO:
        yield np.arange(count)
        return
    random = np.random.default_rng(0)
    for _ in range(_ROUNDS):
        sides = directions @ random.standard_normal((width, _PLANES), np.float32) > 0
        order = np.argsort(sides @ (1 << np.arange(_PLANES)), kind="stable")
        yield from np.array_split(order, count // _BLOCK)
