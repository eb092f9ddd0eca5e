from collections.abc import Iterator
from typing import Any

import click

import mobileflower
from mobileflower.cli.command import command, table
from mobileflower.cli.model_options import model_options

_ROWS = 5


def _summary(result: Any) -> Iterator[str]:
    yield result.summary
    yield f"{result.photos:,} photos ({result.measured_on})"
    for side in (result.old, result.new):
        if not side.training_known:
            yield f"These may include photos that {side.model} was trained on."
    counts = {
        "Photos left out because a model has seen them": result.seen,
        "Photos left out as broken": len(result.broken),
        "Classes left out because a model lacks them": len(result.unmatched_classes),
    }
    yield from (f"{remark}: {count:,}" for remark, count in counts.items() if count)
    yield from _labels(result.labels)
    sections = [_figures(result), _classes(result.classes)]
    sections += [_photos("Now wrong", result.worse_photos)]
    sections += [_photos("Now right", result.better_photos)]
    for rows in map(list, sections):
        if rows[1:]:
            yield ""
            yield from table(rows)


def _labels(changes: Any) -> Iterator[str]:
    respelt = [f"{was} to {now}" for was, now in changes.respelt.items()]
    for what, names in (
        ("added", changes.added),
        ("removed", changes.removed),
        ("respelt", respelt),
        ("at another index", changes.moved),
    ):
        if names:
            more = f" and {len(names) - _ROWS:,} more" if names[_ROWS:] else ""
            yield f"Labels {what}: {', '.join(names[:_ROWS])}{more}"


def _figures(result: Any) -> Iterator[list[str]]:
    yield ["", f"Old: {result.old.model}", f"New: {result.new.model}"]
    for title, key, form in (
        ("Top-1", "top1", "{0.value:.1f}%".format),
        ("Macro-F1", "macro_f1", "{0.value:.3f}".format),
        ("Calibration error", "calibration_error", "{:.3f}".format),
        ("Turned away", "turned_away", "{0.value:.1f}%".format),
        ("Input", "input", "{0[0]}x{0[1]}".format),
        ("Size", "size_bytes", lambda size: f"{size / 1e6:.2f} MB"),
        ("Parameters", "parameters", "{:,}".format),
        ("Multiply-accumulates", "macs", "{:,}".format),
        ("ARM instructions", "instructions", "{:,}".format),
        (f"Median on {result.device}", "median_ms", "{:.2f} ms".format),
    ):
        values = getattr(result.old, key), getattr(result.new, key)
        if values != (None, None):
            yield [title, *("-" if value is None else form(value) for value in values)]


def _classes(classes: list[Any]) -> Iterator[list[str]]:
    yield ["Classes that changed most", "Photos", "Old", "New", ""]
    worse = [each for each in classes if each.new_top1 < each.old_top1]
    better = [each for each in classes if each.new_top1 > each.old_top1]
    for each in worse[:_ROWS] + better[-_ROWS:]:
        figures = (f"{top1:.1f}%" for top1 in (each.old_top1, each.new_top1))
        yield [each.label, f"{each.photos:,}", *figures, "beyond noise" * each.beyond_noise]


def _photos(heading: str, photos: list[Any]) -> Iterator[list[str]]:
    yield [f"{heading}: {len(photos):,}", "Old", "New"]
    yield from ([each.photo, each.old_answer, each.new_answer] for each in photos[:_ROWS])


@command(_summary)
@click.argument("old")
@click.argument("new")
@click.argument("data", required=False)
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    help="The part of DATA to score.  [default: test, else val, else all]",
)
@click.option(
    "--device", metavar="SERIAL|emulated|host", help="Also measure both exported files there."
)
@click.option("-o", "--out", metavar="DIR", help="Write the figures, and a page of the changes.")
@click.option("--overwrite", is_flag=True, help="Write into a folder that holds other files.")
@model_options
def compare(**arguments: Any) -> Any:
    """Say whether NEW is better than OLD, on photos that neither has seen.

    Each is a run folder, a checkpoint, an export folder, or anyone's exported file. Without DATA,
    the held-out photos that their folders keep are used. It exits 1 if NEW is worse beyond noise.
    The model options describe whichever model isn't a run or one of our exports.
    """
    return mobileflower.compare(**arguments)
