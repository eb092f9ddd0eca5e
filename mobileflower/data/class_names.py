"""Names for a dataset's classes: their folders' names, or those that a file beside them gives."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from mobileflower.data.listing import as_text
from mobileflower.errors import InputError

NAME_MAP = "cat_to_name.json"


def named(keys: Sequence[str], folder: Path) -> tuple[str, ...]:
    """A name for each class, in the same order, so that naming never moves an output."""
    names = [" ".join(as_text(key).split()) for key in keys]
    if all(name.isdecimal() for name in names):
        for path in files_near(folder, NAME_MAP):
            mapping = _read_map(path)
            if all(int(name) in mapping for name in names):
                names = [mapping[int(name)] for name in names]
                break
    counts = Counter(names)
    # Two classes that share a name must stay apart in reports and apps.
    return tuple(
        name if counts[name] == 1 and name else f"{name} ({index})".strip()
        for index, name in enumerate(names)
    )


def files_near(folder: Path, name: str) -> Iterator[Path]:
    """Files of this name in a split's folder, its dataset's folder or the one that holds that."""
    folder = folder.resolve()
    return (path for near in (folder, *folder.parents[:2]) if (path := near / name).is_file())


def _read_map(path: Path) -> dict[int, str]:
    try:
        return {int(k): " ".join(v.split()) for k, v in json.loads(path.read_bytes()).items()}
    except (ValueError, AttributeError) as error:
        raise InputError(
            f'{path} isn\'t a map from class numbers to names, like {{"1": "rose"}}. Mend it.'
        ) from error
