"""Recognising a dataset's layout. This lists photos and decodes none."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from mobileflower import progress
from mobileflower.data.labels.class_names import named_by_labels
from mobileflower.data.layouts.class_folders import read_folders
from mobileflower.data.layouts.oxford import is_oxford, read_oxford
from mobileflower.data.layouts.public import PUBLIC_SETS, fetch
from mobileflower.data.layouts.record_sets import read_record_sets
from mobileflower.data.photos.listing import (
    PHOTO_SUFFIXES,
    Listing,
    as_text,
    is_record_file,
    list_folder,
)
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError

_SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
_SPLIT_OF = {name: split for split, names in _SPLIT_NAMES.items() for name in names}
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


def open_dataset(data: str | Path, labels: str | Path | Sequence[str] | None = None) -> Dataset:
    """Open a folder, a TFRecord file or a public set by name. A path that exists wins.

    `labels` is what the user gave as the model's labels, which may name numbered class folders.
    """
    path = Path(data).expanduser()
    if not path.exists():
        if str(data) not in PUBLIC_SETS:
            raise InputError(
                f"{data} doesn't exist. Give a folder of photos, or a public set's name: "
                f"{' or '.join(PUBLIC_SETS)}."
            )
        path = fetch(str(data))
    name = as_text(path.resolve().name)
    splits = {
        split: replace(
            photos,
            classes=named_by_labels(photos.classes, labels),
            description=name if split == "all" else f"{name}, {split} split",
        )
        for split, photos in _read(path).items()
        if photos
    }
    if not splits:
        raise InputError(f"{path} has no photos. Give a folder of photos or of class folders.")
    return Dataset(name, max((photos.classes for photos in splits.values()), key=len), splits)


def _read(path: Path) -> dict[str, PhotoSet]:
    if not path.is_dir():
        if is_record_file(path.name):
            return read_record_sets({"all": [path]})
        if path.name.lower().endswith(PHOTO_SUFFIXES):
            return read_folders({"all": Listing(path.parent, [], [path.name], [])})
        raise InputError(
            f"{path} isn't a folder of photos or a TFRecord file. If it is an archive, unpack it."
        )
    top = _unwrapped(list_folder(path))
    if is_oxford(top.path):
        return read_oxford(top.path)
    if top.records:
        return read_record_sets(_split_records(top))
    splits = _split_folders(top)
    if any(folder.records for folder in splits.values()):
        return read_record_sets({s: [f.path / r for r in f.records] for s, f in splits.items()})
    return read_folders(splits)


def _unwrapped(top: Listing) -> Listing:
    """Step inside the lone folders that unpacking an archive leaves around a dataset."""
    for _ in range(_DEEPEST_WRAPPING):
        sizes = {int(m[1]): m[0] for m in map(_RECORD_SIZES.fullmatch, top.folders) if m}
        if len(sizes) > 1:
            # Kaggle supplies the same photos at several sizes.
            chosen = top.path / sizes[min(sizes, key=lambda size: abs(size - 224))]
            progress.note(f"Reading {chosen}. For another size, give its folder.")
            return list_folder(chosen)
        if len(top.folders) != 1 or top.photos or top.records or is_oxford(top.path):
            break
        inner = list_folder(top.path / top.folders[0])
        if top.folders[0].lower() in _SPLIT_OF or not (inner.folders or inner.records):
            break
        top = inner
    return top


def _split_folders(top: Listing) -> dict[str, Listing]:
    found: dict[str, Listing] = {}
    for name in top.folders:
        if split := _SPLIT_OF.get(name.lower()):
            if split in found:
                raise InputError(
                    f"{top.path} has both {found[split].path.name} and {name}. Keep one of them."
                )
            found[split] = list_folder(top.path / name)
    others = [name for name in top.folders if name.lower() not in _SPLIT_OF]
    # Among "bus" and "car", a folder of photos named "train" is a class.
    if not found or (others and not any(map(_holds_classes, found.values()))):
        return {"all": top}
    if others:
        progress.note(f"Left out {', '.join(others)}: {top.path} is divided into splits.")
    return {split: found[split] for split in _SPLIT_NAMES if split in found}


def _holds_classes(folder: Listing) -> bool:
    return bool(folder.records) or len(folder.folders) > len(folder.photos)


def _split_records(top: Listing) -> dict[str, list[Path]]:
    """Record files in one folder are split by their names, if each name tells its split."""
    files: dict[str, list[Path]] = {split: [] for split in _SPLIT_NAMES}
    for name in top.records:
        told = {_SPLIT_OF[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_OF}
        if len(told) != 1:
            return {"all": [top.path / name for name in top.records]}
        files[told.pop()].append(top.path / name)
    return files
