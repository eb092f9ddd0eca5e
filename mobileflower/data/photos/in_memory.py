"""Photos that a Python caller already holds: a file's bytes, PIL images and arrays."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mobileflower.data.photos.decoding import open_image
from mobileflower.data.photos.sets import Photo
from mobileflower.errors import InputError

type InMemory = bytes | bytearray | memoryview | Image.Image | NDArray[np.generic]

_CHANNELS = (1, 3, 4)


def photo_in_memory(given: InMemory, name: str) -> Photo:
    """`name` must tell it from the other photos of its set."""
    if isinstance(given, bytes | bytearray | memoryview):
        return Photo(Path(name), name, content=bytes(given))
    image = given if isinstance(given, Image.Image) else _image_of(np.asarray(given), name)
    if not (image.width and image.height):
        raise InputError(f"{name} has no pixels. Give a whole image.")
    plain = io.BytesIO()
    open_image(image, Photo(Path(name), name)).save(plain, "PPM")
    return Photo(Path(name), name, content=plain.getvalue())


def _image_of(array: NDArray[np.generic], name: str) -> Image.Image:
    if array.ndim == 3 and array.shape[0] in _CHANNELS and array.shape[2] not in _CHANNELS:
        array = array.transpose(1, 2, 0)
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS)):
        raise InputError(
            f"{name} is an array of shape {array.shape}. Give height x width x 3 RGB values."
        )
    if array.dtype != np.uint8:
        array = _levels(array, name)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _levels(array: NDArray[np.generic], name: str) -> NDArray[np.uint8]:
    """Floats from 0 to 1, or any numbers from 0 to 255."""
    if array.dtype.kind in "fiu":
        values = array.astype(np.float32)
        # NaN fails both comparisons. 16-bit values that happen to be small would look 8-bit.
        if ((values >= 0) & (values <= 255)).all() and array.dtype != np.uint16:
            fractions = array.dtype.kind == "f" and (values <= 1.001).all()
            return (values * (255 if fractions else 1)).round().astype(np.uint8)
    raise InputError(
        f"{name} holds {array.dtype} values that aren't pixels. Give uint8 RGB values, or floats "
        "from 0 to 1, without normalising them."
    )
