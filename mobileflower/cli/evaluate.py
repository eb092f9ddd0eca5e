from collections.abc import Iterator
from typing import Any

import click

import mobileflower
from mobileflower.cli.command import command, table
from mobileflower.cli.model_options import model_options
from mobileflower.errors import InputError

_ROWS = 10


def _summary(result: Any) -> Iterator[str]:
    yield f"{result.photos:,} photos ({result.measured_on})"
    if result.seen is None:
        yield "These may include photos that the model was trained on."
    counts = {
        "Photos left out because the model has seen them": result.seen,
        "Photos left out as broken": len(result.broken),
        "Classes left out because the model lacks them": len(result.unmatched_classes),
        "Scored photos that have a copy in another split": len(result.copies_in_other_splits),
    }
    yield from (f"{remark}: {count:,}" for remark, count in counts.items() if count)
    yield ""
    yield from table(list(_figures(result)))
    yield ""
    yield from table(list(_classes(result.classes)))
    if result.mistakes:
        yield ""
        yield from table(list(_mistakes(result)))
    if wrong := result.wrong_photos:
        yield ""
        heading = f"Surest of {len(wrong):,} wrong answers" if wrong[_ROWS:] else "Wrong answer"
        rows = [
            [each.photo, each.label, each.answer, f"{each.score:.0%}"] for each in wrong[:_ROWS]
        ]
        yield from table([[heading, "True", "Answer", "Score"], *rows])


def _figures(result: Any) -> Iterator[list[str]]:
    for name, figure, form in (
        ("Top-1", result.top1, "{:.1f}%"),
        ("Top-5", result.top5, "{:.1f}%"),
        ("Macro-F1", result.macro_f1, "{:.3f}"),
        ("Log loss", result.log_loss, "{:.3f}"),
    ):
        value, low, high = map(form.format, (figure.value, figure.low, figure.high))
        yield [name, value, f"95% interval {low} to {high}"]
    yield ["Calibration error", f"{result.calibration_error:.3f}", ""]
    for name, share, meaning in (
        ("Turned away", result.turned_away, "of these photos"),
        ("Others turned away", result.others_turned_away, "of the classes that the model lacks"),
    ):
        if share:
            yield [name, f"{share.value:.1f}%", f'{meaning} were "none of these"']
    if result.parameters is not None:
        yield ["Parameters", f"{result.parameters:,}", ""]
        yield ["FLOPs", f"{result.flops:,}", f"{result.macs:,} multiply-accumulates"]


def _classes(classes: list[Any]) -> Iterator[list[str]]:
    heading = "Class" if len(classes) <= _ROWS else f"Worst {_ROWS} of {len(classes):,} classes"
    yield [heading, "Photos", "Precision", "Recall", "F1"]
    for each in sorted(classes, key=lambda each: each.f1)[:_ROWS]:
        precision = "-" if each.precision is None else f"{each.precision:.1f}%"
        yield [each.label, str(each.photos), precision, f"{each.recall:.1f}%", f"{each.f1:.3f}"]


def _mistakes(result: Any) -> Iterator[list[str]]:
    confusion = result.confusion
    if confusion and len(confusion.labels) <= _ROWS:
        yield ["True \\ answer", *(label[:10] for label in confusion.labels)]
        for label, counts in zip(confusion.labels, confusion.counts, strict=True):
            yield [label, *map(str, counts)]
    else:
        yield ["Most often mistaken", "For", "Photos"]
        yield from ([each.label, each.answer, str(each.photos)] for each in result.mistakes[:_ROWS])


@command(_summary)
@click.argument("paths", nargs=-1, required=True, metavar="[MODEL] DATA")
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    help="The part of DATA to score.  [default: test, else val, else all]",
)
@click.option("--include-seen", is_flag=True, help="Also score the photos that training saw.")
@click.option("-o", "--out", metavar="DIR", help="Write the figures, and a page of the mistakes.")
@click.option("--overwrite", is_flag=True, help="Write into a folder that holds other files.")
@model_options
def evaluate(paths: tuple[str, ...], **options: Any) -> Any:
    """Score a model on labelled photos, matching classes by name.

    MODEL is a run folder, a checkpoint, an export folder, or anyone's exported file. Left out,
    it is the built-in model. DATA is a folder, a TFRecord file or a public set's name.
    """
    if len(paths) > 2:
        raise InputError(f"There are {len(paths)} arguments. Give one MODEL and one DATA.")
    return mobileflower.evaluate(paths[0] if len(paths) == 2 else None, paths[-1], **options)
