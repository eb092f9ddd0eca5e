"""Whether two thumbnails show the same picture, once one is moved onto the other.

A few Gauss-Newton steps (Lucas and Kanade's method) find the affine warp between each pair. The
score is then the correlation of their fine detail, which different subjects of one outline lack.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
_STEPS = 3
_MARGIN = 2


def aligned_similarity(fixed: Floats, moving: Floats) -> Floats:
    """For `[N, S, S]` thumbnails, each pair's correlation of detail, up to 1."""
    count, side, _ = fixed.shape
    inner = (slice(None), slice(_MARGIN, -_MARGIN), slice(_MARGIN, -_MARGIN))
    grid = np.mgrid[_MARGIN : side - _MARGIN, _MARGIN : side - _MARGIN].astype(np.float32)
    places = grid.reshape(2, -1)
    basis = np.vstack([places / (side / 2) - 1, np.ones_like(places[:1])])
    fixed = (fixed - fixed[inner].mean((1, 2), keepdims=True)) / _spread(fixed[inner])
    target = fixed[inner]
    slopes = np.stack([slope[inner] for slope in np.gradient(fixed, axis=(1, 2))], 1)
    jacobian = (slopes.reshape(count, 2, 1, -1) * basis).reshape(count, 6, -1)
    curvature = jacobian @ jacobian.transpose(0, 2, 1) + np.eye(6, dtype=np.float32) / 100
    solver = np.linalg.inv(curvature) @ jacobian
    warp = np.zeros((count, 2, 3), np.float32)
    moved = moving[inner]
    for _ in range(_STEPS):
        error = (moved - moved.mean((1, 2), keepdims=True)) / _spread(moved) - target
        warp -= (solver @ error.reshape(count, -1, 1)).reshape(count, 2, 3)
        moved = _sampled(moving, places + warp @ basis).reshape(target.shape)
    first, second = _detail(target), _detail(moved)
    return (first * second / (_spread(first) * _spread(second))).mean((1, 2))


def _sampled(thumbnails: Floats, places: Floats) -> Floats:
    """Bilinear samples at `[N, 2, P]` rows and columns."""
    count, side, _ = thumbnails.shape
    places = places.clip(0, side - 1.001)
    whole = np.floor(places)
    down, across = (places - whole).transpose(1, 0, 2)
    corner = (whole[:, 0] * side + whole[:, 1]).astype(np.intp)
    corner += np.arange(count)[:, None] * side**2
    values = thumbnails.ravel()
    upper = values[corner] * (1 - across) + values[corner + 1] * across
    lower = values[corner + side] * (1 - across) + values[corner + side + 1] * across
    return upper * (1 - down) + lower * down


def _detail(pictures: Floats) -> Floats:
    """The steps between pixels, compressed so that the background counts as much as an outline."""
    steps = np.hstack([np.diff(pictures, axis=1), np.diff(pictures, axis=2).transpose(0, 2, 1)])
    detail = np.tanh(4 * steps / _spread(steps))
    return detail - detail.mean((1, 2), keepdims=True)


def _spread(pictures: Floats) -> Floats:
    return pictures.std((1, 2), keepdims=True) + np.float32(1e-6)
