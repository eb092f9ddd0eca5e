"""Which photos calibrate, and which the gate scores on. The two never overlap."""

from dataclasses import dataclass, replace

from mobileflower.data.duplicates.finding import straddling
from mobileflower.data.duplicates.seen import marks_of, recognised
from mobileflower.data.labels.matching import relabelled
from mobileflower.data.layouts.datasets import Dataset
from mobileflower.data.photos.screening import without_broken
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.data.splits import balanced_sample, split
from mobileflower.errors import InputError
from mobileflower.gate.report import PhotosUsed

CALIBRATION_PHOTOS = 128
_SPARE_PHOTOS = 128
_MOST_HELD_OUT = 512
_HELD_OUT_SHARE = 0.25
_FEWEST_UNSEEN = 30


@dataclass(frozen=True)
class Seen:
    """Marks of photos."""

    calibration: frozenset[str]
    training: frozenset[str]


@dataclass(frozen=True)
class PhotoPlan:
    calibration: PhotoSet
    spare: PhotoSet
    """For choosing among recovery steps."""
    gate: PhotoSet
    seen: Seen
    measured_on: PhotosUsed
    calibrated_on: PhotosUsed


def plan_photos(
    source: PhotoSet,
    scoring: PhotoSet | None,
    labels: tuple[str, ...],
    trained_on: frozenset[str],
    *,
    synthetic: bool = False,
) -> PhotoPlan:
    """Calibrate on a sample of `source`. Without `scoring`, the gate gets another part of it."""
    wanted = CALIBRATION_PHOTOS + _SPARE_PHOTOS
    pool = without_broken(balanced_sample(source, wanted + (0 if scoring else _MOST_HELD_OUT)))
    if scoring is None:
        pool, held_out = _hold_out(pool, wanted)
        gate, copies = _labelled_if_possible(held_out, labels), frozenset[Photo]()
    else:
        gate = without_broken(relabelled(scoring, labels))
        pool = _leaving_enough(pool, gate)
        copies = frozenset(s.photo for s in straddling({"calibration": pool, "gate": gate}))
    pool = balanced_sample(pool, wanted)
    seen = Seen(marks_of(pool.photos), trained_on)
    # People calibrate on their training photos, and a checkpoint doesn't say which those were.
    familiar = not (scoring or trained_on or synthetic)
    gate, measured_on = unseen_part(
        gate, seen, synthetic=synthetic and not scoring, familiar=familiar, copies=copies
    )
    calibration = replace(pool, photos=pool.photos[:CALIBRATION_PHOTOS])
    calibrated_on = PhotosUsed(
        source.description,
        len(calibration),
        bool(pool.classes),
        synthetic,
        broken=len(pool.skipped),
    )
    spare = replace(pool, photos=pool.photos[CALIBRATION_PHOTOS:])
    return PhotoPlan(calibration, spare, gate, seen, measured_on, calibrated_on)


def scoring_part(dataset: Dataset) -> PhotoSet | None:
    """The photos of a calibration set that its owner set apart, if any."""
    apart = "train" in dataset.splits and {"val", "test"} & set(dataset.labelled or dataset.splits)
    return dataset.for_scoring if apart else None


def unseen_part(
    photos: PhotoSet,
    seen: Seen,
    *,
    synthetic: bool = False,
    familiar: bool = False,
    copies: frozenset[Photo] = frozenset(),
) -> tuple[PhotoSet, PhotosUsed]:
    """The photos that neither calibration nor training saw, and the report's account of them.

    Where few are left, training photos stay in without their labels: they still show int8's noise.
    """
    calibrated = recognised(photos.photos, seen.calibration)
    left = photos.subset(
        index
        for index, photo in enumerate(photos.photos)
        if not (calibrated[index] or photo in copies)
    )
    if not left:
        raise InputError(
            f"Calibration used every photo in {photos.description}. Give other photos with --data."
        )
    trained = recognised(left.photos, seen.training)
    kept = left.subset(index for index in range(len(left)) if not trained[index])
    if len(kept) < min(_FEWEST_UNSEEN, len(left) / 2):
        kept, familiar = without_labels(left), True
    return kept, PhotosUsed(
        photos.description,
        photos=len(kept),
        labelled=bool(kept.classes),
        synthetic=synthetic,
        trained_on=sum(trained),
        broken=len(photos.skipped),
        shared_with_calibration=len(photos) - len(left),
        familiar=familiar,
    )


def _hold_out(pool: PhotoSet, wanted: int) -> tuple[PhotoSet, PhotoSet]:
    share = max(
        _HELD_OUT_SHARE, min(1 - CALIBRATION_PHOTOS / len(pool), 0.5), 1 - wanted / len(pool)
    )
    # Unstratified, because a set may have only one photo of each class.
    kept, apart = split(without_labels(pool), [1 - share, share])
    names = {(photo.path, photo.span) for photo in apart.photos}
    is_apart = [(photo.path, photo.span) in names for photo in pool.photos]
    if not kept or not apart:
        raise InputError(
            f"{pool.description} has too few photos both to calibrate and to check the result. "
            "Give about 128 or more, or give --data too."
        )
    return (
        pool.subset(index for index, held in enumerate(is_apart) if not held),
        pool.subset(
            (index for index, held in enumerate(is_apart) if held),
            f"held out from {pool.description}",
        ),
    )


def _leaving_enough(pool: PhotoSet, gate: PhotoSet) -> PhotoSet:
    """When one small folder serves both, calibration takes only half of it."""
    scored = {(photo.path.resolve(), photo.span) for photo in gate.photos}
    shared = sum((photo.path.resolve(), photo.span) in scored for photo in pool.photos)
    if 2 * shared <= len(gate):
        return pool
    return replace(pool, photos=pool.photos[: max(1, len(gate) // 2)])


def _labelled_if_possible(photos: PhotoSet, labels: tuple[str, ...]) -> PhotoSet:
    """Calibration photos may sit in folders that aren't the model's classes."""
    try:
        return relabelled(photos, labels)
    except InputError:
        return without_labels(photos)


def without_labels(photos: PhotoSet) -> PhotoSet:
    return replace(photos, photos=tuple(replace(p, label=None) for p in photos.photos), classes=())
