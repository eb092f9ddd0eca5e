"""What every model has, whether it is a PyTorch network or an exported file."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.photos.preprocessing import Pixels, Preprocessing
from mobileflower.data.photos.sets import PhotoSet

type Probabilities = NDArray[np.float32]
"""`[photos, classes]`."""


class Model(Protocol):
    arch: str
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    calibration: PhotoSet | None = None
    held_out: PhotoSet | None = None
    """Photos that played no part in training, calibration or selection."""
    trained_on: frozenset[str] = frozenset()
    """Digests of the photos that training or selection saw, where that is known."""

    def probabilities(self, pixels: Pixels) -> Probabilities:
        """Of `[N, H, W, 3]` raw pixels."""
