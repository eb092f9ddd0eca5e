"""The largest inputs that are accepted. Each is checked before memory is set aside for it."""

from mobileflower.errors import InputError

MAX_PIXELS = 300_000_000
MAX_RECORD_BYTES = 256 * 2**20
MAX_CLASSES = 100_000
MAX_TABLE_MEGABYTES = 256
MAX_ARCHIVE_ENTRIES = 2_000_000
MAX_ARCHIVE_BYTES = 200 * 2**30
# Photos hardly compress. An archive may unpack to this many times its size, or to the floor below.
MAX_EXPANSION = 50
ANY_ARCHIVE_BYTES = 2**29


def check_class_count(count: int, source: object) -> None:
    if count > MAX_CLASSES:
        raise InputError(
            f"{source} has {count:,} classes, past the limit of {MAX_CLASSES:,}. "
            "Check the path, or merge classes."
        )
