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

    A route offers its fastest file first. The first that loses under half of `max_drop` on the
    calibration photos is kept, or else the one that loses least.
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
        answers = open_exported(file).probabilities(pixels)
        finite = np.isfinite(answers).all()
        drops[route, file] = estimated_losses(reference, answers).mean() * 100 if finite else 100
        if drops[route, file] <= limit:
            break
        progress.note(f"{route}: about {drops[route, file]:.1f} points lost on calibration photos.")
    return min(drops, key=drops.__getitem__)
