"""The usual ways to normalise pixels, and how a file that doesn't state its own gives it away."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.photos.preprocessing import Preprocessing

type Settings = dict[str, Any]
"""Some fields of `Preprocessing`."""
type Arithmetic = tuple[str, NDArray[Any]]
"""One of "add", "sub", "mul" and "div", with its constant."""


def normalising(mean: Any, std: Any) -> Settings:
    """From one value or three, on the 0 to 255 scale."""
    thirds = (np.resize(np.asarray(values, float) / 255 + 0, 3).tolist() for values in (mean, std))
    return dict(zip(("mean", "std"), map(tuple, thirds), strict=True))


RAW = normalising(0, 1)
ZERO_TO_ONE = normalising(0, 255)
CENTRED = normalising(127.5, 127.5)
IMAGENET = {"mean": Preprocessing().mean, "std": Preprocessing().std}
CAFFE = normalising((103.939, 116.779, 123.68), 1) | {"channels": "bgr"}

# A layer that is given 0 to 255 has weights about a hundred times smaller than any other.
_SMALL_FILTER = 0.04


def from_first_layers(steps: Iterable[Arithmetic], filters: NDArray[Any] | None) -> Settings | None:
    """What a network expects, by the arithmetic that it starts with and its first filters."""
    gain, black = np.ones(1), np.zeros(1)
    for kind, constant in steps:
        value = np.mean(constant, dtype=float)
        if kind in ("add", "sub"):
            black = black + (value if kind == "add" else -value)
        elif value:
            factor = value if kind == "mul" else 1 / value
            gain, black = gain * factor, black * factor
    # Converters fold a division by 255 into the first filters.
    shrinks = filters is not None and (
        np.median(np.linalg.norm(filters.reshape(len(filters), -1).astype(float), axis=1))
        < _SMALL_FILTER
    )
    if 0 < abs(gain) < 0.05 or (abs(gain) < 1.5 and (black < -20 or shrinks)):
        return RAW
    return ZERO_TO_ONE if black < -0.2 or abs(gain) > 50 else None


def from_range(low: float, high: float) -> Settings:
    """What a quantized input expects, by the least and the greatest value that it can hold."""
    for usual in (IMAGENET, CAFFE):
        black, white = ((level - np.array(usual["mean"])) / usual["std"] for level in (0, 1))
        if np.allclose((low, high), (black.min(), white.max()), rtol=0.04):
            return usual
    step = (high - low) / 255
    return normalising(-low / step, 1 / step)
