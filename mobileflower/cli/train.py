import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

import mobileflower
from mobileflower import progress
from mobileflower.cli.command import command, table
from mobileflower.errors import InputError

if TYPE_CHECKING:
    from mobileflower.api.train import TrainResult


_SHARED = (
    click.option("-o", "--out", required=True, metavar="RUN", help="The run folder to write."),
    click.option("--weights", metavar="FILE", help="Pretrained weights, instead of a download."),
    click.option("--teacher", metavar="T", help="A run folder, an architecture, or none."),
    click.option("--teacher-weights", metavar="FILE", help="A named teacher's pretrained weights."),
    click.option("--unlabelled", metavar="DATA", help="More photos, for the teacher to label."),
    click.option("--others", metavar="DATA", help='Photos that should get "none of these".'),
    click.option(
        "--split",
        metavar="A/B/C",
        help="Shares of training, validation and held-out photos. Default: DATA's own splits, else "
        "70/10/20.",
    ),
    click.option(
        "--seed", type=int, default=0, show_default=True, help="Decides splits and training."
    ),
    click.option("--resume", is_flag=True, help="Go on with the unfinished training in RUN."),
    click.option("--overwrite", is_flag=True, help="Replace what RUN holds."),
)


def data_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """The options that `tune` has too."""
    for option in reversed(_SHARED):
        function = option(function)
    return function


def shares(text: str | None) -> list[float] | None:
    try:
        return [float(share) for share in text.split("/")] if text else None
    except ValueError:
        raise InputError(f"--split is {text!r}. Give three shares, such as 70/10/20.") from None


def _summary(result: TrainResult) -> Iterator[str]:
    taught = f", taught by {result.teacher}" if result.teacher else ""
    yield f"{result.arch} at {result.size} pixels, {result.recipe} recipe{taught}"
    yield f"{result.parameters:,} parameters, of which {result.trainable_parameters:,} trained"
    counts = ", ".join(f"{n:,} {role.replace('_', '-')}" for role, n in result.photos.items() if n)
    yield f"{result.data}: {result.classes:,} classes; photos: {counts}"
    scored = [(name, "validation", scores) for name, scores in result.validation.items()]
    if result.held_out:
        scored.append((f"{result.chosen} (kept)", "held-out", result.held_out))
    if scored:
        rows = [
            (name, photos, f"{s.top1:.1f}%", f"{s.macro_f1:.3f}", f"{s.log_loss:.3f}")
            for name, photos, s in scored
        ]
        yield from ("", *table([("Model", "Photos", "Top-1", "Macro-F1", "Log loss"), *rows]), "")
    if held_out := result.held_out:
        yield (
            f'{held_out.turned_away:.1f}% of the held-out photos get "none of these". '
            f"The calibration error is {held_out.calibration_error:.3f}."
        )
    yield f"Wrote {result.run}. Next: mobileflower export {result.run} --target tflite"


@command(_summary)
@click.argument("data")
@click.option(
    "--arch",
    metavar="NAME",
    help="shufflenet_v2, mobilenet_v2, mobilenet_v3_small, mobilenet_v3_large, mobilenet_v4_small, "
    "efficientnet_b0, cadnet, cadnet_b3, cadnet_student, scda, dinov2_small, timm:NAME or "
    "torchvision:NAME. Default: the recipe's.",
)
@click.option(
    "--recipe",
    metavar="NAME",
    help="head (a minute), distill (the most accurate), full, finetune or cadnet. Default: the "
    "architecture's own, else distill.",
)
@click.option("--size", type=int, metavar="PX", help="The input's side.")
@click.option("--epochs", type=int, metavar="N", help="Epochs of the recipe's last phase.")
@click.option("--batch", type=int, metavar="N", help="Photos a step, over all processes.")
@click.option("--learning-rate", type=float, metavar="RATE", help="Of the recipe's last phase.")
@click.option("--from-scratch", is_flag=True, help="Start from random weights.")
@click.option(
    "--guide",
    metavar="CNN",
    help="An architecture or run whose feature maps the network imitates. For --from-scratch.",
)
@click.option("--temperature", type=float, metavar="T", help="Softens the teacher's answers.")
@click.option("--alpha", type=float, metavar="A", help="The teacher's weight against the labels.")
@click.option(
    "--live-teacher/--cached-teacher",
    default=None,
    help="Run the teacher on every view (cadnet's default), or once a photo (distill's).",
)
@data_options
def train(split: str | None, **options: Any) -> TrainResult:
    """Train a classifier on DATA: a folder of photos, or a public set's name."""
    # Under torchrun, only the first process speaks.
    leads = os.environ.get("RANK", "0") == "0"
    progress.show(leads)
    result = mobileflower.train(split=shares(split), **options)
    if not leads:
        sys.exit(0)
    return result
