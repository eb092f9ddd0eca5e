"""Finding a set's broken photos before the work starts."""

from collections.abc import Callable, Container, Iterator
from dataclasses import replace

from PIL import Image

from mobileflower import progress
from mobileflower.data.duplicates.finding import image_signature, signature_of
from mobileflower.data.photos.decoding import USUAL, BrokenPhoto, map_photos, pixels_of
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError

# More than this suggests a failed copy, and what is left can't be trusted to be representative.
_TOLERATED_SHARE = 0.1
_ALWAYS_TOLERATED = 5
_NAMED_IN_ERROR = 3
# A large file takes nearly as long to check as to load, so its pixels are kept: 150 MB at most.
_LARGE_BYTES = 300_000
_MOST_KEPT = 1000


def without_broken(photos: PhotoSet) -> PhotoSet:
    """The photos that decode. The others are named on standard error; too many is an error."""
    if all(photo.signature for photo in photos.photos):
        return photos
    worth_keeping = set(filter(_is_large, photos.photos[:_MOST_KEPT]))

    def screened(photo: Photo) -> Photo:
        if photo.signature or photo not in worth_keeping:
            return replace(photo, signature=signature_of(photo))
        pixels = pixels_of(photo, USUAL)
        signature = image_signature(Image.fromarray(pixels))
        return replace(photo, signature=signature, usual_pixels=pixels.tobytes())

    checks = progress.track(each_sound(screened, photos), "Checking photos", len(photos))
    sound = tuple(photo for _, photo in checks)
    kept = set(sound) if len(sound) < len(photos) else None
    skipped = [photo.name for photo in photos.photos if kept is not None and photo not in kept]
    return replace(photos, photos=sound, skipped=(*photos.skipped, *skipped))


def each_sound[Result](
    work: Callable[[Photo], Result], photos: PhotoSet, needed: Container[Photo] = ()
) -> Iterator[tuple[Photo, Result]]:
    """`work` on each photo that decodes. The others are named at the end, unless `needed`."""

    def attempt(photo: Photo) -> Result | BrokenPhoto:
        try:
            return work(photo)
        except BrokenPhoto as error:
            if photo in needed:
                raise
            # A new error, because this one's traceback holds the half-decoded pixels.
            return BrokenPhoto(photo, error.cause)

    broken = []
    for photo, outcome in zip(photos.photos, map_photos(attempt, photos.photos), strict=True):
        if isinstance(outcome, BrokenPhoto):
            broken.append(outcome)
        else:
            yield photo, outcome
    if broken:
        _skip_or_refuse(broken, photos)


def _is_large(photo: Photo) -> bool:
    try:
        return (photo.span[1] if photo.span else photo.path.stat().st_size) > _LARGE_BYTES
    except OSError:
        return False


def _skip_or_refuse(broken: list[BrokenPhoto], photos: PhotoSet) -> None:
    if len(photos) == 1:
        raise broken[0]
    for each in broken:
        progress.note(f"Broken photo {each.photo.location}: {each.cause}.")
    tolerated = max(_TOLERATED_SHARE * len(photos), min(_ALWAYS_TOLERATED, len(photos) / 3))
    if len(broken) > tolerated:
        examples = ", ".join(each.photo.name for each in broken[:_NAMED_IN_ERROR])
        raise InputError(
            f"{len(broken):,} of the {len(photos):,} photos in {photos.description} are broken "
            f"({examples}{', ...' if len(broken) > _NAMED_IN_ERROR else ''}), too many to skip. "
            "Replace or remove them."
        )
    progress.note(f"Skipping {len(broken):,} broken of {len(photos):,} photos.")
