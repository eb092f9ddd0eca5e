"""Photos in class folders or a flat folder, with or without split folders above them."""

from pathlib import Path

from mobileflower.data.labels.class_names import named
from mobileflower.data.limits import check_class_count
from mobileflower.data.photos.listing import Listing, as_text, list_folder, walk
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError


def read_folders(root: Path, splits: dict[str, Listing], notes: list[str]) -> dict[str, PhotoSet]:
    """The photos of each split. The first split that has class folders defines the classes."""
    sets = {}
    keys: list[str] = []
    names: tuple[str, ...] = ()
    for split, top in splits.items():
        prefix = "" if split == "all" else f"{top.path.relative_to(root).as_posix()}/"
        check_class_count(len(top.folders), top.path)
        # Keras wants even unlabelled test photos inside one folder, such as test/unknown.
        wrapped = keys and len(top.folders) == 1 and _key(top.folders[0]) not in _index(keys)
        if _is_flat(top) or (split == "test" and wrapped):
            sets[split] = PhotoSet(tuple(photos_under(top, prefix)), (), "")
            continue
        defining = not keys
        if defining:
            keys, names = top.folders, named(top.folders, top.path)
        if top.photos:
            notes.append(f"Left out {len(top.photos)} photos in {top.path} that are in no class.")
        photos = _labelled(top, prefix, keys, defining)
        sets[split] = PhotoSet(tuple(photos), names, "", tuple(map(as_text, keys)))
    return sets


def photos_under(top: Listing, prefix: str, label: int | None = None) -> list[Photo]:
    return [
        Photo(listing.path / name, as_text(f"{prefix}{between}{name}"), label)
        for between, listing in walk(top)
        for name in listing.photos
    ]


def _is_flat(top: Listing) -> bool:
    """A few loose photos, such as a preview, don't make class folders a flat folder."""
    below = 0
    for between, listing in walk(top):
        below += len(listing.photos) if between else 0
        if below >= max(len(top.photos), 1):
            return False
    return True


def _labelled(top: Listing, prefix: str, keys: list[str], defining: bool) -> list[Photo]:
    exact, loose = {key: label for label, key in enumerate(keys)}, _index(keys)
    photos = []
    homes: dict[Path, Path] = {}
    for name in top.folders:
        folder = list_folder(top.path / name)
        if len(top.folders) > 2 and len(folder.folders) >= len(top.folders) - 1:
            _refuse_nested_copy(top, folder)
        _refuse_shared_folders(folder, homes)
        label = exact.get(name, loose.get(_key(name)))
        found = photos_under(folder, f"{prefix}{name}/", label)
        if defining and not found:
            raise InputError(f"The class folder {folder.path} has no photos. Fill or remove it.")
        if label is None and found:
            raise InputError(
                f"{folder.path} is a class that the training photos lack. "
                "Rename or remove it, or add that class to them."
            )
        photos += found
    return photos


def _refuse_shared_folders(folder: Listing, homes: dict[Path, Path]) -> None:
    """A link from one class into another would give its photos both labels."""
    for _, listing in walk(folder) if folder.folders else [("", folder)]:
        home = homes.setdefault(listing.path.resolve(), listing.path)
        if home != listing.path:
            raise InputError(
                f"{home} and {listing.path} are one folder, through a link, so its photos would "
                "be in two classes. Remove the link."
            )


def _refuse_nested_copy(top: Listing, folder: Listing) -> None:
    if set(top.folders) - {folder.path.name} <= set(folder.folders):
        raise InputError(
            f"{folder.path} holds a second set of class folders, so it can't be a class. "
            "Give that folder as the data, or move it out."
        )


def _key(name: str) -> str:
    return as_text(name).casefold()


def _index(keys: list[str]) -> dict[str, int]:
    return {_key(key): label for label, key in enumerate(keys)}
