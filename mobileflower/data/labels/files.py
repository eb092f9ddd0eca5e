"""Label files, which name a model's outputs. The extension chooses the parser."""

import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mobileflower.data.labels.text import (
    TABLE_SUFFIXES,
    Column,
    Rows,
    Unclear,
    columns_of,
    number_in,
    numbers_in,
    reading,
    rows_of,
)
from mobileflower.data.limits import MAX_CLASSES
from mobileflower.errors import InputError

_MOST_MEGABYTES = 32
# YAML is parsed in Python, at a few seconds to the megabyte.
_MOST_YAML_MEGABYTES = 2

_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_NUMBERED_LINE = re.compile(r"(\d{1,9})(?:\s*[.:),;]\s*|\s+-\s+|\s+)(\S.*)")
_NAME_HEADING = re.compile(
    r"((class|category|label|display|common)[ _-]?)?(name|label|class|category|species)(s|es)?",
    re.IGNORECASE,
)
_PLAIN_NAME_HEADING = re.compile(r"((class|label)[ _-]?)?name|label", re.IGNORECASE)
_NUMBER_HEADING = re.compile(
    r"#|((class|category|label)[ _-]?)?(id|idx|index|number|nr\.?|no\.?|label|class)", re.IGNORECASE
)
_WRAPPING_KEYS = (
    *("names", "labels", "classes", "categories", "class_names", "label_names"),
    *("id2label", "idx_to_class", "class_to_idx"),
)
_YAML_LINE = re.compile(rf"---$|- |({'|'.join(_WRAPPING_KEYS)}|nc):(\s|$)")

type Numbered = list[tuple[int, str]]


def read_labels(path: Path, *, number_repeats: bool = False) -> dict[int, str]:
    """The names by number, in order. Numbers run without gaps from 0 or, if the file says, 1."""
    suffix = path.suffix.lower()
    is_yaml = suffix in (".yaml", ".yml")
    with reading(path.expanduser(), _MOST_YAML_MEGABYTES if is_yaml else _MOST_MEGABYTES) as text:
        if is_yaml:
            numbered = _from_document(_parsed_yaml(text))
        elif suffix == ".json":
            numbered = _from_document(json.loads(text, object_pairs_hook=_without_repeats))
        elif suffix in TABLE_SUFFIXES:
            numbered = _from_rows(rows_of(text))
        else:
            numbered = _from_lines(text)
        numbers, names = _in_order(numbered)
    labels = clean_labels(names, number_repeats=number_repeats, source=f"The labels in {path}")
    return dict(zip(numbers, labels, strict=True))


def clean_labels(
    names: Iterable[object], *, number_repeats: bool = False, source: str = "The labels"
) -> tuple[str, ...]:
    """Each name on one line, as `labels.txt` needs, and with its accents composed.

    Two classes with one name can't be told apart in a report or an app. They are refused, unless
    `number_repeats` adds their outputs' numbers: that is for names which the user didn't write.
    """
    labels = tuple(map(clean_label, names))
    if "" in labels:
        raise InputError(f"Label {labels.index('') + 1} is empty. Give every class a name.")
    counts = Counter(labels)
    if len(counts) < len(labels) and not number_repeats:
        repeated = next(label for label in labels if counts[label] > 1)
        raise InputError(f"{source} repeat {repeated!r}. Give each class a name of its own.")
    return tuple(name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(labels))


def clean_label(name: object) -> str:
    return unicodedata.normalize("NFC", " ".join(_CONTROLS.sub(" ", str(name)).split()))


def _in_order(numbered: Numbered) -> tuple[Sequence[int], Sequence[str]]:
    if not numbered:
        raise Unclear("holds no labels. List one class to a line")
    if len(numbered) > MAX_CLASSES:
        raise Unclear(f"holds over {MAX_CLASSES:,} labels, the limit. Check the path")
    numbers, names = zip(*sorted(numbered), strict=True)
    for expected, number in enumerate(numbers, min(numbers[0], 1)):
        if number != expected:
            fault = f"repeats class {number}" if number < expected else f"lacks class {expected}"
            raise Unclear(f"{fault}. Number the classes once each, from 0 or 1")
    for number, name in numbered:
        if not name.strip():
            raise Unclear(f"has no name for class {number}. Give every class a name")
    return numbers, names


