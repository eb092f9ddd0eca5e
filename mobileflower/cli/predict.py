from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import mobileflower
from mobileflower.cli.command import command
from mobileflower.cli.model_options import model_options


def _summary(predictions: list[Any]) -> Iterator[str]:
    for prediction in predictions:
        yield prediction.photo
        if prediction.none_of_these:
            yield f"  {prediction.unknown:6.1%}  none of these"
        for guess in prediction.top:
            yield f"  {guess.score:6.1%}  {guess.label}"
        if hasattr(prediction, "picture"):
            yield f"  {prediction.explanation or 'Picture'}: {prediction.picture}"


@command(_summary)
@click.argument("paths", nargs=-1, required=True, metavar="[MODEL] PHOTO...")
@click.option("--top", default=5, show_default=True, help="How many labels to give.")
@click.option("--draw", is_flag=True, help="Save each photo with its answer drawn on it.")
@click.option("--explain", is_flag=True, help="Also show where the model looked (Grad-CAM).")
@click.option("-o", "--out", metavar="DIR", help="Where pictures go.  [default: predictions]")
@click.option("--submission", metavar="FILE", help="Write an id,label CSV file.")
@click.option("--sample", metavar="FILE", help="A sample submission, whose IDs and order to match.")
@click.option("--overwrite", is_flag=True, help="Replace the submission, or use a busy folder.")
@model_options
def predict(paths: tuple[str, ...], **options: Any) -> Any:
    """Classify photos, or those in folders, archives or TFRecord files.

    MODEL is a run folder, a checkpoint, an export folder, or anyone's exported file. Left out,
    it is the built-in model.
    """
    from mobileflower.data.layouts.archives import is_archive
    from mobileflower.models.opening import names_photos

    first = Path(paths[0]).expanduser()
    lone_photos = len(paths) == 1 and (is_archive(first) or not first.exists())
    if paths[0] and (names_photos(first) or lone_photos):
        return mobileflower.predict(None, paths, **options)
    return mobileflower.predict(paths[0], paths[1:], **options)
