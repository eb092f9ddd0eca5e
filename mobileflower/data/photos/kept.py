"""The reduced copies of photos that run and export folders keep: no EXIF, no absolute paths."""

import io
import json
from pathlib import Path

from PIL import Image

from mobileflower.data.photos.decoding import map_photos, open_photo, pixels_of
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError
from mobileflower.folders import write_json

_INDEX = "photos.json"


def keep_photos(photos: PhotoSet, preprocessing: Preprocessing, folder: Path) -> PhotoSet:
    """Write the photos at the model's input size, and return the copies."""

    def reduce(photo: Photo) -> tuple[bytes, str]:
        if photo.original_digest and open_photo(photo).size == preprocessing.shape[::-1]:
            return photo.read(), photo.original_digest
        encoded, image = io.BytesIO(), Image.fromarray(pixels_of(photo, preprocessing))
        image.save(encoded, "JPEG", quality=95, subsampling=0)
        return encoded.getvalue(), photo.digest()

    folder.mkdir(parents=True)
    rows: list[dict[str, object]] = []
    for photo, (encoded, digest) in zip(
        photos.photos, map_photos(reduce, photos.photos), strict=True
    ):
        _file(folder, len(rows)).write_bytes(encoded)
        rows.append({"name": photo.name, "label": photo.label, "digest": digest})
    index = {"description": photos.description, "classes": photos.classes, "photos": rows}
    write_json(folder / _INDEX, index)
    return kept_photos(folder)


def kept_photos(folder: Path) -> PhotoSet:
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        photos = tuple(
            Photo(_file(folder, number), row["name"], row["label"], original_digest=row["digest"])
            for number, row in enumerate(index["photos"])
        )
        return PhotoSet(photos, tuple(index["classes"]), index["description"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / _INDEX} is missing or damaged. Restore it, or make the folder again."
        ) from error


def _file(folder: Path, number: int) -> Path:
    return folder / f"{number:05}.jpg"
