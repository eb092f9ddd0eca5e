"""Which entries of a folder are photos, records or folders, and which are litter."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mobileflower.errors import InputError

PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".gif", ".bmp", ".webp"),
    *(".tif", ".tiff", ".heic", ".heif", ".hif", ".avif", ".ppm", ".pgm"),
)
_LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_LITTER |= {"lost+found"}


@dataclass(frozen=True)
class Listing:
    """One folder's entries by name, each kind in plain sorted order, as `ImageFolder` has them."""

    path: Path
    folders: list[str]
    photos: list[str]
    records: list[str]


def list_folder(path: Path) -> Listing:
    listing = Listing(path, [], [], [])
    try:
        with os.scandir(path) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _LITTER:
                continue
            if entry.is_dir():
                if not _is_result(entry.path):
                    listing.folders.append(entry.name)
            elif entry.name.lower().endswith(PHOTO_SUFFIXES):
                listing.photos.append(entry.name)
            elif is_record_file(entry.name):
                listing.records.append(entry.name)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    return listing


def walk(top: Listing) -> Iterator[tuple[str, Listing]]:
    """`top` and each folder below it, once however it is linked, with its relative "a/b/" path."""
    seen = set()
    pending = [("", top)]
    while pending:
        prefix, listing = pending.pop()
        if (real := listing.path.resolve()) not in seen:
            seen.add(real)
            yield prefix, listing
            for name in reversed(listing.folders):
                pending.append((f"{prefix}{name}/", list_folder(listing.path / name)))


def is_record_file(name: str) -> bool:
    return ".tfrec" in name.lower() or name.lower().endswith(".record")


def as_text(name: str) -> str:
    """A file's name as it should be shown: valid Unicode, the same on every system."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _is_result(folder: str) -> bool:
    """A run or export that was written among the class folders isn't one more class."""
    return Path(folder, ".mobileflower").is_file()
