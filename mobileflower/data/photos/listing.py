"""Which entries of a folder are photos, records, tables or folders, and which are litter."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mobileflower.data.labels.text import TABLE_SUFFIXES
from mobileflower.errors import InputError
from mobileflower.folders import written_files

PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".gif", ".bmp", ".webp"),
    *(".tif", ".tiff", ".heic", ".heif", ".hif", ".avif", ".ppm", ".pgm"),
)
_LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_LITTER |= {"lost+found"}
_OURS = ".mobileflower"


@dataclass(frozen=True)
class Listing:
    """One folder's entries by name, each kind in plain sorted order, as `ImageFolder` has them."""

    path: Path
    folders: list[str]
    photos: list[str]
    records: list[str]
    tables: list[str] = field(default_factory=list)


def list_folder(path: Path) -> Listing:
    """Leaves out what mobileflower wrote, and links that lead back up."""
    listing = Listing(path, [], [], [])
    try:
        with os.scandir(path) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        written = _written_in(path) if any(e.name == _OURS for e in entries) else set()
        for entry in entries:
            name = entry.name
            if name.startswith((".", "~$")) or name in _LITTER or name in written:
                continue
            if entry.is_dir():
                if not (entry.is_symlink() and _leads_up(path / name)) and not _is_result(entry):
                    listing.folders.append(name)
            elif name.lower().endswith(PHOTO_SUFFIXES):
                listing.photos.append(name)
            elif is_record_file(name):
                listing.records.append(name)
            elif name.lower().endswith(TABLE_SUFFIXES):
                listing.tables.append(name)
    except OSError as error:
        where = error.filename or path
        raise InputError(f"Can't read {where}: {error.strerror}. Check the path.") from error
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


def _leads_up(link: Path) -> bool:
    """Whether a link's target holds the link, or any folder on the way to it."""
    target = link.resolve()
    way = Path(os.path.normpath(link.absolute())).parents
    return any(folder.resolve().is_relative_to(target) for folder in way)


def _written_in(folder: Path) -> set[str]:
    """The entries that are part of a result, such as a drawing or a run's `held_out`."""
    return {name.partition("/")[0] for name in written_files(folder)}


def _is_result(folder: os.DirEntry[str]) -> bool:
    """A run that was written among the class folders, or in `runs/` there, isn't one more class.

    A class folder that was drawn into still has photos of its own, and stays one.
    """
    path = Path(folder.path)
    if any(os.path.lexists(f"{folder.path}/{_OURS}{end}") for end in ("", "-claim")):
        return not any(listing.photos for _, listing in walk(list_folder(path)))
    with os.scandir(path) as entries:
        results = (
            entry.is_dir(follow_symlinks=False) and _is_result(entry)
            for entry in entries
            if not entry.name.startswith(".")
        )
        return next(results, False) and all(results)
