"""One table that gives photos their classes: Kaggle's `train.csv`, Roboflow's `_classes.csv`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from mobileflower.data.labels.files import clean_label
from mobileflower.data.labels.text import (
    PHOTO_HEADING,
    Column,
    Rows,
    Unclear,
    columns_of,
    number_in,
    numbers_in,
)

_LABEL_HEADING = re.compile(
    r"(label|class|category|target|species|breed|diagnosis)(s|es)?([ _-]?(id|idx|index|name))?",
    re.IGNORECASE,
)
_SPLIT_HEADING = re.compile(r"split|subset|(data[ _-]?)?set|partition", re.IGNORECASE)
_FLAG_WORDS = {"": 0, "false": 0, "true": 1}
_NO_LABEL = ("", "n/a", "#n/a", "nan", "null")
# Roboflow's column for the photos that nobody has labelled.
_UNLABELLED = ("unlabeled", "unlabelled")
_MOST_TITLE_ROWS = 20


@dataclass(frozen=True)
class PhotoTable:
    ids: list[str]
    splits: list[str]
    """Empty unless a column tells each row's split."""
    others: list[Column]

    @property
    def headed(self) -> bool:
        """Whether the table itself says which of its columns are labels."""
        return bool(self._headed_columns() or self._flag_columns)

    @property
    def headings(self) -> str:
        return ", ".join(heading or "one without a heading" for heading, _ in self.others[:6])

    def labels(self) -> tuple[list[str], dict[str, str]]:
        """Each row's class, or "" for none, and the names of the classes if they are numbers."""
        columns = self._headed_columns()
        if not columns and (flags := self._flag_columns):
            return [self._flagged(row, flags) for row in range(len(self.ids))], {}
        columns = columns or self.others
        readings = [_classes(cells) for _, cells in columns]
        if len(columns) == 1:
            return readings[0], {}
        if self.headed and len(columns) == 2:
            numbers, names = sorted(readings, key=lambda cells: not numbers_in(filter(None, cells)))
            pairs = set(zip(numbers, names, strict=True))
            if numbers_in(filter(None, numbers)) and len(pairs) == len({*numbers}) == len({*names}):
                return numbers, dict(pairs)
        chosen = [n for n, (heading, _) in enumerate(columns) if heading.lower() == "label"]
        if len(chosen) != 1:
            raise Unclear(
                f"has no one column of classes among {self.headings}. Head the right one label"
            )
        return readings[chosen[0]], {}

    def _headed_columns(self) -> list[Column]:
        return [column for column in self.others if _LABEL_HEADING.fullmatch(column[0])]

    @cached_property
    def _flag_columns(self) -> list[Column]:
        """A column for each class, with a 1 in the rows of its photos."""

        def mostly_flags(cells: list[str]) -> bool:
            flags = [_flag(cell) for cell in cells if cell]
            return 2 * flags.count(None) < len(flags)

        flags = [(name, cells) for name, cells in self.others if name and mostly_flags(cells)]
        if len(flags) < len(self.others):
            # Beside other columns they may be facts such as "blurred", unless each row has one.
            rows = zip(*(cells for _, cells in flags), strict=True)
            if 10 * sum(list(map(_flag, row)).count(1) != 1 for row in rows) > len(self.ids):
                return []
        return flags if len(flags) > 1 else []

    def _flagged(self, row: int, flags: list[Column]) -> str:
        for name, cells in flags:
            if _flag(cells[row]) is None:
                raise Unclear(f"has {cells[row]!r} under {name} for {self.ids[row]!r}. Put 0 or 1")
        on = [name for name, cells in flags if _flag(cells[row])]
        if len(on) > 1:
            raise Unclear(
                f"puts {self.ids[row]} in both {on[0]} and {on[1]}. Give each photo one class"
            )
        return clean_label(on[0]) if on and on[0].lower() not in _UNLABELLED else ""


def photo_table(rows: Rows, is_photo: Callable[[str], bool]) -> PhotoTable | None:
    """None if no column names photos."""
    cells = {(at, cell) for row in rows for at, cell in enumerate(row)}
    found = Counter(at for at, cell in cells if is_photo(cell))
    if not found:
        return None
    headings, rows = _under_headings(rows, is_photo)
    columns = columns_of(headings, rows)
    # Row numbers and class numbers may happen to be photos' names too.
    likely = [at for at in sorted(found) if 2 * found[at] > max(found.values())]
    headed = [at for at in likely if PHOTO_HEADING.fullmatch(columns[at][0])]
    likely = headed or [at for at in likely if found[at] == max(found.values())]
    ids = max((columns[at][1] for at in likely), key=lambda cells: sum(map(len, cells)))
    others = [
        (heading, cells)
        for at, (heading, cells) in enumerate(columns)
        if at not in likely and any(cells) and not _is_row_number(heading, cells)
    ]
    splits = next((cells for heading, cells in others if _SPLIT_HEADING.fullmatch(heading)), [])
    return PhotoTable(ids, splits, [column for column in others if column[1] is not splits])


def _under_headings(rows: Rows, is_photo: Callable[[str], bool]) -> tuple[list[str], Rows]:
    """Titles may stand above the headings, and rows of missing photos below them."""
    for at, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        known = any(PHOTO_HEADING.fullmatch(c) or _LABEL_HEADING.fullmatch(c) for c in row)
        if known and (len(row) == len(rows[-1]) == 1 or sum(map(bool, row)) > 1):
            return row, rows[at + 1 :]
        if any(map(is_photo, row)):
            return (rows[at - 1] if at else []), rows[at:]
    return [], rows


def _is_row_number(heading: str, cells: list[str]) -> bool:
    """pandas writes its index without a heading, and calls it "Unnamed: 0" on reading it back."""
    unnamed = heading in ("", "Unnamed: 0", "index", "#")
    return unnamed and len(set(numbers_in(cells))) == len(cells)


@lru_cache(maxsize=64)
def _flag(cell: str) -> int | None:
    value = _FLAG_WORDS.get(cell.lower(), number_in(cell))
    return value if value in (0, 1) else None


def _classes(cells: list[str]) -> list[str]:
    cleaned = {cell: "" if cell.lower() in _NO_LABEL else clean_label(cell) for cell in set(cells)}
    named = [cell for cell in cleaned if cleaned[cell]]
    if numbers := numbers_in(named):
        cleaned |= dict(zip(named, map(str, numbers), strict=True))
    elif len(named) > 1:
        _refuse_slips(Counter(cleaned[cell] for cell in cells if cleaned[cell]))
    return [cleaned[cell] for cell in cells]


def _refuse_slips(counts: Counter[str]) -> None:
    """A slip of the keyboard or of a formula mustn't become one more class."""
    worded = [name for name in counts if number_in(name) is None]
    if len(worded) == 1 and counts[worded[0]] == 1 and counts.total() > 2:
        raise Unclear(f"has {worded[0]!r} among its class numbers. Correct that row")
    spellings: dict[str, str] = {}
    for name in worded:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        # Single letters may well be classes in both cases.
        if len(plain) > 1 and (other := spellings.setdefault(plain, name)) != name:
            raise Unclear(f"has both {other!r} and {name!r}. Spell each class one way")
