"""`mobileflower.verify`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from mobileflower.data.labels.matching import relabelled
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.screening import without_broken
from mobileflower.errors import GateFailed, InputError
from mobileflower.exporting.folder import open_export
from mobileflower.exporting.photo_plan import unseen_part
from mobileflower.formats.exported import Compatibility
from mobileflower.formats.registry import target_of
from mobileflower.formats.tflite.compatibility import check_compatibility
from mobileflower.gate.checking import Gate
from mobileflower.gate.report import Report
from mobileflower.gate.verdict import Limits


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
    accelerator: Literal["cpu", "npu"] = "cpu",
    max_drop: float | None = None,
    min_accuracy: float | None = None,
    strict: bool = False,
) -> Report | FileCheck:
    """Run the gate again on an export folder's files, here or on `device`.

    Raises `GateFailed` if a file loses more than `max_drop` points, which defaults to the export's
    limit. A verdict that settles the export's is kept in the folder. Given any `.tflite` instead
    of a folder, it checks only the file's compatibility.
    """
    path = Path(out).expanduser()
    if target_of(path) == "tflite" and path.is_file():
        if (data, device, max_drop, min_accuracy, strict) != (None, None, None, None, False):
            raise InputError(f"{path} has no float model to compare with. Give its export folder.")
        return FileCheck(path, check_compatibility(path))
    if accelerator != "cpu" and (accelerator, device) != ("npu", "emulated"):
        raise InputError(
            "The gate runs on a CPU, or on the NPU's simulator. For that, pass --device emulated "
            "--accelerator npu."
        )
    export = open_export(path)
    stored = export.report
    limits = Limits(stored.max_drop if max_drop is None else max_drop, min_accuracy, strict)
    if data is None:
        photos = export.photos
        used = replace(stored.measured_on, description=photos.description, photos=len(photos))
    else:
        given = relabelled(open_dataset(data, labels_optional=True).for_scoring, export.labels)
        photos, used = unseen_part(without_broken(given), export.seen)
    gate = Gate(export.float_model, photos, used, limits)
    if accelerator == "npu":
        from mobileflower.gate.simulating import check_on_npu

        findings = gate.findings(check_on_npu(gate, export.routes))
    else:
        findings = gate.check({file: export.routes[file] for file in export.files.values()}, device)
    precisions = {file.file: file.precision for file in stored.files}
    files = [replace(file, precision=precisions[file.file]) for file in findings.files]
    report = replace(stored, **vars(replace(findings, files=files)), removed=[])

    objection = limits.objection(report, "Export again, calibrating on photos like these.")
    if not objection:
        export.check_unchanged()
    # Only new evidence on every file, under the export's own limit, replaces its verdict.
    whole = {file.file for file in files} == set(precisions) or report.verdict == "failed"
    alike = limits.max_drop == stored.max_drop and not limits.too_inaccurate(files)
    if (data or device) and whole and alike and (accelerator == "cpu" or export.compiled):
        export.record(report)
    if objection:
        raise GateFailed(objection, report)
    return report
