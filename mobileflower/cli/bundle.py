"""`mobileflower bundle`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import mobileflower
from mobileflower.cli.command import command, table
from mobileflower.cli.model_options import model_options

if TYPE_CHECKING:
    from mobileflower.api.bundle import Bundled


def _summary(result: Bundled) -> Iterator[str]:
    if result.held is not None:
        yield from [f"{result.module} holds this model.", result.summary] * result.held
        return
    yield from (line.expandtabs(4) for line in (result.diff or "").splitlines())
    if all(file.action in ("unchanged", "kept") for file in result.files):
        yield f"{result.module} already has this model. Nothing changed."
    else:
        yield f"In {result.root}{' (a dry run: nothing was written)' if result.dry_run else ''}:"
    listed = [(file.action, file.path) for file in result.files if file.action != "unchanged"]
    yield from (f"  {line}" for line in table(listed))
    yield from ("", result.summary, *result.notes)
    for step in result.steps:
        yield ""
        yield f"To do: {step.reason}"
        yield from (f"    {line}" for line in step.lines)
    yield ""
    yield "Use it, off the main thread:"
    yield from (f"    {line}" for line in result.usage)


@command(_summary)
@click.argument("out", type=click.Path(path_type=Path))
@click.option(
    "--app",
    required=True,
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="An Android, Flutter or React Native project, or one of its modules.",
)
@click.option(
    "--name",
    default="model",
    show_default=True,
    help="Names the asset and the class: flowers gives FlowersClassifier. One name to a model.",
)
@click.option(
    "--target",
    type=click.Choice(["tflite", "executorch"]),
    help="Which of OUT's files to bundle.  [default: as last time, else the .tflite if any]",
)
@click.option(
    "--accelerator",
    type=click.Choice(["cpu", "gpu", "npu"]),
    help="Run there if the phone can, or else on the CPU.  [default: as last time, else cpu]",
)
@click.option(
    "--language",
    type=click.Choice(["kotlin", "java"]),
    help="The wrapper's language.  [default: Kotlin if the module compiles it]",
)
@click.option("--namespace", help="The module's namespace, if its Gradle file computes it.")
@click.option("--dry-run", is_flag=True, help="Show the diff and write nothing.")
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 unless the app holds OUT.")
@model_options
def bundle(out: Path, app: Path, **options: Any) -> Bundled:
    """Put an export into an Android app, with a classifier and its test.

    OUT is an export folder, or anyone's .tflite file, which --labels, --mean and the like describe.
    Run it again after a new export. Your lines, and your edits to generated files, stay.
    """
    return mobileflower.bundle(out, app, **options)
