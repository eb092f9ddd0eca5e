"""One export, from a float model and its photos to the published folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import MobileflowerError
from mobileflower.exporting.folder import VERIFY
from mobileflower.exporting.photo_plan import CALIBRATION_PHOTOS, PhotoPlan
from mobileflower.exporting.routes import Route
from mobileflower.exporting.sanity import check_model
from mobileflower.formats.registry import open_exported
from mobileflower.gate.checking import Gate
from mobileflower.gate.report import Report
from mobileflower.gate.verdict import Limits, lost_too_much
from mobileflower.model import Model
from mobileflower.models.options import ModelOptions

if TYPE_CHECKING:
    from mobileflower.exporting.compiling import Compilation


@contextmanager
def ordinary_torch() -> Iterator[None]:
    """Whatever mode the caller is in. Quantizing takes gradients of the model's copy."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        yield


def write_and_check(
    source: Model,
    options: ModelOptions,
    route: Route,
    plan: PhotoPlan,
    limits: Limits,
    draft: Path,
    compilations: Sequence[Compilation] = (),
) -> Report:
    """Write the model files into `draft`, with as little recovery as the gate allows."""
    gate = Gate(source, plan.gate, plan.measured_on, limits)
    calibration = (plan.calibration or plan.gate).photos[:CALIBRATION_PHOTOS]
    pixels = load_pixels(calibration, source.preprocessing)
    if limits.max_drop < 100:
        real = route.description.precision == "int8" and not plan.calibrated_on.synthetic
        check_model(source, options, plan.gate, gate.reference, pixels if real else None)
    (draft / VERIFY).mkdir(parents=True)
    _check_copy(route.write_float(draft), source, pixels[:2])

    all_int8 = None
    for written in route.attempts(draft, pixels, plan, limits.max_drop):
        findings, all_int8 = gate.check(written.routes), written.all_int8 or all_int8
        if not lost_too_much(findings):
            break
    precision = route.description.precision
    precisions = {path.name: name for path, name in written.precisions.items()}
    files = [replace(file, precision=precisions.get(file.file)) for file in findings.files]
    for compilation in () if lost_too_much(findings) else compilations:
        for file in (file for file in files if file.target == "tflite"):
            file.compatibility.append(compilation.coverage(draft / file.file))
        files += compilation.write_and_check(all_int8, route.description, gate, draft)
    return Report(
        **vars(gate.findings(files, findings.agreement)),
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
