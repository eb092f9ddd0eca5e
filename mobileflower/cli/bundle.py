"""`mobileflower bundle`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

import mobileflower
from mobileflower.cli.command import command, table

if TYPE_CHECKING:
    from mobileflower.android.bundle.app_module import Language
    from mobileflower.api.bundle import Bundled


def _summary(result: Bundled) -> Iterator[str]:
    yield from (line.expandtabs(4) for line in (result.diff or "").splitlines())
    if all(file.action in ("unchanged", "kept") for file in result.files):
        yield f"{result.module} already has this model. Nothing changed."
    else:
        yield f"In {result.root}{' (a dry run: nothing was written)' if result.dry_run else ''}:"
    listed = [(file.action, file.path) for file in result.files if file.action != "unchanged"]
    yield from (f"  {line}" for line in table(listed))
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
    "--language",
    type=click.Choice(["kotlin", "java"]),
    help="The wrapper's language.  [default: Kotlin if the module compiles it]",
)
@click.option("--namespace", help="The module's namespace, if its Gradle file computes it.")
@click.option("--dry-run", is_flag=True, help="Show the diff and write nothing.")
def bundle(
    out: Path,
    app: Path,
    name: str,
    target: str | None,
    language: Language | None,
    namespace: str | None,
    dry_run: bool,
) -> Bundled:
    """Put an export into an Android app, with a classifier and its test.

    Run it again after a new export. Your lines, and your edits to generated files, stay.
    """
    return mobileflower.bundle(
        out, app, name=name, target=target, language=language, namespace=namespace, dry_run=dry_run
    )
