"""The one photo loader, for training, calibration, scoring and prediction."""

import io
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import batched, chain
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mobileflower.data.limits import MAX_PIXELS
from mobileflower.data.photos.colour import flattened, in_srgb, named_colours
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


class _LargerLimit:
    """Pillow's own limit refuses the 200-megapixel photos that phones take.

    It is one number for the whole process, so a host program gets it back after the last decoder.
    """

    def __init__(self) -> None:
        self._lock, self._decoders, self._own = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS

    def __enter__(self) -> None:
        with self._lock:
            if not self._decoders:
                self._own = Image.MAX_IMAGE_PIXELS
                # Its AVIF decoder takes half of the limit.
                Image.MAX_IMAGE_PIXELS = self._own and max(self._own, 2 * MAX_PIXELS)
            self._decoders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._decoders -= 1
            if not self._decoders:
                Image.MAX_IMAGE_PIXELS = self._own


_larger_limit = _LargerLimit()


class BrokenPhoto(InputError):
    def __init__(self, photo: Photo, cause: str) -> None:
        super().__init__(f"{photo.location} isn't a readable photo: {cause}. Replace or remove it.")
        self.photo, self.cause = photo, cause


def open_photo(photo: Photo, size: int | None = None) -> Image.Image:
    """The photo upright and in sRGB, with no metadata.

    Given the `size` that it is bound for, it may come back smaller than it was saved.
    """
    with _opened(photo) as image:
        return _decoded(image, size)


def thumbnail_of(photo: Photo, side: int) -> Image.Image:
    """The whole photo as a small square, which is the same at whatever size it was saved."""
    with _opened(photo) as image:
        # A JPEG's reduced pixels overhang its edge, and the box says by how much.
        _, box = image.draft("RGB", (side, side)) or (None, None)
        size, bilinear = (side, side), Image.Resampling.BILINEAR
        return _finished(image, lambda flat: flat.resize(size, bilinear, box, _HEADROOM))


def open_image(image: Image.Image, photo: Photo) -> Image.Image:
    """What `open_photo` makes of a file, from a caller's image, which stays as it is."""
    with _blaming(photo):
        return _decoded(image.copy(), None)


@contextmanager
def _blaming(photo: Photo) -> Iterator[None]:
    try:
        yield
    # Decoders raise nearly every kind of exception on damaged files.
    except Exception as error:
        raise BrokenPhoto(photo, _cause(error)) from error


@contextmanager
def _opened(photo: Photo) -> Iterator[Image.Image]:
    with (
        _blaming(photo),
        photo.path.open("rb") if photo.is_file else io.BytesIO(photo.read()) as file,
        _larger_limit,
    ):
        image = _identified(file)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.info["nclx_profile"] = image.info.get("nclx_profile") or named_colours(image, file)
        yield image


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
    def reduced(flat: Image.Image) -> Image.Image:
        factor = min(flat.size) // (_HEADROOM * size) if size else 1
        return flat.reduce(factor) if factor > 1 else flat

    if size:
        image.draft("RGB", (_HEADROOM * size, _HEADROOM * size))
    return _finished(image, reduced)


def _finished(image: Image.Image, reduced: Callable[[Image.Image], Image.Image]) -> Image.Image:
    with _huge_photo if image.width * image.height > _HUGE_PIXELS else nullcontext():
        image.load()
        turn, info = _turn(image), image.info
        image = in_srgb(reduced(flattened(image)), info)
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


def map_photos[Item, Result](
    work: Callable[[Item], Result], photos: Sequence[Item]
) -> Iterator[Result]:
    """`work` on each photo, in order, on every core, and never far ahead of the consumer."""
    workers = min(os.process_cpu_count() or 1, _MOST_THREADS)
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(work, photos, buffersize=16 * workers)


def digests_of(photos: Sequence[Photo]) -> list[str]:
    # In batches, because handing a small file to a thread takes longer than reading it.
    batches = list(batched(photos, 64, strict=False))
    digests = map_photos(lambda batch: [photo.digest() for photo in batch], batches)
    return list(chain.from_iterable(digests))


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
