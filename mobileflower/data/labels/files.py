"""Label files: a name to a line, a JSON list or map, or a table of numbers and names."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mobileflower.data.limits import MAX_CLASSES
from mobileflower.errors import InputError

_LARGEST_FILE = 32 * 2**20

_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_NUMBER = re.compile(r"(\d{1,9})(?:[.,]0+)?")
_NUMBERED_LINE = re.compile(r"(\d{1,9})(?:\s*[.:),;]\s*|\s+-\s+|\s+)(\S.*)")
_NAME_HEADING = re.compile(
    r"((class|category|label|display|common)[ _-]?)?(name|label|class|category|species)(s|es)?",
    re.IGNORECASE,
)
_NUMBER_HEADING = re.compile(
    r"#|((class|category|label)[ _-]?)?(id|idx|index|number|no\.?|label|class)", re.IGNORECASE
)
_WRAPPING_KEYS = ("id2label", "labels", "classes", "class_names", "names", "class_to_idx")


class _Unclear(Exception):
    """What is wrong with the file, and the next step."""


def read_labels(path: Path) -> dict[int, str]:
    """The names by number, in order. Numbers run without gaps from 0 or, if the file says, 1."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise _Unclear("is over 32 MB, too large for labels. Check the path")
        text = content.decode(json.detect_encoding(content))
        suffix = path.suffix.lower()
        if suffix == ".json" or text.lstrip().startswith(("{", '["', "[\n", "[\r")):
            numbered = _from_json(json.loads(text, object_pairs_hook=_without_repeats))
        elif suffix in (".csv", ".tsv"):
            numbered = _from_table(text)
        else:
            numbered = _from_lines(text)
        return _in_order(numbered)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise InputError(f"{path} isn't UTF-8 text. Save it again as UTF-8.") from error
    except (json.JSONDecodeError, csv.Error, RecursionError) as error:
        raise InputError(f"{path} is malformed: {error}. Correct it.") from error
    except _Unclear as error:
        raise InputError(f"{path} {error}.") from error


def clean_labels(names: Iterable[object]) -> tuple[str, ...]:
    """Each name on one line, as `labels.txt` needs, and with its accents composed."""
    texts = (" ".join(_CONTROLS.sub(" ", str(name)).split()) for name in names)
    labels = tuple(unicodedata.normalize("NFC", text) for text in texts)
    if "" in labels:
        raise InputError(f"Label {labels.index('') + 1} is empty. Give every class a name.")
    return labels


def _in_order(numbered: Sequence[tuple[int, str]]) -> dict[int, str]:
    if not numbered:
        raise _Unclear("holds no labels. List one class to a line")
    if len(numbered) > MAX_CLASSES:
        raise _Unclear(f"holds over {MAX_CLASSES:,} labels, the limit. Check the path")
    numbers, names = zip(*sorted(numbered), strict=True)
    for expected, number in enumerate(numbers, min(numbers[0], 1)):
        if number != expected:
            fault = f"repeats class {number}" if number < expected else f"lacks class {expected}"
            raise _Unclear(f"{fault}. Number the classes once each, from 0 or 1")
    for number, name in numbered:
        if not name.strip():
            raise _Unclear(f"has no name for class {number}. Give every class a name")
    return dict(zip(numbers, clean_labels(names), strict=True))


def _number(value: object) -> int | None:
    match = _NUMBER.fullmatch(str(value).strip())
    return int(match[1]) if match else None


def _numbers(values: Iterable[object]) -> list[int]:
    """Empty unless every value is a number."""
    found = [_number(value) for value in values]
    return [] if None in found else [number for number in found if number is not None]


def _from_lines(text: str) -> list[tuple[int, str]]:
    lines = [line.strip() for line in io.StringIO(text, newline=None) if line.strip()]
    if len(lines) == 1 or all("\t" in line for line in lines):
        return _from_table(text)
    matches = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    numbers = [int(match[1]) for match in matches]
    # Numbered lines count from 0 or 1, and differ without the numbers. "10 euros" and "20 euros"
    # are names, as are "1 star", "2 stars" and "3 stars".
    distinct = len({match[2] for match in matches}) > 0.9 * len(lines)
    if distinct and len(matches) == len(lines) and min(numbers) <= 1 and max(numbers) <= len(lines):
        return [(int(match[1]), match[2]) for match in matches]
    return list(enumerate(lines))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in pairs:
        if key in document:
            raise _Unclear(f"repeats the key {key!r}. Keep one")
        document[key] = value
    return document


