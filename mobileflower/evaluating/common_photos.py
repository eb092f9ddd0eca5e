"""The photos on which two models can fairly be compared."""

from dataclasses import dataclass, replace

from mobileflower.data.labels.matching import match_classes, relabelled
from mobileflower.data.photos.screening import without_broken
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError
from mobileflower.evaluating.subject import Subject

_GIVE_DATA = "Give labelled photos as DATA; those that either model saw are left out."


@dataclass(frozen=True)
class CommonPhotos:
    old: PhotoSet
    new: PhotoSet
    """The same photos in the same order, each set labelled with its own model's outputs."""
    seen: int
    """How many more were left out because one of the models saw them."""
    unmatched_classes: list[str]


def from_data(old: Subject, new: Subject, photos: PhotoSet) -> CommonPhotos:
    sound = without_broken(photos)
    return _common(old, new, sound, sound)


def from_folders(old: Subject, new: Subject) -> CommonPhotos:
    """The held-out photos that the models keep. A copy serves only a model that it does justice."""
    theirs, ours = old.held_out, new.held_out
    if ours and _serves(new, old):
        return from_data(old, new, ours)
    if theirs and _serves(old, new):
        return from_data(old, new, theirs)
    if not (ours or theirs):
        raise InputError(f"Neither model keeps labelled photos. {_GIVE_DATA}")
    if ours and theirs:
        # Each model can still have its own copy of a photo that both keep.
        own_copies = {photo.digest(): photo for photo in theirs.photos}
        if both := ours.subset(n for n, p in enumerate(ours.photos) if p.digest() in own_copies):
            both = without_broken(both)
            twins = (replace(p, path=own_copies[p.digest()].path) for p in both.photos)
            for_old = replace(both, photos=tuple(replace(p, usual_pixels=None) for p in twins))
            return _common(old, new, for_old, both)
    keeper, other = (new, old) if ours else (old, new)
    raise InputError(
        f"{keeper.name} keeps its photos only at its own input size, which would be unfair to "
        f"{other.name}. {_GIVE_DATA}"
    )


def _serves(keeper: Subject, other: Subject) -> bool:
    kept, wanted = keeper.model.preprocessing, other.model.preprocessing
    if kept.resize == wanted.resize == "stretch":
        return all(have >= need for have, need in zip(kept.shape, wanted.shape, strict=True))
    return (kept.resize, kept.shape) == (wanted.resize, wanted.shape)


def _common(old: Subject, new: Subject, for_old: PhotoSet, for_new: PhotoSet) -> CommonPhotos:
    matches = [match_classes(for_new, each.model.labels) for each in (old, new)]
    for subject, outputs in zip((old, new), matches, strict=True):
        if set(outputs) == {None}:
            relabelled(for_new, subject.model.labels)  # It says why none of the classes match.
    shared = [None not in outputs for outputs in zip(*matches, strict=True)]
    known = [n for n, photo in enumerate(for_new.photos) if shared[photo.label or 0]]
    if not known:
        raise InputError(
            f"{for_new.description} has no photos of a class that both models know. Give others."
        )
    unseen = set(old.unseen(new.unseen(for_new.subset(known))).photos)
    rows = [n for n in known if for_new.photos[n] in unseen]
    if not rows:
        raise InputError(
            f"Every photo in {for_new.description} was seen by one model or the other. "
            "Give other photos as DATA."
        )

    def labelled(photos: PhotoSet, subject: Subject, outputs: list[int | None]) -> PhotoSet:
        chosen: list[Photo] = [photos.photos[row] for row in rows]
        renumbered = tuple(replace(photo, label=outputs[photo.label or 0]) for photo in chosen)
        return replace(photos, photos=renumbered, classes=subject.model.labels)

    return CommonPhotos(
        labelled(for_old, old, matches[0]),
        labelled(for_new, new, matches[1]),
        len(known) - len(rows),
        [name for name, both in zip(for_new.classes, shared, strict=True) if not both],
    )
