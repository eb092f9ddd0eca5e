"""What the readers of users' text files share: the text, a table's rows, and one-line errors."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from mobileflower.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv")
PHOTO_HEADING = re.compile(
    r"((image|img|file|photo)[ _-]?)?(id|name|path)s?|image|img|file|photo", re.IGNORECASE
)
_NUMBER = re.compile(r"\d{1,9}([.,]\d+)?([eE]\+\d{1,2})?")
_ROWS_SAMPLED = 200

type Rows = list[list[str]]
type Column = tuple[str, list[str]]


class Unclear(Exception):
    """What is wrong with the file, and the next step."""


@contextmanager
def reading(path: Path, megabytes: int) -> Iterator[str]:
    """Yield the file's text. Its faults, and any `Unclear`, become a line that names the file."""
    try:
        with path.open("rb") as file:
            content = file.read((megabytes << 20) + 1)
        if len(content) > megabytes << 20:
            raise Unclear(f"is past the limit of {megabytes} MB. Check the path")
        yield content.decode(json.detect_encoding(content))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise InputError(f"{path} isn't UTF-8 text. Save it again as UTF-8.") from error
    except (json.JSONDecodeError, csv.Error, RecursionError) as error:
        raise InputError(f"{path} is malformed: {error}. Correct it.") from error
    except Unclear as error:
        raise InputError(f"{path} {error}.") from error


def rows_of(text: str) -> Rows:
    """The rows that hold something, split by the delimiter that divides the most of them."""
    text = re.sub(r"\Asep=.[\r\n]+", "", text)

    def rows_by(delimiter: str) -> Iterator[list[str]]:
        lines = io.StringIO(text, newline=None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader)
        return (row for row in rows if any(row) and not row[0].startswith("# "))

    samples = {each: list(islice(rows_by(each), _ROWS_SAMPLED)) for each in "\t;,|"}
    divided = {each: sum(len(row) > 1 for row in rows) for each, rows in samples.items()}
    best = max(divided, key=divided.__getitem__)
    if len(samples[best]) > 1 and 2 * divided[best] <= len(samples[best]):
        # One column, in which a few cells hold a delimiter.
        readings = zip(*map(rows_by, samples), strict=False)
        return [min(reading, key=len) for reading in readings]
    return list(rows_by(best))


def columns_of(headings: list[str], rows: Rows) -> list[Column]:
    """Each column's heading and cells, with those that a short row lacks left empty."""
    return [
        ("".join(headings[at : at + 1]), [row[at] if at < len(row) else "" for row in rows])
        for at in range(max(map(len, [headings, *rows])))
    ]


def number_in(value: object) -> int | None:
    """A spreadsheet may write 3 as 3.0, 3,00 or 3E+00."""
    match = _NUMBER.fullmatch(str(value).strip())
    number = float(match[0].replace(",", ".")) if match else None
    return int(number) if number is not None and number.is_integer() else None


def numbers_in(values: Iterable[object]) -> list[int]:
    """Empty unless every value is a number."""
    found = [number_in(value) for value in values]
    return [] if None in found else [number for number in found if number is not None]
