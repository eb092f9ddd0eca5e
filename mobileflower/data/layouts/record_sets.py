"""TFRecord files as photo sets, with their features, counts and classes checked."""

import re
from dataclasses import replace
from pathlib import Path

from mobileflower import progress
from mobileflower.data.labels.class_names import RECORD_NAME_FILES, named
from mobileflower.data.layouts.tfrecords import Example, read_examples
from mobileflower.data.limits import MAX_CLASSES
from mobileflower.data.photos.listing import as_text
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError

_IMAGE = ("image", "image/encoded", "image_raw")
_CLASS = ("class", "label", "image/class/label", "target")
_ID = ("id", "image_name", "file_name", "image/filename")
_COUNT_IN_NAME = re.compile(r"\d+-\d+x\d+-(\d+)\.tfrec")
# TensorFlow Datasets gives this class to photos that have none.
_NO_CLASS = -1


def record_photos(path: Path) -> list[Photo]:
    """A file's photos, named by their IDs where they have them, and labelled by class number."""
    photos = [_photo(path, n, example) for n, example in enumerate(read_examples(path), 1)]
    promised = _COUNT_IN_NAME.fullmatch(path.name)
    if promised and int(promised[1]) != len(photos):
        raise InputError(
            f"{path} holds {len(photos)} records, but its name says {promised[1]}. "
            "Copy it again, or rename it."
        )
    return photos


def read_record_sets(files: dict[str, list[Path]]) -> dict[str, PhotoSet]:
    """The photos of each split. The first split that has labels defines the classes."""
    sets = {}
    label_of: dict[int | None, int] = {}
    for split, paths in files.items():
        photos = [photo for path in paths for photo in record_photos(path)]
        present = {photo.label for photo in photos if photo.label is not None}
        numbers = sorted(present)
        if not numbers:
            sets[split] = PhotoSet(tuple(photos), (), "")
            continue
        if not label_of:
            label_of = {number: label for label, number in enumerate(numbers)}
            keys = tuple(map(str, numbers))
            names = named(keys, paths[0].parent, RECORD_NAME_FILES)
        _check_classes(photos, label_of)
        if split == "val" and (absent := [key for key in keys if int(key) not in present]):
            progress.note(f"The validation records have no photos of class {', '.join(absent)}.")
        labelled = tuple(replace(photo, label=label_of[photo.label]) for photo in photos)
        sets[split] = PhotoSet(labelled, names, "", keys, numbered_by_output=True)
    return sets


def _photo(path: Path, number: int, example: Example) -> Photo:
    def feature(names: tuple[str, ...]) -> int | slice | None:
        return next((example.features[name] for name in names if name in example.features), None)

    image, label, identifier = feature(_IMAGE), feature(_CLASS), feature(_ID)
    if not isinstance(image, slice):
        raise InputError(
            f"Record {number} of {path} has the features {', '.join(sorted(example.features))}, "
            "and no photo among them. Write the photo's bytes as `image`."
        )
    if any(name in example.features for name in _CLASS) and not (
        isinstance(label, int) and _NO_CLASS <= label < MAX_CLASSES
    ):
        raise InputError(
            f"Record {number} of {path} has a class that isn't one integer from 0 to "
            f"{MAX_CLASSES - 1:,}. Write it as one."
        )
    if isinstance(identifier, slice):
        name = example.payload[identifier].decode(errors="backslashreplace")
    else:
        name = f"{as_text(path.name)}#{number}" if identifier is None else str(identifier)
    span = (example.offset + image.start, image.stop - image.start)
    return Photo(path, name, label if isinstance(label, int) and label != _NO_CLASS else None, span)


def _check_classes(photos: list[Photo], label_of: dict[int | None, int]) -> None:
    for photo in photos:
        if photo.label is None:
            raise InputError(
                f"{photo.location} has no class, but others in its split do. Give it a `class`."
            )
        if photo.label not in label_of:
            raise InputError(
                f"{photo.location} is of class {photo.label}, which the training records lack. "
                "Add that class to them."
            )
