"""The export report, for a terminal."""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mobileflower.cli.command import table

if TYPE_CHECKING:
    from mobileflower.formats.exported import Compatibility
    from mobileflower.gate.report import FileResult, Report

_WORST = 3


def export_lines(report: Report) -> Iterator[str]:
    """What was written comes first, and then how well it held up."""
    from mobileflower.gate.verdict import NO_REAL_PHOTOS

    given = click.get_current_context().params
    if report.verdict == "failed" or (given["strict"] and report.verdict != "passed"):
        yield from report_lines(report)
        return
    out, (height, width) = Path(given["out"]), report.preprocessing.shape
    for file in report.files:
        precision = file.precision or report.precision
        yield f"Wrote {out / file.file}: {precision}, {file.size_bytes / 1e6:.2f} MB."
    for name in report.removed:
        yield f"Removed the earlier export's {out / name}. To keep a format, repeat its --target."
    yield f"Input: uint8 [1, {height}, {width}, 3], raw RGB pixels."
    yield f"Output: float32 [1, {len(report.labels)}], a score for each line of labels.txt."
    yield f"Next: mobileflower bundle {shlex.quote(str(out))} --app path/to/project"
    yield ""
    if report.measured_on.synthetic:
        yield NO_REAL_PHOTOS
    else:
        yield from report_lines(report)


def report_lines(report: Report) -> Iterator[str]:
    yield report.summary
    yield ""
    yield from table(list(_rows(report)))
    yield ""
    if report.agreement is not None:
        yield f"They all agree on {report.agreement:.1f}% of the photos."
    for file in report.files:
        if worst := [c for c in file.parity.classes if c.beyond_noise][:_WORST]:
            changes = (f"{c.label} {c.float_top1:.1f} to {c.top1:.1f}%" for c in worst)
            yield f"Classes that lost accuracy in {file.file}: {', '.join(changes)}."
    if report.layers:
        shares = (f"{layer.layer} {layer.share:.0f}%" for layer in report.layers[:_WORST])
        yield f"Most of the error comes from: {', '.join(shares)}."
    yield from report.recovery
    for route in dict.fromkeys(file.route for file in report.files):
        yield f"Route: {route}."
    yield from compatibility_lines(max((file.compatibility for file in report.files), key=len))


def compatibility_lines(checks: list[Compatibility]) -> Iterator[str]:
    for check in checks:
        answer = {True: "accepts it", False: "refuses it", None: "may accept it"}[check.accepted]
        yield " ".join([f"{check.library} {answer}.", *check.reasons])


def _rows(report: Report) -> Iterator[list[str]]:
    from mobileflower.gate.verdict import points

    def row(name: str, cell: Callable[[FileResult], str], reference: str = "") -> list[str]:
        return [name, reference, *map(cell, report.files)]

    yield row("", lambda f: f"{f.file} ({f.precision or report.precision})", "float")
    first = report.files[0]
    if before := first.parity.float_scores:
        for name, field, style in (
            ("Top-1", "top1", "{:.2f}%"),
            ("Top-5", "top5", "{:.2f}%"),
            ("Macro-F1", "macro_f1", "{:.3f}"),
        ):
            # A file that ran on other photos than the first has no figure to set beside these.
            same = (f.parity.scores if f.photos == first.photos else None for f in report.files)
            yield [name, *(style.format(getattr(s, field)) if s else "" for s in (before, *same))]
        yield row("Drop", lambda f: points(f.parity.drop or f.parity.estimated_drop))
    yield row("Estimated drop", lambda f: points(f.parity.estimated_drop))
    yield row("Changed answers", lambda f: f"{f.parity.changed:.2f}%")
    yield row("Size", lambda f: f"{f.size_bytes / 1e6:.2f} MB")
    yield row("Delegated", _delegated)
    yield row("Oldest runtime", lambda f: f.structure.oldest_runtime)
    yield row("Ran on", lambda f: f.ran_on + (f", {f.photos} photos" if f.photos else ""))
    if any(file.npu for file in report.files):
        yield row("Estimated cycles", lambda f: f"{f.npu.estimated_cycles or 0:,}" if f.npu else "")
    yield row("Verdict", lambda f: f.parity.verdict)


def _delegated(file: FileResult) -> str:
    structure = file.structure
    if structure.delegated is None:
        return "no delegate"
    parts = "1 partition" if structure.partitions == 1 else f"{structure.partitions} partitions"
    return f"{structure.delegated} of {structure.operators} operators, {parts}"