def _from_json(document: Any) -> list[tuple[int, str]]:
    if isinstance(document, dict):
        for key in _WRAPPING_KEYS:
            if isinstance(document.get(key), list | dict):
                return _from_json(document[key])
        if document and all(type(value) is int and value >= 0 for value in document.values()):
            return [(number, name) for name, number in document.items()]
        if numbers := _numbers(document):
            return list(zip(numbers, map(_json_name, document.values()), strict=True))
    elif isinstance(document, list):
        if document and all(isinstance(entry, dict) for entry in document):
            headings = list(document[0])
            rows = [[_json_name(entry.get(key)) for key in headings] for entry in document]
            return _from_rows([headings, *rows])
        return list(enumerate(map(_json_name, document)))
    raise _Unclear('is neither a list of names nor a map such as {"0": "daisy"}. Make it one')


def _json_name(value: Any) -> str:
    # Keras's ImageNet index pairs each name with an ID before it.
    name = value[-1] if isinstance(value, list) and len(value) == 2 else value
    if isinstance(name, list | dict):
        raise _Unclear("nests its labels too deeply. Make it a list of names")
    return "" if name is None else str(name)


def _from_table(text: str) -> list[tuple[int, str]]:
    text = re.sub(r"\Asep=.\r?\n", "", text)

    def rows_by(delimiter: str) -> list[list[str]]:
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        rows = [[cell.strip() for cell in row] for row in reader]
        return [row for row in rows if any(row) and not row[0].startswith("# ")]

    tables = [rows_by(delimiter) for delimiter in "\t;,"]
    rows = max(tables, key=lambda rows: sum(len(row) > 1 for row in rows))
    if len(rows) > 1 and 2 * sum(len(row) > 1 for row in rows) <= len(rows):
        # One column, in which a few names hold a delimiter.
        rows = [min(readings, key=len) for readings in zip(*tables, strict=False)]
    return _from_rows(rows)


def _from_rows(rows: list[list[str]]) -> list[tuple[int, str]]:
    if len(rows) <= 1:
        cells = [cell for row in rows for cell in row if cell]
        return [] if cells and _NAME_HEADING.fullmatch(cells[-1]) else list(enumerate(cells))
    headings, rows = _under_headings(rows)
    width = max(map(len, [headings, *rows]))
    headings, *rows = ([*row, *[""] * (width - len(row))] for row in [headings, *rows])
    columns = [(heading, [row[at] for row in rows]) for at, heading in enumerate(headings)]
    columns = [(heading, cells) for heading, cells in columns if any(cells)]
    lone = any(map(_NAME_HEADING.fullmatch, headings)) and len(columns) == 1
    if lone and not _NAME_HEADING.fullmatch(columns[0][0]):
        raise _Unclear("has an empty column of names. Fill it in")
    if len(columns) <= 1:
        return list(enumerate(cell for _, cells in columns for cell in cells))

    numeric = [(heading, cells) for heading, cells in columns if _numbers(cells)]
    names = _only([column for column in columns if column not in numeric], _NAME_HEADING, "names")
    if not numeric:
        return list(enumerate(names))
    return list(zip(_numbers(_only(numeric, _NUMBER_HEADING, "numbers")), names, strict=True))


def _under_headings(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """The row of headings, if there is one, and the rows below it. Titles above it are dropped."""
    if not rows[0][0] and rows[1][0] == "0":
        # pandas leaves its index without a heading.
        return rows[0], rows[1:]
    for at, row in enumerate(rows[: min(10, len(rows) - 1)]):
        if any(_number(cell) is not None for cell in row):
            break
        filled = [cell for cell in row if cell]
        above_numbers = len(filled) > 1 and any(_number(cell) is not None for cell in rows[at + 1])
        if above_numbers or any(_NAME_HEADING.fullmatch(cell) for cell in filled):
            return row, rows[at + 1 :]
    return [], rows


def _only(columns: list[tuple[str, list[str]]], heading: re.Pattern[str], what: str) -> list[str]:
    chosen = columns if len(columns) == 1 else [c for c in columns if heading.fullmatch(c[0])]
    if len(chosen) != 1:
        raise _Unclear(
            f"has no one column of class {what}. Give it a row for each class, headed index,name"
        )
    return chosen[0][1]
