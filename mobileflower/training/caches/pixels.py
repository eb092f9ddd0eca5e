"""Training photos, decoded once into a file that the system pages in as memory allows."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mobileflower import progress
from mobileflower.data.photos.decoding import pixel_batches
from mobileflower.data.photos.preprocessing import SIZES, Pixels, Preprocessing
from mobileflower.data.photos.sets import Photo
from mobileflower.errors import InputError
from mobileflower.folders import cache_folder

# Crops of about half the area still have a stored pixel for each input pixel.
_CROP_MARGIN = 1.5


def with_room_to_crop(preprocessing: Preprocessing) -> Preprocessing:
    return replace(preprocessing, size=min(round(preprocessing.size * _CROP_MARGIN), SIZES[-1]))


def decoded_once(photos: Sequence[Photo], preprocessing: Preprocessing) -> Pixels:
    """`[N, size, size, 3]`. The file has no name, so it goes when the array or the process does."""
    folder, shape = cache_folder("pixels"), (len(photos), preprocessing.size, preprocessing.size, 3)
    batches = pixel_batches(photos, preprocessing, batch=1)
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            for pixels in progress.track(batches, "Decoding photos", len(photos)):
                file.write(pixels.tobytes())
            file.flush()
            return np.memmap(file, np.uint8, "r", shape=shape)
    except OSError as error:
        raise InputError(
            f"Can't keep {np.prod(shape) / 1e9:.1f} GB of decoded photos in {folder}: "
            f"{error.strerror}. Set MOBILEFLOWER_CACHE to a folder with room."
        ) from error
