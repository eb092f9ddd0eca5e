"""`mobileflower.verify`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mobileflower.android.compatibility import check_compatibility
from mobileflower.data.class_matching import relabelled
from mobileflower.data.datasets import open_dataset
from mobileflower.data.decoding import pixel_batches
from mobileflower.data.photos import PhotoSet
from mobileflower.data.screening import without_broken
from mobileflower.errors import GateFailed, InputError
from mobileflower.exporting.answers import agreement, answer_all
from mobileflower.exporting.folder import ExportFolder, open_export
from mobileflower.exporting.photo_plan import unseen_part
from mobileflower.report.parity import compare
from mobileflower.report.report import Compatibility, FileResult, Parity, Report
from mobileflower.report.verdict import conclude
from mobileflower.runtime.exported import ExportedModel, open_exported, target_of
from mobileflower.scoring.metrics import Probabilities

_HOST = "this computer"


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
        return FileCheck(path, _compatibility(path))
    export = open_export(path)
    max_drop = export.report.max_drop if max_drop is None else max_drop
    check_max_drop(max_drop)
    models = {target: _open_matching(export, file) for target, file in export.files.items()}

    if data is None:
        photos, used = unseen_part(
            export.photos, export.seen, synthetic=export.report.measured_on.synthetic
        )
    else:
        photos = without_broken(relabelled(open_dataset(data).for_scoring, export.labels))
        photos, used = unseen_part(photos, export.seen)
    if device is None:
        reference, *answers = answer_all(
            [export.float_model, *models.values()], photos, export.preprocessing
        )
        runs = [(target, _HOST, given) for target, given in zip(models, answers, strict=True)]
    else:
        runs = list(_on_devices(export, photos, device))
        [reference] = answer_all([export.float_model], photos, export.preprocessing)

    routes = {file.target: file.route for file in export.report.files}
    files = []
    for target, place, given in runs:
        parity = compare(reference, given, photos, export.labels, max_drop, used.synthetic)
        result = file_result(export.files[target], models[target], parity)
        files.append(replace(result, route=routes[target], ran_on=place))
    verdict, summary = conclude(files, used, max_drop)
    report = replace(
        export.report,
        verdict=verdict,
        summary=summary,
        max_drop=max_drop,
        measured_on=used,
        files=files,
        agreement=agreement([given for _, _, given in runs]),
    )
    return passing(report, "Export again, calibrating on photos like these.")


def check_max_drop(max_drop: float) -> None:
    if not 0 <= max_drop <= 100:
        raise InputError(f"--max-drop is {max_drop}. Give 0 to 100 points of top-1.")


def file_result(path: Path, model: ExportedModel, parity: Parity) -> FileResult:
    target = target_of(path) or ""
    libraries = _compatibility(path) if target == "tflite" else []
    size = path.stat().st_size
    return FileResult(target, path.name, size, "", _HOST, model.structure(), parity, libraries)


def passing(report: Report, remedy: str) -> Report:
    if report.verdict == "failed":
        limit = f"The drop is beyond --max-drop {report.max_drop:g}."
        raise GateFailed(f"{limit} {remedy}", report)
    return report


def _compatibility(path: Path) -> list[Compatibility]:
    return [
        Compatibility(c.library, c.accepted, list(c.reasons)) for c in check_compatibility(path)
    ]


def _open_matching(export: ExportFolder, file: Path) -> ExportedModel:
    model = open_exported(file)
    if (model.labels, model.preprocessing.size) != (export.labels, export.preprocessing.size):
        raise InputError(
            f"{file} has other labels or another input size than the rest of {export.path}. "
            "Export again."
        )
    return model


def _on_devices(
    export: ExportFolder, photos: PhotoSet, device: str
) -> Iterator[tuple[str, str, Probabilities]]:
    from mobileflower.phone.running import RUNS_ON_DEVICES, probabilities_on

    targets = [target for target in export.files if target in RUNS_ON_DEVICES]
    if not targets:
        raise InputError(
            f"{export.path} has no file that runs on a device. Export to tflite or executorch."
        )
    for target in targets:
        batches = pixel_batches(photos.photos, export.preprocessing)
        for outputs in probabilities_on(device, export.files[target], batches):
            yield target, outputs.device, outputs.probabilities
