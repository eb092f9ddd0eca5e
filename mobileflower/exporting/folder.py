"""The export folder: the model files, their report, and what `verify` needs.

model.tflite, model.pte, model.onnx, labels.txt, report.json, report.html
verify/photos/       reduced copies of the gate's photos
verify/changed/      reduced copies of the photos whose answers changed, for the page
verify/float.*       the float model, in a file that was checked against PyTorch
verify/seen.json     digests of the photos that calibration and training saw
rejected/            the report of a later export that failed the gate
"""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from mobileflower.data.photos.kept import keep_photos, kept_photos
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.data.splits import balanced_sample
from mobileflower.errors import InputError
from mobileflower.exporting.photo_plan import PhotoPlan, Seen
from mobileflower.folders import publishing, read_versioned, write_json
from mobileflower.formats.description import labels_text
from mobileflower.formats.exported import ExportedModel
from mobileflower.formats.registry import FORMATS, open_exported
from mobileflower.gate.page import write_page
from mobileflower.gate.report import FORMAT_VERSION, KIND, Report
from mobileflower.model import Probabilities
from mobileflower.scoring.answers import answer_all

REJECTED = "rejected"
_REPORT = "report.json"
VERIFY = "verify"
_PHOTOS_KEPT = 1000


@dataclass(frozen=True)
class ExportFolder:
    path: Path
    report: Report
    files: dict[str, Path]
    """By target."""

    @property
    def labels(self) -> tuple[str, ...]:
        return self.report.labels

    @property
    def preprocessing(self) -> Preprocessing:
        return self.report.preprocessing

    @cached_property
    def photos(self) -> PhotoSet:
        return kept_photos(self.path / VERIFY / "photos")

    @cached_property
    def float_model(self) -> ExportedModel:
        for target in FORMATS:
            if (file := float_model_path(self.path, target)).is_file():
                return open_exported(file)
        raise self._incomplete()

    @cached_property
    def float_probabilities(self) -> Probabilities:
        return answer_all([self.float_model], self.photos)[0]

    @cached_property
    def seen(self) -> Seen:
        try:
            stored = json.loads((self.path / VERIFY / "seen.json").read_bytes())
            return Seen(frozenset(stored["calibration"]), frozenset(stored["training"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._incomplete() from error

    def _incomplete(self) -> InputError:
        return InputError(f"{self.path / VERIFY} is missing or damaged. Export again.")


def open_export(folder: str | Path) -> ExportFolder:
    import cattrs

    folder = Path(folder).expanduser()
    stored = read_versioned(folder / _REPORT, KIND, FORMAT_VERSION)
    try:
        report = cattrs.structure(stored, Report)
        files = {f.target: folder / FORMATS[f.target].file_name for f in report.files}
    except (cattrs.BaseValidationError, KeyError) as error:
        raise InputError(f"{folder / _REPORT} is damaged. Export again.") from error
    for file in files.values():
        if not file.is_file():
            raise InputError(f"{file} is missing. Restore it, or export again.")
    return ExportFolder(folder, report, files)


def float_model_path(folder: Path, target: str) -> Path:
    return folder / VERIFY / f"float{FORMATS[target].suffix}"


def publish(draft: Path, report: Report, plan: PhotoPlan, out: Path) -> Report:
    """Make the files in `draft` the export in `out`. If they failed, keep only their report."""
    if report.verdict == "failed":
        with publishing(out, KIND, keep_earlier=True) as folder:
            return _save_report(folder / REJECTED, report, plan.gate)
    with publishing(out, KIND) as folder:
        for entry in draft.iterdir():
            entry.move_into(folder)
        (folder / "labels.txt").write_bytes(labels_text(report.labels))
        _save_for_verify(folder, plan, report.preprocessing)
        return _save_report(folder, report, plan.gate)


def _save_for_verify(folder: Path, plan: PhotoPlan, preprocessing: Preprocessing) -> None:
    photos = plan.gate
    if len(photos) > _PHOTOS_KEPT:
        sample = balanced_sample(photos, _PHOTOS_KEPT)
        photos = replace(sample, description=f"a class-balanced sample of {photos.description}")
    keep_photos(photos, preprocessing, folder / VERIFY / "photos")
    digests = {name: sorted(digests) for name, digests in asdict(plan.seen).items()}
    write_json(folder / VERIFY / "seen.json", digests)


def _save_report(folder: Path, report: Report, photos: PhotoSet) -> Report:
    """Write the report, its page and the changed photos. The result points at those copies."""
    changed = {answer.photo for file in report.files for answer in file.parity.changed_answers}
    shown = photos.subset(
        index for index, photo in enumerate(photos.photos) if photo.name in changed
    )
    copies = keep_photos(shown, report.preprocessing, folder / VERIFY / "changed")
    thumbnails = {copy.name: copy.path.relative_to(folder).as_posix() for copy in copies.photos}
    files = []
    for file in report.files:
        answers = [replace(a, thumbnail=thumbnails[a.photo]) for a in file.parity.changed_answers]
        files.append(replace(file, parity=replace(file.parity, changed_answers=answers)))
    report = replace(report, files=files)
    write_json(folder / _REPORT, asdict(report))
    write_page(report, folder)
    return report
