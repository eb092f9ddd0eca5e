"""The `id,label` file that a Kaggle competition takes, checked before and after predicting."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from mobileflower.data.labels.class_names import RECORD_NAME_FILES, name_maps_near
from mobileflower.data.photos.listing import as_text
from mobileflower.data.photos.sets import Photo
from mobileflower.errors import InputError
from mobileflower.folders import replacing

_HEADINGS = ("id", "label")
_ID_HEADING = re.compile(r"((image|img|file|photo)[ _-]?)?(id|name)|image|file|photo", re.I)
_LARGEST_SAMPLE = 256 * 2**20


class Submission:
    """Making one checks the IDs, so that a mismatch costs no prediction time."""

    def __init__(
        self, path: Path, photos: Sequence[Photo], labels: Sequence[str], sample: Path | None
    ) -> None:
        self._path = path
        self._numbers = _class_numbers(labels, photos[0].path.parent)
        ids = [photo.name if photo.span else as_text(photo.path.stem) for photo in photos]
        self._headings: Sequence[str] = _HEADINGS
        # A spreadsheet would run an ID that starts like a formula. The sample's must stay as given.
        written = [re.sub(r"^(?=[=+\-@\t\r])", "'", each) for each in ids]
        wanted = ids
        if sample:
            self._headings, written = _read_sample(sample)
            wanted = [unicodedata.normalize("NFC", each) for each in written]
            if set(wanted).isdisjoint(ids):
                ids = [photo.name if photo.span else as_text(photo.path.name) for photo in photos]
            _refuse(_repeated(wanted), f"{sample} repeats", "Keep one row for each")
        _refuse(_repeated(ids), "The photos repeat", "Give only the test photos, once each")
        _refuse(set(wanted) - set(ids), f"No photo has {sample}'s", "Give all the test photos")
        _refuse(set(ids) - set(wanted), f"{sample} lacks", "Give only the test photos")
        photo_of = dict(zip(ids, photos, strict=True))
        self._rows = [(text, photo_of[each]) for text, each in zip(written, wanted, strict=True)]

    def write(self, outputs: Mapping[Photo, int]) -> None:
        """Write the file, whole or not at all, from the model's best output for each photo."""
        unanswered = [text for text, photo in self._rows if photo not in outputs]
        _refuse(unanswered, "A submission can't skip the broken photos with", "Replace them")
        impossible = [t for t, photo in self._rows if not 0 <= outputs[photo] < len(self._numbers)]
        _refuse(impossible, "The model gave no label of its own for", "Export or train it again")
        try:
            with (
                replacing(self._path) as draft,
                draft.open("w", encoding="utf-8", newline="") as file,
            ):
                writer = csv.writer(file, lineterminator="\n")
                writer.writerow(self._headings)
                writer.writerows((t, self._numbers[outputs[photo]]) for t, photo in self._rows)
        except OSError as error:
            raise InputError(
                f"Can't write {self._path}: {error.strerror}. Choose another --submission."
            ) from error


def _class_numbers(labels: Sequence[str], folder: Path) -> list[int]:
    """What the competition calls each output: the data's number for it, or else its index."""
    if all(map(str.isdecimal, labels)):
        return [int(label) for label in labels]
    for mapping in name_maps_near(folder, RECORD_NAME_FILES):
        number_of = {name: number for number, name in mapping.items()}
        if len(number_of) == len(mapping) and number_of.keys() >= set(labels):
            return [number_of[label] for label in labels]
    return list(range(len(labels)))


def _read_sample(path: Path) -> tuple[list[str], list[str]]:
    """The two headings, and the IDs in order."""
    try:
        if path.stat().st_size > _LARGEST_SAMPLE:
            raise InputError(f"{path} is over {_LARGEST_SAMPLE >> 20} MB. Check --sample.")
        text = path.read_text("utf-8-sig")
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            rows = [row for cells in reader if any(row := [cell.strip() for cell in cells])]
            for at, row in enumerate(rows[:20]):
                headings = [cell for cell in row if cell]
                columns = [n for n, cell in enumerate(row) if _ID_HEADING.fullmatch(cell)]
                if len(headings) > 1 and columns:
                    others = [cell for cell in headings if cell != row[columns[0]]]
                    label = others[0] if len(others) == 1 else _HEADINGS[1]
                    ids = ["".join(below[columns[0] :][:1]) for below in rows[at + 1 :]]
                    return [row[columns[0]], label], ids
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check --sample.") from error
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} isn't a UTF-8 CSV file. Save it again as one.") from error
    raise InputError(f"{path} has no row of headings. Save it as UTF-8, headed id,label.")


def _repeated(ids: Sequence[str]) -> list[str]:
    return [each for each, count in Counter(ids).items() if count > 1]


def _refuse(ids: Collection[str], fault: str, remedy: str) -> None:
    if ids:
        more = f" and {len(ids) - 1:,} more" if len(ids) > 1 else ""
        raise InputError(f"{fault} ID {min(ids)!r}{more}. {remedy}.")
