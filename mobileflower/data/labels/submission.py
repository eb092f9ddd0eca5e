"""The `id,label` file that a Kaggle competition takes, checked before and after predicting."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from pathlib import Path

from mobileflower.data.labels.class_names import NAME_MAP, RECORD_NAME_FILES, name_maps_near
from mobileflower.data.labels.files import clean_label, read_labels
from mobileflower.data.labels.text import PHOTO_HEADING, Unclear, columns_of, reading, rows_of
from mobileflower.data.limits import MAX_TABLE_MEGABYTES
from mobileflower.data.photos.listing import as_text
from mobileflower.data.photos.sets import Photo
from mobileflower.errors import InputError
from mobileflower.folders import replacing

_HEADINGS = ("id", "label")


class Submission:
    """Making one checks the IDs, so that a mismatch costs no prediction time."""

    def __init__(
        self,
        path: Path,
        photos: Sequence[Photo],
        labels: Sequence[str],
        sample: Path | None,
        label_file: object = None,
    ) -> None:
        self._path = path.expanduser()
        ids = [as_text(photo.path.stem) if photo.is_file else photo.name for photo in photos]
        self._headings: Sequence[str] = _HEADINGS
        # The sample's IDs, which replace these, must stay as given.
        written, examples = list(map(_as_text, ids)), set[str]()
        wanted = ids
        if sample:
            self._headings, written, examples = _read_sample(sample.expanduser())
            wanted = [unicodedata.normalize("NFC", each) for each in written]
            if set(wanted).isdisjoint(ids):
                ids = [as_text(p.path.name) if p.is_file else p.name for p in photos]
            _refuse(_repeated(wanted), f"{sample} repeats", "Keep one row for each")
        _refuse(_repeated(ids), "The photos repeat", "Give only the test photos, once each")
        _refuse(set(wanted) - set(ids), f"No photo has {sample}'s", "Give all the test photos")
        _refuse(set(ids) - set(wanted), f"{sample} lacks", "Give only the test photos")
        self._values = _class_values(labels, photos[0].path.parent, label_file, examples)
        photo_of = dict(zip(ids, photos, strict=True))
        self._rows = [(text, photo_of[each]) for text, each in zip(written, wanted, strict=True)]

    def write(self, outputs: Mapping[Photo, int]) -> None:
        """Write the file, whole or not at all, from the model's best output for each photo."""
        unanswered = [text for text, photo in self._rows if photo not in outputs]
        _refuse(unanswered, "A submission can't skip the broken photos with", "Replace them")
        impossible = [t for t, photo in self._rows if not 0 <= outputs[photo] < len(self._values)]
        _refuse(impossible, "The model gave no label of its own for", "Export or train it again")
        try:
            with (
                replacing(self._path) as draft,
                draft.open("w", encoding="utf-8", newline="") as file,
            ):
                writer = csv.writer(file, lineterminator="\n")
                writer.writerow(self._headings)
                writer.writerows((t, self._values[outputs[photo]]) for t, photo in self._rows)
        except OSError as error:
            raise InputError(
                f"Can't write {self._path}: {error.strerror}. Choose another --submission."
            ) from error


def _class_values(
    labels: Sequence[str], folder: Path, label_file: object, examples: set[str]
) -> Sequence[int | str]:
    """What the competition calls each output. An output's index is no answer: data may count from
    1, skip numbers, or have been sorted as text."""
    if all(map(str.isdecimal, labels)):
        return [int(label) for label in labels]
    if examples and examples <= set(labels):
        return [_as_text(label) for label in labels]
    maps = name_maps_near(folder, RECORD_NAME_FILES)
    # A label file that counts from 0 may only be counting outputs.
    if isinstance(label_file, str | Path) and 0 not in (given := read_labels(Path(label_file))):
        maps = chain([given], maps)
    for mapping in maps:
        number_of = {name: number for number, name in mapping.items()}
        if number_of.keys() >= set(labels):
            return [number_of[label] for label in labels]
    raise InputError(
        f"Nothing says which number the competition gives {labels[0]!r}. Put a {NAME_MAP} such as "
        '{"1": "daisy"} beside the photos. If it takes names, give a --sample that shows one.'
    )


def _read_sample(path: Path) -> tuple[list[str], list[str], set[str]]:
    """The two headings, the IDs in order, and the labels that stand beside them."""
    with reading(path, MAX_TABLE_MEGABYTES) as text:
        rows = rows_of(text)
        for at, row in enumerate(rows[:20]):
            ids = [n for n, cell in enumerate(row) if PHOTO_HEADING.fullmatch(cell)]
            others = [n for n, cell in enumerate(row) if cell and n not in ids[:1]]
            if ids and others:
                columns = columns_of(row, rows[at + 1 :])
                labelled = [n for n in others if len(others) == 1 or row[n].lower() == _HEADINGS[1]]
                if not labelled:
                    raise Unclear("has a column for each class. Only a file of id,label is written")
                (heading, cells), (label, examples) = columns[ids[0]], columns[labelled[0]]
                return [heading, label], cells, set(map(clean_label, examples)) - {""}
        raise Unclear("has no row of headings. Head it id,label")


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return re.sub(r"^(?=[=+\-@\t\r])", "'", cell)


def _repeated(ids: Sequence[str]) -> list[str]:
    return [each for each, count in Counter(ids).items() if count > 1]


def _refuse(ids: Collection[str], fault: str, remedy: str) -> None:
    if ids:
        more = f" and {len(ids) - 1:,} more" if len(ids) > 1 else ""
        raise InputError(f"{fault} ID {min(ids)!r}{more}. {remedy}.")
