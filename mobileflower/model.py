"""What every model has, whether it is a PyTorch network or an exported file."""

from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.photos.preprocessing import Pixels, Preprocessing
from mobileflower.data.photos.sets import PhotoSet

type Probabilities = NDArray[np.float32]
"""`[photos, classes]`."""
type Ending = Literal["softmax", "sigmoid", "open"]
"""What a photo's scores mean. After a softmax they add up to one. After sigmoids each is the chance
of its own label. "Open" ones add up to the chance that the photo shows any of the classes."""


class Model(Protocol):
    arch: str
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    ending: Ending = "softmax"
    calibration: PhotoSet | None = None
    held_out: PhotoSet | None = None
    """Photos that played no part in training, calibration or selection."""
    trained_on: frozenset[str] = frozenset()
    """Digests of the photos that training or selection saw, where that is known."""
    assumed: frozenset[str] = frozenset()
    """The settings, such as "size" and "mean", that neither the file nor the user stated."""

    def probabilities(self, pixels: Pixels) -> Probabilities:
        """Of `[N, H, W, 3]` raw pixels."""
