"""Recognising a dataset's layout. This lists photos and decodes none."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from mobileflower import progress
from mobileflower.data.labels.class_names import named_by_labels
from mobileflower.data.labels.text import TABLE_SUFFIXES
from mobileflower.data.layouts.archives import is_archive, unpacked
from mobileflower.data.layouts.class_folders import read_folders
from mobileflower.data.layouts.oxford import is_oxford, read_oxford
from mobileflower.data.layouts.public import PUBLIC_SETS, fetch
from mobileflower.data.layouts.record_sets import read_record_sets
from mobileflower.data.layouts.split_folders import split_folders
from mobileflower.data.layouts.split_names import SPLITS, is_filler, split_name, split_of
from mobileflower.data.layouts.tables import read_tables, tables_in
from mobileflower.data.photos.listing import (
    PHOTO_SUFFIXES,
    Listing,
    as_text,
    is_record_file,
    list_folder,
)
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError

# Folders such as images_part_1 and batch2 only divide a download.
_PORTION = re.compile(r"(.*[ _-])?(images?|imgs?|photos?|part|batch|folder|data)[ _-]?\d*", re.I)
_MOSTLY = 0.9
_RECORD_SIZES = re.compile(r"tfrecords-jpeg-(\d+)x\d+")
_DEEPEST_WRAPPING = 4


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: tuple[str, ...]
    splits: dict[str, PhotoSet]
    """Some of "train", "val" and "test", or just "all". None is empty; some may lack labels."""

    @property
    def labelled(self) -> dict[str, PhotoSet]:
        return {split: photos for split, photos in self.splits.items() if photos.classes}

    @property
    def everything(self) -> PhotoSet:
        """Every labelled photo or, in a set without labels, every photo."""
        sets = list((self.labelled or self.splits).values())
        photos = tuple(chain.from_iterable(part.photos for part in sets))
        return replace(sets[0], photos=photos, description=self.name)

    @property
    def for_calibration(self) -> PhotoSet:
        return self.splits.get("train") or self.everything

    @property
    def for_scoring(self) -> PhotoSet:
        usable = self.labelled or self.splits
        return usable.get("test") or usable.get("val") or self.everything


def open_dataset(
    data: str | Path,
    labels: object = None,
    *,
    labels_optional: bool = False,
) -> Dataset:
    """Open a folder, archive, table, TFRecord file or public set. A path that exists wins.

    `labels` is what the user gave as the model's labels, which may name numbered class folders.
    With `labels_optional`, as for calibration, a table that can't be used is passed over.
    """
    path = Path(data).expanduser()
    if data == "" or not path.exists():
        if str(data) not in PUBLIC_SETS:
            raise InputError(
                f"{data or 'An empty path'} doesn't exist. Give a folder of photos, or a public "
                f"set's name: {' or '.join(PUBLIC_SETS)}."
            )
        path = fetch(str(data))
    source = unpacked(path) if is_archive(path) else path
    name = as_text(source.resolve().name)
    notes: list[str] = []
    splits = {
        split: replace(
            photos,
            classes=named_by_labels(photos.classes, labels),
            description=name if split == "all" else f"{name}, {split} split",
        )
        for split, photos in _read(source, notes, labels_optional).items()
        if photos
    }
    for note in notes:
        progress.note(note)
    if not splits:
        raise InputError(f"{path} has no photos. Give a folder of photos or of class folders.")
    return Dataset(name, max((photos.classes for photos in splits.values()), key=len), splits)


def _read(path: Path, notes: list[str], labels_optional: bool) -> dict[str, PhotoSet]:
    """A layout is tried before it is chosen, so `notes` gathers what is said once one is."""
    if not path.is_dir():
        return _read_file(path, notes)
    *wrappers, top = _unwrapping(list_folder(path), notes)
    if is_oxford(top.path):
        return read_oxford(top.path)
    if top.records:
        return read_record_sets(_split_records(top))
    home = next((folder for folder in wrappers if folder.tables), top)
    try:
        sets = _by_tables(home, top, notes)
    except InputError as error:
        if not labels_optional:
            raise
        notes.append(f"Reading the photos without their table. {error}")
        sets = {}
    return sets or _by_folders(top, notes)


def _by_tables(home: Listing, top: Listing, notes: list[str]) -> dict[str, PhotoSet]:
    """Nothing if no table under `home` labels the photos, or if the folders in `top` do."""
    if not (tables := tables_in(home)):
        return {}
    classes = _classes_if_any(lambda: _by_folders(top, []))
    names = set(classes.values())
    alike = len({re.sub(r"\d+", "", name) for name in names}) == 1
    portions = len(names) > 1 and alike and all(map(_PORTION.fullmatch, names))
    if portions or len(names) < 2 or any(is_filler(name.lower()) for name in names):
        return read_tables(home, tables, notes, sure=portions)
    listed = _classes_if_any(lambda: read_tables(home, tables, [], sure=False))
    _refuse_disagreement(classes, listed, tables[0])
    return {}


def _read_file(path: Path, notes: list[str]) -> dict[str, PhotoSet]:
    if is_record_file(path.name):
        return read_record_sets({"all": [path]})
    if path.name.lower().endswith(PHOTO_SUFFIXES):
        return read_folders(path.parent, {"all": Listing(path.parent, [], [path.name], [])}, notes)
    if not path.name.lower().endswith(TABLE_SUFFIXES):
        raise InputError(
            f"{path} isn't a folder, a zip or tar archive, a CSV table or a TFRecord file. "
            "Unpack it, or save it as one of those."
        )
    if sets := read_tables(list_folder(path.parent), [path], notes, sure=True):
        return sets
    raise InputError(
        f"{path} gives no class to any photo in {path.parent.resolve()}. Put it beside the "
        "photos or their folder, with a column of their names and one headed label."
    )


def _by_folders(top: Listing, notes: list[str]) -> dict[str, PhotoSet]:
    splits = split_folders(top, notes)
    if any(folder.records for folder in splits.values()):
        return read_record_sets({s: [f.path / r for r in f.records] for s, f in splits.items()})
    return read_folders(top.path, splits, notes)


def _refuse_disagreement(classes: dict[Path, str], listed: dict[Path, str], table: Path) -> None:
    """A table beside class folders usually repeats them, perhaps by other names."""
    given: dict[str, Counter[str]] = defaultdict(Counter)
    for path in classes.keys() & listed.keys():
        given[classes[path]][listed[path]] += 1
    agreeing = sum(max(counts.values()) for counts in given.values())
    if agreeing < _MOSTLY * sum(counts.total() for counts in given.values()):
        raise InputError(
            f"{table} and the folders beside it give the photos different classes. "
            "Give that table as the data to use it, or move it out."
        )


def _classes_if_any(read: Callable[[], dict[str, PhotoSet]]) -> dict[Path, str]:
    try:
        sets = read()
    except InputError:
        return {}
    return {
        photo.path: photos.classes[photo.label]
        for photos in sets.values()
        for photo in photos.photos
        if photo.label is not None
    }


def _unwrapping(top: Listing, notes: list[str]) -> Iterator[Listing]:
    """The lone folders that unpacking an archive leaves around a dataset, then its own."""
    yield top
    for _ in range(_DEEPEST_WRAPPING):
        sizes = {int(m[1]): m[0] for m in map(_RECORD_SIZES.fullmatch, top.folders) if m}
        if len(sizes) > 1:
            # Kaggle supplies the same photos at several sizes.
            chosen = top.path / sizes[min(sizes, key=lambda size: abs(size - 224))]
            notes.append(f"Reading {chosen}. For another size, give its folder.")
            yield list_folder(chosen)
            break
        if len(top.folders) != 1 or top.photos or top.records or is_oxford(top.path):
            break
        inner = list_folder(top.path / top.folders[0])
        told = split_name(top.folders[0])
        is_split = told and not told.rest and len(set(map(split_of, inner.folders)) - {None}) < 2
        if is_split or not (inner.folders or inner.records or inner.tables):
            break
        top = inner
        yield top


def _split_records(top: Listing) -> dict[str, list[Path]]:
    """Record files in one folder are split by their names, if each name tells its split."""
    files: dict[str, list[Path]] = {split: [] for split in SPLITS}
    for name in top.records:
        if not (split := split_of(name)):
            return {"all": [top.path / name for name in top.records]}
        files[split].append(top.path / name)
    return files
