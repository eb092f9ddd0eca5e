"""Datasets whose classes are in tables beside the photos, and not in the folders' names."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from mobileflower.data.labels.class_names import named
from mobileflower.data.labels.files import clean_labels
from mobileflower.data.labels.photo_tables import PhotoTable, photo_table
from mobileflower.data.labels.text import Unclear, numbers_in, reading, rows_of
from mobileflower.data.layouts.class_folders import photos_under
from mobileflower.data.layouts.split_names import SPLITS, split_name, split_of
from mobileflower.data.limits import MAX_TABLE_MEGABYTES, check_class_count
from mobileflower.data.photos.listing import PHOTO_SUFFIXES, Listing, list_folder
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError

# These hold placeholders or a model's answers, which must never be taken for the truth.
_ANSWERS = re.compile("submission|sample|predict", re.IGNORECASE)
_NAMED_AS_LABELS = re.compile("label|class|annotation|truth", re.IGNORECASE)


@dataclass(frozen=True)
class _Row:
    photo: Photo
    split: str | None
    key: str
    """Its class as the table has it, or "" for none."""


class _Finder:
    """A table may give a photo's name alone, lack its extension or have another machine's path."""

    def __init__(self, photos: list[Photo]) -> None:
        self._by_stem = defaultdict(list)
        for photo in photos:
            self._by_stem[_stem(_parts(photo.name)[-1])].append(photo)
        self.folder_splits = {_folder_split(photo) for photo in photos}

    def has(self, cell: str) -> bool:
        return _stem(_parts(cell)[-1]) in self._by_stem

    def find(self, cell: str, split: str | None, beside: Path) -> Photo | None:
        parts = _parts(cell)
        found = self._by_stem.get(_stem(parts[-1]), [])
        if split and split in self.folder_splits:
            found = [photo for photo in found if _folder_split(photo) in (split, None)]
        if len(found) > 1:
            fits = [
                (
                    _shared_folders(parts, _parts(photo.name)),
                    photo.path.is_relative_to(beside),
                    _folder_split(photo) == (split if split in self.folder_splits else "train"),
                    cell.endswith((photo.path.name, photo.path.stem)),
                    parts[-1] == _parts(photo.name)[-1],
                )
                for photo in found
            ]
            best = max(fits)
            found = [photo for photo, fit in zip(found, fits, strict=True) if fit == best]
        if len(found) > 1:
            raise Unclear(
                f"names {cell}, which could be {found[0].name} or {found[1].name}. Give its path"
            )
        return found[0] if found else None


def tables_in(top: Listing) -> list[Path]:
    """The tables in a dataset's folder, in the folders below it, and in a doubled one's."""
    below = [list_folder(top.path / name) for name in top.folders[:8]]
    below += [list_folder(f.path / f.folders[0]) for f in below if len(f.folders) == 1]
    paths = (folder.path / name for folder in (top, *below) for name in folder.tables)
    return [path for path in paths if not _ANSWERS.search(path.name)]


def read_tables(
    top: Listing, tables: list[Path], notes: list[str], *, sure: bool
) -> dict[str, PhotoSet]:
    """The photos of each split, or nothing if no table labels any.

    Unless the caller is `sure` of the tables, one counts only if its name or headings say labels.
    """
    photos = photos_under(top, "")
    finder = _Finder(photos)
    labelled: dict[Photo, _Row] = {}
    names: dict[str, str] = {}
    headings = None
    in_order = sorted(tables, key=lambda path: _table_split(path, top) in ("val", "test"))
    for path in in_order:
        split = _table_split(path, top)
        with reading(path, MAX_TABLE_MEGABYTES) as text:
            table = photo_table(rows_of(text), finder.has)
            if table is None or not table.others:
                if split == "train":
                    notes.append(f"{path} gives no labels: no row has both a photo and a class.")
                continue
            if split in ("val", "test") and headings and not table.headed:
                if table.headings != headings:  # Such as a test.csv of IDs and sizes.
                    continue
            elif not (sure or table.headed or split or _NAMED_AS_LABELS.search(path.stem)):
                notes.append(f"{path} gives no labels: none of its columns is headed label.")
                continue
            keys, more_names = table.labels()
            if split == "test" and labelled and len(set(keys)) == 1 and len(keys) > 1:
                continue  # One placeholder in every row.
            if len(set(keys)) == len(keys) and numbers_in(table.ids) and not sure:
                continue  # A list of classes, whose numbers happen to be photos' names.
            headings, names = headings or table.headings, names | more_names
            if missing := _add_rows(labelled, table, keys, finder, path, split):
                notes.append(
                    f"Left out {len(missing):,} rows of {path} that name no photo, such as "
                    f"{missing[0]!r}."
                )
    return _sets(top, photos, list(labelled.values()), names, notes) if labelled else {}


def _add_rows(
    labelled: dict[Photo, _Row],
    table: PhotoTable,
    keys: list[str],
    finder: _Finder,
    path: Path,
    split: str | None,
) -> list[str]:
    """Returns the IDs that name no photo."""
    missing = []
    for at, (cell, key) in enumerate(zip(table.ids, keys, strict=True)):
        told = (split_of(table.splits[at]) if table.splits else None) or split
        photo = finder.find(cell, told, path.parent)
        if photo is None:
            missing.append(cell)
        elif key:
            earlier = labelled.get(photo)
            if earlier and earlier.key != key:
                raise Unclear(
                    f"puts {photo.name} in {key}, but it is in {earlier.key} too. "
                    "Give each photo one class"
                )
            labelled[photo] = _Row(photo, told or _folder_split(photo), key)
    return missing


def _sets(
    top: Listing, photos: list[Photo], rows: list[_Row], names: dict[str, str], notes: list[str]
) -> dict[str, PhotoSet]:
    by_split: dict[str, list[_Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.photo.name):
        by_split[row.split or "train"].append(row)
    first = next(by_split[split] for split in SPLITS if split in by_split)
    keys = _class_keys(top, first)
    label_of = {key: label for label, key in enumerate(keys)}
    if strange := next((row for row in rows if row.key not in label_of), None):
        raise InputError(
            f"{strange.photo.location} is of class {strange.key}, which the training photos lack. "
            "Correct its row, or add that class to them."
        )
    classes = clean_labels(names.get(key, key) for key in keys) if names else named(keys, top.path)
    empty = PhotoSet((), classes, "", keys, numbered_by_output=keys[0] == "0")
    sets = {
        split: replace(
            empty, photos=tuple(replace(r.photo, label=label_of[r.key]) for r in by_split[split])
        )
        for split in SPLITS
        if split in by_split
    }
    listed = {row.photo for row in rows}
    rest = [photo for photo in photos if photo not in listed]
    test = () if "test" in sets else tuple(p for p in rest if _folder_split(p) == "test")
    if len(rest) > len(test):
        example = next(photo for photo in rest if not test or _folder_split(photo) != "test")
        notes.append(
            f"Left out {len(rest) - len(test):,} photos in {top.path} that no table gives a "
            f"class, such as {example.name}."
        )
    if test:
        return sets | {"test": PhotoSet(test, (), "")}
    return sets if any(row.split for row in rows) else {"all": sets["train"]}


def _class_keys(top: Listing, rows: list[_Row]) -> tuple[str, ...]:
    keys = {row.key for row in rows}
    check_class_count(len(keys), top.path)
    return tuple(sorted(keys, key=int) if all(map(str.isdecimal, keys)) else sorted(keys))


def _table_split(path: Path, top: Listing) -> str | None:
    return next(filter(None, map(split_of, path.relative_to(top.path).with_suffix("").parts)), None)


def _folder_split(photo: Photo) -> str | None:
    return _split_of_folders(photo.name.rpartition("/")[0])


@lru_cache(maxsize=1024)
def _split_of_folders(folders: str) -> str | None:
    told = filter(None, map(split_name, folders.split("/")[:2]))
    return next((each.split for each in told), None)


def _parts(name: str) -> list[str]:
    return re.split(r"[/\\]", unicodedata.normalize("NFC", name).casefold())


def _stem(name: str) -> str:
    stem = name.rpartition(".")[0] if name.endswith(PHOTO_SUFFIXES) else name
    # A spreadsheet drops an ID's leading zeros, and pandas may add ".0".
    whole = re.fullmatch(r"0*(\d+)(\.0)?", stem)
    return whole[1] if whole else stem


def _shared_folders(first: list[str], second: list[str]) -> int:
    """How many folders two paths share, counting up from the file."""
    pairs = zip(first[-2::-1], second[-2::-1], strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
