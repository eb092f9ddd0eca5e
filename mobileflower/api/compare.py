"""Compare two models on photos that neither has seen."""

from pathlib import Path
from typing import Unpack

import mobileflower
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.devices.timing.figures import Measurement
from mobileflower.errors import GateFailed, InputError
from mobileflower.evaluating.common_photos import from_data, from_folders
from mobileflower.evaluating.comparison import PAGE, Comparison, comparison_of
from mobileflower.evaluating.subject import Subject, describes_itself, labelled_part
from mobileflower.models.options import ModelOptions, ModelSource, given_options


def compare(
    old: ModelSource,
    new: ModelSource,
    data: str | Path | None = None,
    *,
    split: str | None = None,
    device: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    **options: Unpack[ModelOptions],
) -> Comparison:
    """Score both models on `data`, or on the held-out photos that their folders keep.

    The model options describe whichever model isn't a run or one of our exports. With `device`,
    both files are measured as `bench` would. `out` receives `comparison.html` and
    `comparison.json`. Raises `GateFailed` if `new` is worse beyond noise.
    """
    if split and data is None:
        raise InputError("--split chooses a part of DATA. Give DATA too, or drop --split.")
    given = list(given_options(options))
    described = [bool(given) and not describes_itself(each) for each in (old, new)]
    if given and not any(described):
        raise InputError(f"Both models carry their own labels and settings. Drop --{given[0]}.")

    with PAGE.claiming(out, overwrite, old, new, data, options.get("labels")):
        chosen = None
        if data is not None:
            chosen = labelled_part(open_dataset(data, options.get("labels")), split)
        before, after = (
            Subject.open(source, chosen.classes if chosen else (), options if wanted else {})
            for source, wanted in zip((old, new), described, strict=True)
        )
        photos = from_data(before, after, chosen) if chosen else from_folders(before, after)
        measurements = _measured(before, after, device) if device else []
        comparison = comparison_of(before, after, photos, measurements)
        if out:
            PAGE.publish(out, comparison, photos.new)
    if comparison.verdict == "worse":
        raise GateFailed(f"{comparison.summary} Keep the old one, or train again.", comparison)
    return comparison


def _measured(old: Subject, new: Subject, device: str) -> list[Measurement]:
    if device == "all":
        raise InputError("A comparison is made on one device. Give its serial as --device.")
    if not (old.file and new.file):
        raise InputError("--device measures exported files. Export both models, or drop it.")
    return mobileflower.bench([old.file, new.file], device=device, threads=1).measurements
