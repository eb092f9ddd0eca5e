"""What goes into an app: one file of an export, or anyone's file, and what is known about it."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from mobileflower.android.runtimes import RUNTIMES, Version
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.exporting.folder import open_export
from mobileflower.formats.registry import FORMATS, target_of
from mobileflower.models.imported.model import ImportedModel
from mobileflower.models.opening import open_model
from mobileflower.models.options import ModelOptions, given_options


@dataclass(frozen=True)
class Shipment:
    file: Path
    """It takes RGB bytes and gives float scores."""
    target: str
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    ending: str
    photos: PhotoSet
    """For the app's test."""
    verdict: str
    summary: str

    def tflite_release(self) -> Version:
        from mobileflower.formats.tflite.facts import read_facts

        return read_facts(self.file).oldest_runtime or ()


@contextmanager
def open_shipment(
    out: Path, target: str | None, preferred: Sequence[str], options: ModelOptions
) -> Iterator[Shipment]:
    """`preferred` are the targets to try first if none is given."""
    if target and target not in RUNTIMES:
        raise InputError(f"--target is {target!r}. Choose tflite or executorch.")
    if out.is_dir() or not (out.exists() or target_of(out)):
        yield _exported(out, [target] if target else [*preferred, *RUNTIMES], options)
        return
    own = target_of(out)
    if own is None or own not in RUNTIMES or target not in (None, own):
        raise InputError(
            f"{out} isn't a {FORMATS[target or 'tflite'].suffix} file. Make one with "
            f"`mobileflower export --target {target or 'tflite'}`, and bundle that."
        )
    if out.name == FORMATS[own].file_name and (out.parent / "verify").is_dir():
        yield _exported(out.parent, [own], options)
        return
    model = open_model(out, **options)
    with tempfile.TemporaryDirectory(prefix="mobileflower-") as scratch:
        file = out
        if isinstance(model, ImportedModel):
            model.write_wrapped(file := Path(scratch, FORMATS[own].file_name))
        photos = open_dataset(str(files("mobileflower_calibration") / "images")).everything
        summary = "This file comes with no verdict. `mobileflower evaluate` measures it on photos."
        facts = model.labels, model.preprocessing, model.ending
        yield Shipment(file, own, *facts, photos, "unchecked", summary)


def _exported(folder: Path, targets: list[str], options: ModelOptions) -> Shipment:
    export = open_export(folder)
    if given := list(given_options(options)):
        raise InputError(f"{folder} carries its own labels and preprocessing. Drop --{given[0]}.")
    target = next((target for target in targets if target in export.files), None)
    if target is None:
        raise InputError(f"{folder} has no {targets[0]} file. Export with --target {targets[0]}.")
    export.check_fit_to_ship()
    facts = export.labels, export.preprocessing, export.report.ending
    return Shipment(
        export.files[target], target, *facts, export.photos, export.verdict, export.summary
    )
