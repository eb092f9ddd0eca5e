"""`mobileflower.verify`."""

from dataclasses import dataclass, replace
from pathlib import Path

from mobileflower.data.labels.matching import relabelled
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.screening import without_broken
from mobileflower.errors import InputError
from mobileflower.exporting.folder import open_export
from mobileflower.exporting.photo_plan import unseen_part
from mobileflower.formats.exported import Compatibility
from mobileflower.formats.registry import target_of
from mobileflower.formats.tflite.compatibility import check_compatibility
from mobileflower.gate.checking import Gate, checked_max_drop, passing
from mobileflower.gate.report import Report


@dataclass(frozen=True)
class FileCheck:
    """Which of Android's libraries accept a lone `.tflite`."""

    file: Path
    compatibility: list[Compatibility]


def verify(
    out: str | Path,
    *,
    data: str | Path | None = None,
    device: str | None = None,
    max_drop: float | None = None,
) -> Report | FileCheck:
    """Run the gate again on an export folder's files, here or on `device`. Nothing is written.

    Raises `GateFailed` if a file loses more than `max_drop` points, which defaults to the export's
    limit. Given any `.tflite` instead of a folder, it checks only the file's compatibility.
    """
    path = Path(out).expanduser()
    if target_of(path) == "tflite" and path.is_file():
        if (data, device, max_drop) != (None, None, None):
            raise InputError(f"{path} has no float model to compare with. Give its export folder.")
        return FileCheck(path, check_compatibility(path))
    export = open_export(path)
    max_drop = checked_max_drop(export.report.max_drop if max_drop is None else max_drop)
    if data is None:
        photos, synthetic = export.photos, export.report.measured_on.synthetic
    else:
        photos = without_broken(relabelled(open_dataset(data).for_scoring, export.labels))
        synthetic = False
    gate = Gate(
        export.float_model, *unseen_part(photos, export.seen, synthetic=synthetic), max_drop
    )
    findings = gate.check({export.files[f.target]: f.route for f in export.report.files}, device)
    report = replace(export.report, **vars(findings))
    return passing(report, "Export again, calibrating on photos like these.")
