"""Export through other projects' converters, for networks that our own graph can't hold."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mobileflower import progress
from mobileflower.data.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.exporting import fallback_executorch, fallback_onnx, fallback_tflite
from mobileflower.exporting.fallback_onnx2tf import find_program
from mobileflower.exporting.fallback_source import OnnxModel, Source, load_onnx_model
from mobileflower.runtime.exported import open_exported
from mobileflower.scoring.gate import estimated_losses
from mobileflower.scoring.metrics import Probabilities
from mobileflower.writers.description import Description

__all__ = [
    "OnnxModel",
    "Source",
    "check_route",
    "load_onnx_model",
    "write_by_fallback",
    "write_float_reference",
]

_ROUTES = {"tflite": fallback_tflite, "executorch": fallback_executorch, "onnx": fallback_onnx}
_TRIAL_PHOTOS = 48
# Typical of a classifier that is right nine times in ten.
_SHARE_PER_UNIT_OF_MARGIN = 0.1


def check_route(source: Source, target: str) -> None:
    """Refuse, before any work, a target that this source can't reach here."""
    if isinstance(source, OnnxModel):
        if target == "executorch":
            raise InputError(
                "An .onnx file can't become a .pte. Give the PyTorch checkpoint, or choose "
                "--target tflite."
            )
    elif reason := getattr(source.module, "not_exportable", None):
        raise InputError(reason)
    if target == "tflite":
        find_program()


def write_by_fallback(
    source: Source,
    target: str,
    calibration: Pixels,
    description: Description,
    path: Path,
    max_drop: float = 1.0,
) -> str:
    """Write `path`, and return the route's name.

    A route offers its fastest file first. The first that is likely to lose under half of
    `max_drop` is kept, or else the one that loses least.
    """
    check_route(source, target)
    with tempfile.TemporaryDirectory(prefix="mobileflower-") as scratch:
        offers = _ROUTES[target].offers(source, calibration, description, Path(scratch))
        if description.precision == "int8":
            route, file = _good_enough(offers, source, calibration[:_TRIAL_PHOTOS], max_drop / 2)
        else:
            route, file = next(offers)
        offers.close()
        shutil.copyfile(file, path)
    return route


def write_float_reference(source: Source, path: Path) -> None:
    """The float model as an .onnx that `open_exported` runs."""
    description = Description(source.arch, source.labels, source.preprocessing, "float32")
    write_by_fallback(source, "onnx", np.empty(0, np.uint8), description, path)


def _good_enough(
    offers: Iterator[tuple[str, Path]], source: Source, pixels: Pixels, limit: float
) -> tuple[str, Path]:
    reference, drops = source.probabilities(pixels), {}
    for route, file in offers:
        drops[route, file] = _likely_drop(reference, open_exported(file).probabilities(pixels))
        if drops[route, file] <= limit:
            break
        progress.note(f"{route} would lose about {drops[route, file]:.1f} points.")
    return min(drops, key=drops.__getitem__)


def _likely_drop(reference: Probabilities, answers: Probabilities) -> float:
    """In points of top-1 on new photos.

    Calibration photos were often trained on, and their answers survive almost any noise. So measure
    the noise in the margin between the best two logits, too. If a share `d` of new photos lies in
    each unit of margin, noise of variance `v` costs `d * v / 8`.
    """
    if not np.isfinite(answers).all():
        return 100
    best_two = np.argsort(reference)[:, -2:]
    before, after = (
        np.diff(np.log(np.take_along_axis(each, best_two, 1).clip(1e-30)))
        for each in (reference, answers)
    )
    from_noise = min(_SHARE_PER_UNIT_OF_MARGIN * np.square(after - before).mean() / 8, 1)
    return 100 * float(max(from_noise, estimated_losses(reference, answers).mean()))
