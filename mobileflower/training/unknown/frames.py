"""The frames that a camera gives when it shows nothing: blank, dark and blurred ones."""

import numpy as np
from PIL import Image, ImageFilter

from mobileflower.data.photos.preprocessing import Pixels

KINDS = 3
_BRIGHTEST_DARK = 0.04
# As shares of the photo's height. Less than this is a soft photo, which should still be named.
_BLUR = 0.05, 0.15
_MOST_GRAIN = 3


def empty_frames(pixels: Pixels, seed: int) -> Pixels:
    """One for each photo, of each of the `KINDS` in turn."""
    random = np.random.default_rng(seed)

    def blank(photo: Pixels) -> np.ndarray:
        colour = random.uniform(0, 255) + random.normal(0, random.uniform(0, 80), 3)
        corners = colour + random.normal(0, random.uniform(0, 15), (2, 2, 1))
        shaded = Image.fromarray(corners.clip(0, 255).astype(np.uint8))
        return np.asarray(shaded.resize(photo.shape[1::-1], Image.Resampling.BILINEAR))

    def dark(photo: Pixels) -> np.ndarray:
        return photo * random.uniform(0, _BRIGHTEST_DARK)

    def blurred(photo: Pixels) -> np.ndarray:
        blur = ImageFilter.GaussianBlur(random.uniform(*_BLUR) * len(photo))
        return np.asarray(Image.fromarray(photo).filter(blur))

    frames = np.empty_like(pixels)
    for number, photo in enumerate(pixels):
        # Half have none, as from a camera that removes noise.
        grain = random.normal(0, max(0, random.uniform(-_MOST_GRAIN, _MOST_GRAIN)), photo.shape)
        frames[number] = (
            ((blank, dark, blurred)[number % KINDS](photo) + grain).round().clip(0, 255)
        )
    return frames
