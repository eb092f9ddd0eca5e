"""Finding a set's broken photos before the work starts."""

from dataclasses import replace

from mobileflower import progress
from mobileflower.data.decoding import BrokenPhoto, map_photos
from mobileflower.data.duplicates import signature_of
from mobileflower.data.photos import Photo, PhotoSet
from mobileflower.errors import InputError

# More than this suggests a failed copy, and what is left can't be trusted to be representative.
_TOLERATED_SHARE = 0.1
_ALWAYS_TOLERATED = 5
_NAMED_IN_ERROR = 3


def without_broken(photos: PhotoSet) -> PhotoSet:
    """The photos that decode. The others are named on standard error; too many is an error."""
    if all(photo.signature for photo in photos.photos):
        return photos
    checks = map_photos(_checked, photos.photos)
    outcomes = list(progress.track(checks, "Checking photos", len(photos)))
    sound = tuple(outcome for outcome in outcomes if isinstance(outcome, Photo))
    broken = [outcome for outcome in outcomes if isinstance(outcome, BrokenPhoto)]
    if broken:
        for each in broken:
            progress.note(f"Broken photo {each.photo.location}: {each.cause}.")
        _check_enough_remain(photos, sound, [each.photo for each in broken])
        progress.note(f"Skipping {len(broken):,} broken of {len(photos):,} photos.")
    return replace(photos, photos=sound, skipped=(*photos.skipped, *(b.photo.name for b in broken)))


def _checked(photo: Photo) -> Photo | BrokenPhoto:
    try:
        return replace(photo, signature=signature_of(photo))
    except BrokenPhoto as error:
        # A new error, because this one's traceback holds the half-decoded pixels.
        return BrokenPhoto(photo, error.cause)


def _check_enough_remain(photos: PhotoSet, sound: tuple[Photo, ...], broken: list[Photo]) -> None:
    tolerated = max(_TOLERATED_SHARE * len(photos), min(_ALWAYS_TOLERATED, len(photos) / 3))
    if len(broken) > tolerated:
        examples = ", ".join(photo.name for photo in broken[:_NAMED_IN_ERROR])
        raise InputError(
            f"{len(broken):,} of the {len(photos):,} photos in {photos.description} are broken "
            f"({examples}{', ...' if len(broken) > _NAMED_IN_ERROR else ''}), too many to skip. "
            "Replace or remove them."
        )
