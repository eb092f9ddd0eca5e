"""The one photo loader, for training, calibration, scoring and prediction."""

import io
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from itertools import batched
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mobileflower.data.limits import MAX_PIXELS
from mobileflower.data.photos.colour import flattened, in_srgb
from mobileflower.data.photos.preprocessing import Pixels, Preprocessing
from mobileflower.data.photos.sets import Photo
from mobileflower.errors import InputError

USUAL = Preprocessing()

# Pillow's other formats aren't photos, and one of them (EPS) would start Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# A quick reduction stops at this multiple of the final size, where the final filter hides it.
_HEADROOM = 3
# Larger photos are decoded one at a time, so that memory doesn't grow with the number of cores.
_HUGE_PIXELS = 40_000_000
_huge_photo = threading.Lock()
_MOST_THREADS = 16

# Pillow's own limit refuses the 200-megapixel photos that phones take.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class BrokenPhoto(InputError):
    def __init__(self, photo: Photo, cause: str) -> None:
        super().__init__(f"{photo.location} isn't a readable photo: {cause}. Replace or remove it.")
        self.photo, self.cause = photo, cause


def open_photo(photo: Photo, size: int | None = None) -> Image.Image:
    """The photo upright and in sRGB, with no metadata.

    Given the `size` that it is bound for, it may come back smaller than it was saved.
    """
    try:
        with photo.path.open("rb") if photo.is_file else io.BytesIO(photo.read()) as file:
            return _decoded(_identified(file), size)
    # Decoders raise nearly every kind of exception on damaged files.
    except Exception as error:
        raise BrokenPhoto(photo, _cause(error)) from error


def open_image(image: Image.Image, photo: Photo) -> Image.Image:
    """What `open_photo` makes of a file, from a caller's image, which stays as it is."""
    try:
        return _decoded(image.copy(), None)
    except Exception as error:
        raise BrokenPhoto(photo, _cause(error)) from error


def _identified(file: BinaryIO) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        _register_heif()
        return Image.open(file, formats=("HEIF",))


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()


def _decoded(image: Image.Image, size: int | None) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if size:
        image.draft("RGB", (_HEADROOM * size, _HEADROOM * size))
    with _huge_photo if image.width * image.height > _HUGE_PIXELS else nullcontext():
        image.load()
        turn, info = _turn(image), image.info
        image = flattened(image)
        if size and (factor := min(image.size) // (_HEADROOM * size)) > 1:
            image = image.reduce(factor)
        image = in_srgb(image, info)
        # Always a new image: the opened one's decoder relies on its `info`.
        image = image.copy() if turn is None else image.transpose(turn)
    image.info = {}
    return image


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except SyntaxError, ValueError, OSError:  # damaged EXIF doesn't spoil the pixels
        return None


def _cause(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it is past the limit of {MAX_PIXELS // 10**6} megapixels"
    if isinstance(error, MemoryError):
        return "there isn't enough memory to decode it"
    if isinstance(error, UnidentifiedImageError):
        return "it isn't JPEG, PNG, HEIC, AVIF, WebP, TIFF, BMP or GIF"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return "it is cut short or damaged"


def map_photos[Result](
    work: Callable[[Photo], Result], photos: Sequence[Photo]
) -> Iterator[Result]:
    """`work` on each photo, in order, on every core, and never far ahead of the consumer."""
    workers = min(os.process_cpu_count() or 1, _MOST_THREADS)
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(work, photos, buffersize=16 * workers)


def pixel_batches(
    photos: Sequence[Photo], preprocessing: Preprocessing, batch: int = 16
) -> Iterator[Pixels]:
    """The photos as `[N, size, size, 3]` arrays, in bounded memory."""
    return map(np.stack, batched(_fitted(photos, preprocessing), batch, strict=False))


def load_pixels(photos: Sequence[Photo], preprocessing: Preprocessing) -> Pixels:
    pixels = np.empty((len(photos), *preprocessing.shape, 3), np.uint8)
    for index, fitted in enumerate(_fitted(photos, preprocessing)):
        pixels[index] = fitted
    return pixels


def pixels_of(photo: Photo, preprocessing: Preprocessing) -> Pixels:
    shape = preprocessing.shape
    if photo.usual_pixels and (shape, preprocessing.resize) == (USUAL.shape, USUAL.resize):
        return np.frombuffer(photo.usual_pixels, np.uint8).reshape(*shape, 3)
    return preprocessing.fit(open_photo(photo, max(shape)))


def _fitted(photos: Sequence[Photo], preprocessing: Preprocessing) -> Iterator[Pixels]:
    return map_photos(lambda photo: pixels_of(photo, preprocessing), photos)
