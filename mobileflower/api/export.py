"""`mobileflower.export`."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mobileflower import progress
from mobileflower.api.verify import check_max_drop, file_result, passing
from mobileflower.data.datasets import open_dataset
from mobileflower.data.decoding import load_pixels
from mobileflower.data.preprocessing import Resize
from mobileflower.errors import InputError
from mobileflower.exporting.answers import agreement, answer_all
from mobileflower.exporting.folder import REJECTED, model_path, save_for_verify, save_report
from mobileflower.exporting.photo_plan import CALIBRATION_PHOTOS, PhotoPlan
from mobileflower.exporting.sanity import check_above_chance
from mobileflower.folders import check_target, publishing
from mobileflower.report.parity import compare
from mobileflower.report.report import KIND, Report
from mobileflower.report.verdict import conclude
from mobileflower.runtime.exported import SUFFIXES, open_exported
from mobileflower.scoring.metrics import Probabilities
from mobileflower.writers.description import PRECISIONS, Description, Precision

if TYPE_CHECKING:
    from torch import nn

    from mobileflower.exporting.conversion import Written


def export(
    model: str | Path | nn.Module | None = None,
    *,
    targets: str | Sequence[str] = "tflite",
    out: str | Path = "out",
    calibration: str | Path | None = None,
    data: str | Path | None = None,
    max_drop: float = 1.0,
    precision: Precision = "int8",
    arch: str | None = None,
    labels: str | Path | Sequence[str] | None = None,
    size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    resize: Resize | None = None,
    overwrite: bool = False,
) -> Report:
    """Quantize `model`, write it to `out` for each target, and check the files against it.

    `model` is a run folder, a checkpoint, `timm:NAME`, an `.onnx` file or a module; None is the
    built-in model. Raises `GateFailed`, and leaves no new model, if a file loses more than
    `max_drop` points of top-1.
    """
    out, targets = Path(out).expanduser(), _checked_targets(targets, precision)
    check_max_drop(max_drop)
    check_target(out, KIND, replace=True, overwrite=overwrite)
    scoring = None if data is None else open_dataset(data, labels)
    calibrating = (
        None if calibration in (None, "synthetic") else open_dataset(str(calibration), labels)
    )

    # These import torch, so mistakes in the arguments are reported first.
    from mobileflower.exporting.conversion import Conversion
    from mobileflower.exporting.sources import choose_photos, load_source

    # The calibration folder is likelier to hold every class, as the training folder did.
    classes = max((each.classes for each in (calibrating, scoring) if each), key=len, default=())
    source = load_source(
        model, arch, labels=labels, classes=classes, size=size, mean=mean, std=std, resize=resize
    )
    description = Description(source.arch, source.labels, source.preprocessing, precision)
    conversion = Conversion(source, targets, description)

    with tempfile.TemporaryDirectory(prefix="mobileflower-") as temporary:
        draft = Path(temporary, "draft")
        draft.mkdir()
        plan = choose_photos(
            source,
            calibrating or (str(calibration) if calibration else None),
            scoring,
            Path(temporary, "synthetic"),
            builtin=model is None and arch is None,
            calibrating=precision == "int8",
        )
        [reference] = answer_all([source], plan.gate, source.preprocessing)
        if max_drop < 100:
            check_above_chance(reference, plan.gate)
        pixels = load_pixels(
            (plan.calibration or plan.gate).photos[:CALIBRATION_PHOTOS], source.preprocessing
        )
        conversion.write_float_model(draft, pixels[:2])

        written = conversion.write(draft, pixels, plan)
        report = _gate(draft, written, description, plan, reference, max_drop)
        if _falls_short(report):
            progress.note(f"{report.summary} Trying costlier recovery.")
            if escalated := conversion.write_escalated(draft, pixels, plan, max_drop):
                report = _gate(draft, escalated, description, plan, reference, max_drop)

        if report.verdict == "failed":
            with publishing(out, KIND, keep_earlier=True) as folder:
                report = save_report(folder / REJECTED, report, plan.gate)
            return passing(report, f"No model was written; see {out / REJECTED / 'report.html'}.")
        with publishing(out, KIND) as folder:
            for entry in draft.iterdir():
                entry.rename(folder / entry.name)
            (folder / "labels.txt").write_bytes(description.labels_text())
            save_for_verify(folder, plan, source.preprocessing)
            report = save_report(folder, report, plan.gate)
    progress.note(f"Wrote {', '.join(str(out / file.file) for file in report.files)}.")
    return report


def _checked_targets(targets: str | Sequence[str], precision: str) -> list[str]:
    chosen = [targets] if isinstance(targets, str) else list(dict.fromkeys(targets))
    if not chosen or not set(chosen) <= set(SUFFIXES):
        raise InputError(f"The targets are {chosen}. Choose among {', '.join(SUFFIXES)}.")
    if precision not in PRECISIONS:
        raise InputError(f"The precision is {precision!r}. Choose among {', '.join(PRECISIONS)}.")
    return chosen


def _gate(
    folder: Path,
    written: Written,
    description: Description,
    plan: PhotoPlan,
    reference: Probabilities,
    max_drop: float,
) -> Report:
    paths = [model_path(folder, target) for target in written.routes]
    models = [open_exported(path) for path in paths]
    answers = answer_all(models, plan.gate, description.preprocessing)
    files = []
    for path, model, given, route in zip(
        paths, models, answers, written.routes.values(), strict=True
    ):
        parity = compare(
            reference, given, plan.gate, description.labels, max_drop, plan.measured_on.synthetic
        )
        files.append(replace(file_result(path, model, parity), route=route))
    verdict, summary = conclude(files, plan.measured_on, max_drop)
    return Report(
        verdict=verdict,
        summary=summary,
        arch=description.arch,
        precision=description.precision,
        max_drop=max_drop,
        measured_on=plan.measured_on,
        calibration=plan.calibrated_on if description.precision == "int8" else None,
        files=files,
        agreement=agreement(answers),
        recovery=written.recovery,
        layers=written.layers,
        labels=description.labels,
        preprocessing=description.preprocessing,
    )


def _falls_short(report: Report) -> bool:
    """Failed, or undecided on real photos with both measures beyond the limit."""
    if report.verdict != "inconclusive" or report.measured_on.synthetic:
        return report.verdict == "failed"
    return any(
        all(each.value > report.max_drop for each in (parity.drop, parity.estimated_drop) if each)
        for parity in (file.parity for file in report.files)
    )
