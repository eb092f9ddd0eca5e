"""`report.html`: one page that needs no other file, no script and no network."""

import base64
import io
import json
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from mobileflower.data.photos.decoding import BrokenPhoto, open_photo
from mobileflower.data.photos.sets import Photo
from mobileflower.gate.report import ClassResult, Report
from mobileflower.gate.verdict import describe

_THUMBNAIL = (176, 176)


def write_page(report: Report, folder: Path, export_folder: Path | None = None) -> None:
    """Write `folder/report.html`, with the timings in `folder/bench.json` if there are any.

    The report's photos are read from `export_folder`, which defaults to `folder`.
    """
    bench = folder / "bench.json"
    home = (export_folder or folder).resolve()
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
    )
    environment.filters.update(
        describe=describe, number=_number, thumbnail=cache(lambda name: _embedded(home, name))
    )
    page = environment.from_string(_source("page.html")).render(
        report=report,
        by_class=_by_class(report),
        style=_source("page.css"),
        timings=json.loads(bench.read_bytes())["measurements"] if bench.is_file() else [],
    )
    (folder / "report.html").write_text(page, "utf-8", errors="backslashreplace", newline="\n")


def _by_class(report: Report) -> list[list[ClassResult]]:
    """Each class's result in every file, the largest loss first."""
    rows: defaultdict[tuple[str, int], list[ClassResult]] = defaultdict(list)
    for file in report.files:
        namesakes: Counter[str] = Counter()
        for result in file.parity.classes:
            namesakes[result.label] += 1
            rows[result.label, namesakes[result.label]].append(result)
    return sorted(rows.values(), key=lambda row: min(r.top1 - r.float_top1 for r in row))


def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _number(value: float | None, digits: int = 1, unit: str = "") -> str:
    return "–" if value is None else f"{value:z,.{digits}f}{unit}".replace("-", "−")


def _embedded(home: Path, name: str | None) -> str | None:
    """A photo of the export folder as a data URL. The page does without one that has gone."""
    if name is None or not (path := (home / name).resolve()).is_relative_to(home):
        return None
    try:
        image = open_photo(Photo(path, name))
    except BrokenPhoto:
        return None
    image.thumbnail(_THUMBNAIL)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
