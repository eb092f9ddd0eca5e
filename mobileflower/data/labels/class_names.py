"""Names for a dataset's classes: their folders' names, or those that a file beside them gives."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from mobileflower.data.labels.files import read_labels
from mobileflower.data.photos.listing import as_text

NAME_MAP = "cat_to_name.json"
# A plain list says which name goes with a number only where numbers are output indices.
RECORD_NAME_FILES = (NAME_MAP, "labels.txt")


def named(keys: Sequence[str], folder: Path, files: Sequence[str] = (NAME_MAP,)) -> tuple[str, ...]:
    """A name for each class, in the same order, so that naming never moves an output."""
    names = [" ".join(as_text(key).split()) for key in keys]
    if all(name.isdecimal() for name in names):
        numbers = [int(name) for name in names]
        for mapping in name_maps_near(folder, files):
            if mapping.keys() >= set(numbers):
                names = [mapping[number] for number in numbers]
                break
    counts = Counter(names)
    # Two classes that share a name must stay apart in reports and apps.
    return tuple(
        name if counts[name] == 1 and name else f"{name} ({index})".strip()
        for index, name in enumerate(names)
    )


def named_by_labels(classes: tuple[str, ...], labels: object) -> tuple[str, ...]:
    """Outputs count from 0, so a label file that counts from 1 gives the folders' numbers."""
    if classes and isinstance(labels, str | Path) and all(map(str.isdecimal, classes)):
        mapping = read_labels(Path(labels))
        if 0 not in mapping and mapping.keys() >= set(map(int, classes)):
            return tuple(mapping[int(number)] for number in classes)
    return classes


def name_maps_near(folder: Path, files: Sequence[str]) -> Iterator[dict[int, str]]:
    """The label files in a split's folder, its dataset's folder or the one that holds that."""
    folder = folder.resolve()
    for near in (folder, *folder.parents[:2]):
        # An export's own labels.txt names its outputs, not the data that lies near it.
        if (near / "report.json").exists():
            continue
        for path in (near / file for file in files):
            spellings = (path, path.with_suffix(path.suffix.upper()))
            if found := next(filter(Path.is_file, spellings), None):
                yield read_labels(found, number_repeats=True)
