"""The largest inputs that are accepted. Each is checked before memory is set aside for it."""

from mobileflower.errors import InputError

MAX_PIXELS = 300_000_000
MAX_RECORD_BYTES = 256 * 2**20
MAX_CLASSES = 100_000


def check_class_count(count: int, source: object) -> None:
    if count > MAX_CLASSES:
        raise InputError(
            f"{source} has {count:,} classes, past the limit of {MAX_CLASSES:,}. "
            "Check the path, or merge classes."
        )
