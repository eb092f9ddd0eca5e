"""`mobileflower.export`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.errors import InputError
from mobileflower.exporting.folder import REJECTED, publish
from mobileflower.folders import check_target
from mobileflower.formats.description import PRECISIONS, Precision
from mobileflower.formats.registry import FORMATS
from mobileflower.gate.checking import checked_max_drop, passing
from mobileflower.gate.report import KIND, Report
from mobileflower.models.options import ModelOptions, ModelSource


def export(
    model: ModelSource = None,
    *,
    targets: str | Sequence[str] = "tflite",
    out: str | Path = "out",
    calibration: str | Path | None = None,
    data: str | Path | None = None,
    max_drop: float = 1.0,
    precision: Precision = "int8",
    overwrite: bool = False,
    **options: Unpack[ModelOptions],
) -> Report:
    """Quantize `model`, write it to `out` for each target, and check the files against it.

    `model` is a run folder, a checkpoint, `timm:NAME`, an `.onnx` file or a module; None is the
    built-in model. Raises `GateFailed`, and leaves no new model, if a file loses more than
    `max_drop` points of top-1.
    """
    out, targets = Path(out).expanduser(), _checked_targets(targets, precision)
    max_drop, labels = checked_max_drop(max_drop), options.get("labels")
    check_target(out, KIND, replace=True, overwrite=overwrite)
    scoring = None if data is None else open_dataset(data, labels)
    calibrating = (
        None if calibration in (None, "synthetic") else open_dataset(str(calibration), labels)
    )

    # These import torch, so mistakes in the arguments are reported first.
    from mobileflower.exporting.choosing_photos import choose_photos
    from mobileflower.exporting.pipeline import write_and_check
    from mobileflower.exporting.sources import choose_route, load_source

    # The calibration folder is likelier to hold every class, as the training folder did.
    classes = max((each.classes for each in (calibrating, scoring) if each), key=len, default=())
    source = load_source(model, classes, **options)
    route = choose_route(source, targets, precision)
    with tempfile.TemporaryDirectory(prefix="mobileflower-") as scratch:
        plan = choose_photos(
            source,
            calibrating or (str(calibration) if calibration else None),
            scoring,
            Path(scratch, "synthetic"),
            builtin=model is None and options.get("arch") is None,
            calibrating=precision == "int8",
        )
        draft = Path(scratch, "draft")
        report = publish(draft, write_and_check(source, route, plan, max_drop, draft), plan, out)
    return passing(report, f"No model was written; see {out / REJECTED / 'report.html'}.")


def _checked_targets(targets: str | Sequence[str], precision: str) -> list[str]:
    chosen = [targets] if isinstance(targets, str) else list(dict.fromkeys(targets))
    if not chosen or not set(chosen) <= set(FORMATS):
        raise InputError(f"The targets are {chosen}. Choose among {', '.join(FORMATS)}.")
    if precision not in PRECISIONS:
        raise InputError(f"The precision is {precision!r}. Choose among {', '.join(PRECISIONS)}.")
    return chosen
