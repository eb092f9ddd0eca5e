"""One export, from a float model and its photos to the published folder."""

from pathlib import Path

import numpy as np

from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import MobileflowerError
from mobileflower.exporting.folder import VERIFY
from mobileflower.exporting.photo_plan import CALIBRATION_PHOTOS, PhotoPlan
from mobileflower.exporting.routes import Route
from mobileflower.exporting.sanity import check_above_chance
from mobileflower.formats.registry import open_exported
from mobileflower.gate.checking import Gate
from mobileflower.gate.report import Report
from mobileflower.gate.verdict import falls_short
from mobileflower.model import Model


def write_and_check(
    source: Model, route: Route, plan: PhotoPlan, max_drop: float, draft: Path
) -> Report:
    """Write the model files into `draft`, with as little recovery as the gate allows."""
    gate = Gate(source, plan.gate, plan.measured_on, max_drop)
    if max_drop < 100:
        check_above_chance(gate.reference, plan.gate)
    calibration = (plan.calibration or plan.gate).photos[:CALIBRATION_PHOTOS]
    pixels = load_pixels(calibration, source.preprocessing)
    (draft / VERIFY).mkdir(parents=True)
    _check_copy(route.write_float(draft), source, pixels[:2])

    for written in route.attempts(draft, pixels, plan, max_drop):
        findings = gate.check(written.routes)
        if not falls_short(findings):
            break
    precision = route.description.precision
    return Report(
        **vars(findings),
        arch=source.arch,
        precision=precision,
        calibration=plan.calibrated_on if precision == "int8" else None,
        recovery=written.recovery,
        layers=written.layers,
        labels=source.labels,
        preprocessing=source.preprocessing,
        ending=source.ending,
    )


def _check_copy(path: Path, source: Model, pixels: Pixels) -> None:
    copied = open_exported(path).probabilities(pixels)
    if not np.allclose(copied, source.probabilities(pixels), atol=0.01):
        raise MobileflowerError(
            "The converted float model doesn't give the original's answers. Check that the "
            "model's forward pass is deterministic and treats each photo alone."
        )
