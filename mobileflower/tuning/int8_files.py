"""A candidate as the int8 file that `export` would make of it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.exporting.photo_plan import PhotoPlan, plan_photos
from mobileflower.exporting.pipeline import write_and_check
from mobileflower.exporting.routes import GraphRoute, Route
from mobileflower.exporting.sources import choose_route
from mobileflower.gate.report import Report
from mobileflower.gate.verdict import Limits
from mobileflower.models.classifier import Classifier

_MAX_DROP = 1.0


@contextmanager
def int8_file(model: Classifier, photos: PhotoPlan) -> Iterator[Path]:
    """Export's first attempt, unchecked."""
    pixels = load_pixels(photos.calibration.photos, model.preprocessing)
    with tempfile.TemporaryDirectory(prefix="mobileflower-") as folder:
        yield from next(_route(model).attempts(Path(folder), pixels, photos, _MAX_DROP)).routes


def gated(model: Classifier, calibration: PhotoSet, held_out: PhotoSet) -> Report:
    """What the gate says of the file."""
    photos = plan_photos(calibration, held_out, model.labels, model.trained_on)
    with tempfile.TemporaryDirectory(prefix="mobileflower-") as folder:
        return write_and_check(model, {}, _route(model), photos, Limits(_MAX_DROP), Path(folder))


def _route(model: Classifier) -> Route:
    route = choose_route(model, ["tflite"], "int8")
    if not isinstance(route, GraphRoute):
        raise InputError(f"tune can't measure {model.arch}. Choose another --arch, or use train.")
    return route
