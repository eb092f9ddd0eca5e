"""`mobileflower.export`."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.errors import GateFailed, InputError
from mobileflower.exporting.folder import REJECTED, entries_for, publish, publish_refusal
from mobileflower.folders import claiming
from mobileflower.formats.description import PRECISIONS, Precision
from mobileflower.formats.registry import FORMATS
from mobileflower.gate.report import KIND, Report
from mobileflower.gate.verdict import Limits
from mobileflower.models.options import ModelOptions, ModelSource


def export(
    model: ModelSource = None,
    *,
    targets: str | Sequence[str] = "tflite",
    soc: str | Sequence[str] = (),
    out: str | Path = "out",
    calibration: str | Path | None = None,
    data: str | Path | None = None,
    max_drop: float = 1.0,
    min_accuracy: float | None = None,
    strict: bool = False,
    precision: Precision = "int8",
    overwrite: bool = False,
    **options: Unpack[ModelOptions],
) -> Report:
    """Quantize `model`, write it to `out` for each target, and check the files against it.

    `model` is a run folder, a checkpoint, a model file, a name or a module; None is the
    built-in model. Raises `GateFailed`, and leaves no new model, if a file loses more than
    `max_drop` points of top-1, scores under `min_accuracy` percent, or is `strict`ly undecided.
    """
    out, targets = Path(out).expanduser(), _checked_targets(targets, precision)
    limits, labels = Limits(max_drop, min_accuracy, strict), options.get("labels")
    names, compiled = [FORMATS[target].file_name for target in targets], []
    if soc:
        from mobileflower.exporting.compiling import compilations

        compiled = compilations(soc, targets, precision)
    writes = entries_for([*names, *(name for each in compiled for name in each.file_names)])
    inputs = model, calibration, data, labels
    with (
        claiming(out, KIND, replace=True, overwrite=overwrite, writes=writes, inputs=inputs),
        tempfile.TemporaryDirectory(prefix="mobileflower-") as scratch,
    ):
        photos_in = partial(open_dataset, labels=labels, labels_optional=True)
        scoring = None if data is None else photos_in(data)
        calibrating = None if calibration in (None, "synthetic") else photos_in(str(calibration))

        # These import torch, so mistakes in the arguments are reported first.
        from mobileflower.exporting.choosing_photos import choose_photos
        from mobileflower.exporting.pipeline import ordinary_torch, write_and_check
        from mobileflower.exporting.sources import choose_route, load_source

        # The calibration folder is likelier to hold every class, as the training folder did.
        datasets = filter(None, (calibrating, scoring))
        classes = max((each.classes for each in datasets), key=len, default=())
        with ordinary_torch():
            source = load_source(model, classes, **options)
            route = choose_route(source, targets, precision)
            plan = choose_photos(
                source,
                calibrating or (str(calibration) if calibration else None),
                scoring,
                Path(scratch, "synthetic"),
                builtin=model is None and options.get("arch") is None,
                calibrating=precision == "int8",
            )
            draft = Path(scratch, "draft")
            report = write_and_check(source, options, route, plan, limits, draft, compiled)
        if objection := limits.objection(report, "Calibrate on more photos like the gate's."):
            page = out / REJECTED / "report.html"
            refused = publish_refusal(report, plan, out)
            raise GateFailed(f"{objection} No model was written; see {page}.", refused)
        return publish(draft, report, plan, out)


def _checked_targets(targets: str | Sequence[str], precision: str) -> list[str]:
    chosen = [targets] if isinstance(targets, str) else list(dict.fromkeys(targets))
    if not chosen or not set(chosen) <= set(FORMATS):
        raise InputError(f"The targets are {chosen}. Choose among {', '.join(FORMATS)}.")
    if precision not in PRECISIONS:
        raise InputError(f"The precision is {precision!r}. Choose among {', '.join(PRECISIONS)}.")
    return chosen