def _from_lines(text: str) -> Numbered:
    lines = [line.strip() for line in io.StringIO(text, newline=None) if line.strip()]
    matches = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    numbers = [int(match[1]) for match in matches]
    # Numbered lines count from 0 or 1, and differ without the numbers. "10 euros" and "20 euros"
    # are names, as are "1 star", "2 stars" and "3 stars".
    counted = 0 < len(matches) == len(lines) and min(numbers) <= 1 and max(numbers) <= len(lines)
    if counted and (0 in numbers or len({match[2] for match in matches}) > 0.9 * len(lines)):
        return [(int(match[1]), match[2]) for match in matches]
    if other := _other_format(lines):
        raise Unclear(f"isn't one name to a line. If it is {other[0]}, rename it to {other[1]}")
    return list(enumerate(lines))


def _other_format(lines: list[str]) -> tuple[str, str] | None:
    if lines and re.match(r"""\{|\[\s*(["'{]|$)""", lines[0]):
        return "JSON or YAML", ".json or .yaml"
    if any(map(_YAML_LINE.match, lines)):
        return "YAML", ".yaml"
    if any("\t" in line for line in lines) or (len(lines) == 1 and "," in lines[0]):
        return "a table", ".csv"
    return None


def _parsed_yaml(text: str) -> Any:
    from ruamel.yaml import YAML, YAMLError

    try:
        # The base schema keeps every value as text, so the classes "no" and "010" stay themselves.
        return YAML(typ="base", pure=True).load(text)
    except (YAMLError, TypeError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        problem = clean_label(getattr(error, "problem", None) or "it isn't YAML")[:100]
        raise Unclear(f"is malformed{where}: {problem}. Correct it") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in pairs:
        if key in document:
            raise Unclear(f"repeats the key {key!r}. Keep one")
        document[key] = value
    return document


def _from_document(document: Any) -> Numbered:
    """JSON or YAML, which may keep its labels under a key among other settings."""
    settings = document if isinstance(document, dict) else {}
    keys = [key for key in _WRAPPING_KEYS if isinstance(settings.get(key), list | dict)]
    collections = [settings[key] for key in keys] or [document]
    numbered, *others = (sorted(_from_collection(each)) for each in collections)
    if any(other != numbered for other in others):
        raise Unclear(f"has different labels under {' and '.join(keys)}. Keep one")
    if keys and (count := _text(settings.get("nc"))) and number_in(count) != len(numbered):
        raise Unclear(f"says nc is {count}, but has {len(numbered):,} names. Correct one of them")
    return numbered


def _from_collection(collection: Any) -> Numbered:
    if isinstance(collection, list):
        if _are_records(collection):
            return _from_columns(_fields(collection))
        return list(enumerate(map(_name, collection)))
    if isinstance(collection, dict):
        values = list(collection.values())
        keys, numbers = numbers_in(collection), numbers_in(map(_text, values))
        # {"10": 1, "2": 2} is `class_to_idx` for numbered folders, and {"0": "10"} is the reverse.
        if numbers and not (keys and isinstance(values[0], str) and _counts(keys)):
            return list(zip(numbers, map(_name, collection), strict=True))
        if keys:
            names = _names(_fields(values)) if _are_records(values) else map(_name, values)
            return list(zip(keys, names, strict=True))
    raise Unclear(
        'is neither a list of names nor a map such as {"0": "daisy"}. Make it one, or put one '
        "under the key `names`"
    )


def _are_records(entries: list[Any]) -> bool:
    return bool(entries) and all(isinstance(entry, dict) for entry in entries)


def _fields(records: list[dict[str, Any]]) -> list[Column]:
    return [(str(key), [_text(record.get(key)) for record in records]) for key in records[0]]


def _text(value: Any) -> str:
    return "" if value is None or isinstance(value, list | dict) else str(value)


def _name(value: Any) -> str:
    # Keras's ImageNet index pairs each name with its WordNet ID.
    if isinstance(value, list) and len(value) == 2 and re.fullmatch(r"n\d+", _text(value[0])):
        value = value[1]
    if isinstance(value, list | dict):
        raise Unclear("has several values for one class. Make it a list of names")
    return _text(value)


def _from_rows(rows: Rows) -> Numbered:
    if len(rows) <= 1:
        cells = [cell for row in rows for cell in row if cell]
        return [] if cells and _NAME_HEADING.fullmatch(cells[-1]) else list(enumerate(cells))
    return _from_columns(columns_of(*_under_headings(rows)))


def _under_headings(rows: Rows) -> tuple[list[str], Rows]:
    """The row of headings, if there is one, and the rows below it. Titles above it are dropped."""
    if not rows[0][0] and rows[1][0] == "0":
        # pandas leaves its index without a heading.
        return rows[0], rows[1:]
    for at, row in enumerate(rows[: min(10, len(rows) - 1)]):
        if any(number_in(cell) is not None for cell in row):
            break
        filled = [cell for cell in row if cell]
        above_numbers = len(filled) > 1 and any(number_in(c) is not None for c in rows[at + 1])
        if above_numbers or any(map(_NAME_HEADING.fullmatch, filled)):
            return row, rows[at + 1 :]
    return [], rows


def _from_columns(columns: list[Column]) -> Numbered:
    filled = [column for column in columns if any(column[1])]
    headed = [column for column in columns if _NAME_HEADING.fullmatch(column[0])]
    if headed and not any(any(cells) for _, cells in headed):
        raise Unclear("has an empty column of names. Fill it in")
    names = _names(filled)
    if _NUMBER_HEADING.fullmatch(names[0]) and numbers_in(names[1:]):
        raise Unclear("has class numbers but no names. Add a column headed name")
    others = [column for column in filled if column[1] is not names]
    numbering = [column for column in others if _NUMBER_HEADING.fullmatch(column[0])]
    if gaps := [h for h, cells in numbering if "" in cells and numbers_in(filter(None, cells))]:
        raise Unclear(f"has a class with no {gaps[0]}. Number every class")
    numbering = [column for column in numbering if numbers_in(column[1])]
    # Under any other heading, numbers such as counts of photos say nothing of the order.
    numbering = numbering or [
        (heading, cells)
        for heading, cells in others
        if (numbers := numbers_in(cells)) and (not heading or _counts(numbers))
    ]
    orders = {tuple(numbers_in(cells)) for _, cells in numbering} or {tuple(range(len(names)))}
    order = list(orders.pop())
    unsure = any(heading and not _NUMBER_HEADING.fullmatch(heading) for heading, _ in numbering)
    if orders or (unsure and order != sorted(order)):
        raise Unclear("has no one column of class numbers. Head that one index, and remove others")
    return list(zip(order, names, strict=True))


def _names(columns: list[Column]) -> list[str]:
    worded = [column for column in columns if not numbers_in(filter(None, column[1]))]
    for chosen in (
        [column for column in worded if _PLAIN_NAME_HEADING.fullmatch(column[0])],
        [column for column in worded if _NAME_HEADING.fullmatch(column[0])],
        [column for column in columns if column[0].lower().endswith("name")],
        worded or columns,
    ):
        if len(chosen) == 1:
            return chosen[0][1]
        if chosen:
            break
    raise Unclear("has no one column or field of class names. Call that one name, and no other")


def _counts(numbers: list[int]) -> bool:
    """Whether these are the numbers from 0 or 1, once each."""
    first = min(*numbers, 1)
    return sorted(numbers) == list(range(first, first + len(numbers)))
