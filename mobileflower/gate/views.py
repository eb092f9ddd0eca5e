"""Other views of a photo. Each is as likely to come from a camera, and draws int8's noise anew."""

import numpy as np
from PIL import Image

from mobileflower.data.photos.preprocessing import Pixels

# The part of the picture that is kept, as left, top, right and bottom, and whether it is mirrored.
_VIEWS = (
    ((0.0, 0.0, 1.0, 1.0), False),
    ((0.0, 0.15, 0.85, 1.0), True),
    ((0.15, 0.0, 1.0, 0.85), False),
    ((0.0, 0.0, 1.0, 1.0), True),
)
MOST_VIEWS = len(_VIEWS)


def view(pixels: Pixels, number: int) -> Pixels:
    """Of `[N, H, W, 3]` pixels. View 0 is the photos themselves."""
    if not number:
        return pixels
    (kept, mirrored), size = _VIEWS[number], pixels.shape[2:0:-1]
    box = kept[0] * size[0], kept[1] * size[1], kept[2] * size[0], kept[3] * size[1]
    cut = [Image.fromarray(photo).resize(size, Image.Resampling.BICUBIC, box) for photo in pixels]
    return np.stack([np.asarray(each)[:, :: -1 if mirrored else 1] for each in cut])
