"""`report.html`: the report, with what `bench` and `verify` have added since."""

import json
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

from mobileflower.data.photos.sets import Photo
from mobileflower.gate.report import ClassResult, Parity, Report
from mobileflower.gate.verdict import describe
from mobileflower.pages.rendering import render, thumbnail
from mobileflower.scoring.evaluation import Confusion

LATER_VERDICT = "verified.json"
_LARGEST_MATRIX = 200


def write_page(report: Report, folder: Path, export_folder: Path | None = None) -> None:
    """Write `folder/report.html`. What `folder` lacks is read from `export_folder`."""
    home = (export_folder or folder).resolve()

    def stored(name: str) -> Any:
        files = (each / name for each in (folder, home))
        return next((json.loads(file.read_bytes()) for file in files if file.is_file()), {})

    @cache
    def embedded(name: str | None) -> str | None:
        if name is None or not (path := (home / name).resolve()).is_relative_to(home):
            return None
        return thumbnail(Photo(path, name))

    render(
        Path(__file__).with_suffix(".html"),
        folder / "report.html",
        {"describe": describe, "thumbnail": embedded},
        report=report,
        made_by=report.made_by,
        by_class=_by_class(report),
        confusion=_confusion(report.files[0].parity, report.labels),
        later=stored(LATER_VERDICT),
        timings=stored("bench.json").get("measurements", []),
    )


def _by_class(report: Report) -> list[list[ClassResult]]:
    """Each class's result in the files that saw every photo: real losses, then the weakest."""
    rows: defaultdict[str, list[ClassResult]] = defaultdict(list)
    for file in report.files:
        for result in file.parity.classes if not file.photos else ():
            rows[result.label].append(result)
    return sorted(rows.values(), key=lambda row: min((not r.beyond_noise, r.top1) for r in row))


def _confusion(parity: Parity, labels: tuple[str, ...]) -> Confusion | None:
    counts = {(each.label, each.answer): each.photos for each in parity.mistakes}
    if not (counts and parity.scores):
        return None
    counts |= {(c.label, c.label): round(c.photos * c.top1 / 100) for c in parity.classes}
    occurring = {label for pair in counts for label in pair}
    used = [label for label in labels if label in occurring]
    if len(used) > _LARGEST_MATRIX:
        return None
    return Confusion(used, [[counts.get((row, column), 0) for column in used] for row in used])
