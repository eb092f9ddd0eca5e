from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import mobileflower
from mobileflower.cli.command import command, table
from mobileflower.cli.train import data_options, shares

if TYPE_CHECKING:
    from mobileflower.api.tune import TuneResult


def _summary(result: TuneResult) -> Iterator[str]:
    yield f"int8 files on {result.photos['validation']:,} validation photos; cost in {result.unit}"
    rows = [
        (t.name, t.training, f"{t.cost:,.10g}", f"{t.top1:.1f}%", f"{t.log_loss:.3f}")
        for t in sorted(result.trials, key=lambda trial: (trial.cost, trial.epochs))
    ]
    yield from ("", *table([("Model", "Training", "Cost", "Top-1", "Log loss"), *rows]), "")
    if result.chosen:
        yield f"Chose {result.chosen.name}, {result.chosen.training}."
        if result.held_out:
            photos = f"{result.photos['held_out']:,} held-out photos"
            yield f"Its int8 file scores {result.held_out.top1:.1f}% on {photos}."
        if result.gate:
            yield result.gate
        yield f"Plot: {result.run / 'tuning.png'}"
        yield f"Wrote {result.run}. Next: mobileflower export {result.run} --target tflite"


@command(_summary)
@click.argument("data")
@click.option("--max-ms", type=float, metavar="MS", help="The most accurate within MS on a phone.")
@click.option(
    "--max-instructions",
    type=float,
    metavar="COUNT",
    help="The most accurate within COUNT emulated ARM instructions, such as 24e6.",
)
@click.option(
    "--max-cycles",
    type=float,
    metavar="COUNT",
    help="The most accurate within COUNT estimated cycles of Snapdragon's NPU, such as 150e3.",
)
@click.option(
    "--max-drop",
    type=float,
    metavar="POINTS",
    help="The cheapest within POINTS of the best top-1. Default: 1.",
)
@click.option("--minutes", type=float, default=30, show_default=True, help="The time budget.")
@click.option(
    "--device",
    metavar="SERIAL|emulated",
    help="Where cost is measured. Default: the phone, else QEMU, else multiply-adds are counted.",
)
@click.option("--arch", "archs", multiple=True, metavar="NAME", help="Try only these; repeatable.")
@click.option(
    "--size", "sizes", type=int, multiple=True, metavar="PX", help="Try only these; repeatable."
)
@data_options
def tune(split: str | None, **options: Any) -> TuneResult:
    """Search architectures and sizes for the best int8 model of DATA at a cost."""
    return mobileflower.tune(split=shares(split), **options)
