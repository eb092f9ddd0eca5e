"""The photos that `predict` is given: files, folders at any depth, and TFRecord files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from mobileflower.data.layouts.record_sets import record_photos
from mobileflower.data.photos.listing import as_text, is_record_file, list_folder, walk
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError


def gather(paths: Sequence[Path]) -> tuple[PhotoSet, set[Photo]]:
    """All the photos in the order given, and those among them that were named one by one."""
    photos: list[Photo] = []
    singled_out = set()
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} doesn't exist. Give a photo, a folder or a TFRecord file.")
        if path.is_dir() or is_record_file(path.name):
            found = list(_in_folder(path)) if path.is_dir() else record_photos(path)
            if not found:
                raise InputError(f"{path} has no photos. Check the path.")
            photos += found
        else:
            photos.append(Photo(path, as_text(path.name)))
            singled_out.add(photos[-1])
    if not photos:
        raise InputError("There are no photos to classify. Give one, or a folder of them.")
    description = str(paths[0]) if len(paths) == 1 else "the arguments"
    return PhotoSet(tuple(photos), (), description), singled_out


def _in_folder(folder: Path) -> Iterator[Photo]:
    for between, listing in walk(list_folder(folder)):
        yield from (Photo(listing.path / name, as_text(between + name)) for name in listing.photos)
        for name in listing.records:
            yield from record_photos(listing.path / name)
