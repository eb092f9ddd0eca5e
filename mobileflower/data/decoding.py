"""The one photo loader, for training, calibration, scoring and prediction."""

import io
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

from mobileflower.data.photos import Photo
from mobileflower.data.preprocessing import Pixels, Preprocessing
from mobileflower.errors import InputError

Result = TypeVar("Result")


def open_photo(photo: Photo, size: int | None = None) -> Image.Image:
    """The photo upright and in RGB. Given the `size` it is bound for, it may be decoded smaller."""
    try:
        image = Image.open(io.BytesIO(photo.read()))
        if size:
            image.draft("RGB", (3 * size, 3 * size))
        return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{photo.path} isn't a readable photo. Replace or remove it.") from error


def map_photos(work: Callable[[Photo], Result], photos: Sequence[Photo]) -> Iterator[Result]:
    """`work` on each photo, in order, on every core, and never far ahead of the consumer."""
    workers = os.cpu_count() or 1
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Result]] = deque()
        for photo in photos:
            pending.append(pool.submit(work, photo))
            if len(pending) > 16 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def pixel_batches(
    photos: Sequence[Photo], preprocessing: Preprocessing, batch: int = 16
) -> Iterator[Pixels]:
    """The photos as `[N, size, size, 3]` arrays, in bounded memory."""
    fitted = map_photos(lambda p: preprocessing.fit(open_photo(p, preprocessing.size)), photos)
    while group := list(islice(fitted, batch)):
        yield np.stack(group)


def load_pixels(photos: Sequence[Photo], preprocessing: Preprocessing) -> Pixels:
    return np.concatenate(list(pixel_batches(photos, preprocessing)))
