"""Telling a dataset's split folders from its class folders."""

from collections import defaultdict

from mobileflower.data.layouts.split_names import (
    SPLITS,
    SplitName,
    is_filler,
    split_name,
    split_of,
    words_of,
)
from mobileflower.data.photos.listing import Listing, list_folder
from mobileflower.errors import InputError

_DEEPEST_DOUBLING = 3
# Among more folders than this, names such as "bullet train" are classes.
_MOST_BESIDE_SPLITS = 3


def split_folders(top: Listing, notes: list[str]) -> dict[str, Listing]:
    """Each split's folder, or `top` as "all" if its folders are classes."""
    told = {name: each for name in top.folders if (each := split_name(name))}
    inside = {name: _undoubled(list_folder(top.path / name)) for name in told}
    others = [name for name in top.folders if name not in told]
    chosen = _agreeing(told, inside, len(others))
    if not chosen:
        _refuse_strays(top, told, inside)
        return {"all": top}
    found: dict[str, str] = {}
    # `train` is the split where there is a `train_extra` too.
    for name in sorted(chosen, key=lambda name: not told[name].bare):
        first = found.setdefault(told[name].split, name)
        if first != name and told[first].bare == told[name].bare:
            raise InputError(f"{top.path} has both {first} and {name}. Keep one of them.")
    if left_out := [name for name in top.folders if name not in found.values()]:
        notes.append(f"Left out {', '.join(left_out)}: {top.path} is divided into splits.")
    return {split: inside[found[split]] for split in SPLITS if split in found}


def _agreeing(told: dict[str, SplitName], inside: dict[str, Listing], others: int) -> list[str]:
    """The folders that are splits. A "steam train" beside a "test tube" is none."""
    families = defaultdict(list)
    for name, found in told.items():
        families[found.rest].append(name)
    plain = families.get((), [])
    structured = [name for name in told if _holds_classes(inside[name])]
    if plain and (set(plain) & set(structured) or (not others and len(plain) == len(told))):
        covered = {told[name].split for name in plain}
        return plain + [name for name in structured if told[name].split not in covered]
    if len({told[name].split for name in plain}) > 1:
        return plain
    if others > _MOST_BESIDE_SPLITS:
        return []
    paired = [names for names in families.values() if len({told[n].split for n in names}) > 1]
    if len(paired) > 1:
        return list(told)
    if paired or len({told[name].split for name in structured}) > 1:
        return paired[0] if paired else structured
    return []


def _refuse_strays(top: Listing, told: dict[str, SplitName], inside: dict[str, Listing]) -> None:
    def others_hold_classes(name: str) -> bool:
        siblings = (list_folder(top.path / other) for other in top.folders if other != name)
        return all(map(_holds_classes, siblings))

    if len(top.photos) > sum(len(folder.photos) for folder in inside.values()) > 0:
        return
    for name, found in told.items():
        nested = len(inside[name].folders) > 1 and _holds_classes(inside[name])
        if not found.could_be_a_class or (nested and not others_hold_classes(name)):
            raise InputError(
                f"{top.path / name} looks like a split, but lies among class folders. Rename it "
                "if it is a class. Otherwise move it out, or give the folder that has the classes."
            )


def _holds_classes(folder: Listing) -> bool:
    return bool(folder.records) or len(folder.folders) > len(folder.photos)


def _undoubled(folder: Listing) -> Listing:
    """Step into `train/train`, `test_set/test` or `train/images`."""
    split = split_of(folder.path.name)
    for _ in range(_DEEPEST_DOUBLING):
        if len(folder.folders) != 1 or folder.photos or folder.records:
            break
        name, inner = folder.folders[0], list_folder(folder.path / folder.folders[0])
        told, words = split_name(name), words_of(name)
        repeats = name == folder.path.name or (told and told.split == split and not told.rest)
        wraps = len(inner.folders) > 1 and not inner.photos
        if not (repeats or wraps or (words and all(map(is_filler, words)))):
            break
        folder = inner
    return folder
