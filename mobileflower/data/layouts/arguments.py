"""The photos that `predict` is given: files, folders, archives, TFRecords and photos in memory."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from mobileflower.data.layouts.archives import is_archive, unpacked
from mobileflower.data.layouts.record_sets import record_photos
from mobileflower.data.photos.in_memory import InMemory, photo_in_memory
from mobileflower.data.photos.listing import as_text, is_record_file, list_folder, walk
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError

type PhotoSource = str | Path | InMemory
type Photos = PhotoSource | Iterable[PhotoSource]


def gather(given: Photos) -> tuple[PhotoSet, set[Photo]]:
    """All the photos in the order given, and those among them that were given one by one."""
    sources: list[Any] = [*given] if isinstance(given, Iterable) and not _is_one(given) else [given]
    photos: list[Photo] = []
    singled_out = set()
    for number, source in enumerate(sources, 1):
        if not _is_one(source):
            raise InputError(
                f"Photo {number} is of type {type(source).__name__}. "
                "Give a path, a file's bytes, a PIL image or an array."
            )
        if not isinstance(source, str | os.PathLike):
            photos.append(photo_in_memory(source, f"photo {number}"))
        elif source == "" or not (path := Path(source).expanduser()).exists():
            raise InputError(
                f"{source or 'An empty path'} doesn't exist. "
                "Give a photo, a folder or a TFRecord file."
            )
        elif path.is_dir() or is_archive(path) or is_record_file(path.name):
            photos += _inside(path)
            continue
        else:
            photos.append(Photo(path, as_text(path.name)))
        singled_out.add(photos[-1])
    if not photos:
        raise InputError("There are no photos to classify. Give one, or a folder of them.")
    one_path = len(sources) == 1 and isinstance(sources[0], str | os.PathLike)
    description = str(sources[0]) if one_path else "the arguments"
    return PhotoSet(tuple(photos), (), description), singled_out


def _is_one(given: object) -> bool:
    """An array of four dimensions is a batch, and one of a single dimension may list paths."""
    if isinstance(given, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
        return True
    return hasattr(given, "__array__") and getattr(given, "ndim", None) in (2, 3)


def _inside(path: Path) -> list[Photo]:
    source = unpacked(path) if is_archive(path) else path
    found = list(_in_folder(source)) if source.is_dir() else record_photos(source)
    if not found:
        raise InputError(f"{path} has no photos. Check the path.")
    return found


def _in_folder(folder: Path) -> Iterator[Photo]:
    for between, listing in walk(list_folder(folder)):
        yield from (Photo(listing.path / name, as_text(between + name)) for name in listing.photos)
        for name in listing.records:
            yield from record_photos(listing.path / name)
