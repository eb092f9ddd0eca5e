"""The export folder: the model files, their report, and what `verify` needs.

model.tflite, model.pte, model.onnx, labels.txt, report.json, report.html
model.CHIP.*         compiled for a chip's NPU
verify/photos/       reduced copies of the gate's photos
verify/changed/      reduced copies of the photos whose answers changed, for the page
verify/float.*       the float model, in a file that was checked against PyTorch
verify/seen.json     marks of the photos that calibration and training saw
verified.json        the verdict of a later `verify` that changed it
rejected/            the report of a later export that was refused
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

from mobileflower import progress
from mobileflower.data.photos.kept import keep_photos, kept_photos
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.data.splits import balanced_sample
from mobileflower.errors import InputError
from mobileflower.exporting.photo_plan import PhotoPlan, Seen
from mobileflower.folders import (
    claiming,
    file_digest,
    publishing,
    read_versioned,
    write_json,
    written_files,
)
from mobileflower.formats.description import labels_text
from mobileflower.formats.exported import ExportedModel
from mobileflower.formats.registry import FORMATS, open_exported
from mobileflower.gate.checking import Gate
from mobileflower.gate.page import LATER_VERDICT, write_page
from mobileflower.gate.report import FORMAT_VERSION, KIND, Findings, Report
from mobileflower.gate.statistics import Verdict
from mobileflower.gate.verdict import Limits

REJECTED = "rejected"
LABELS = "labels.txt"
_REPORT = "report.json"
_LATER_KIND = "verdict"
VERIFY = "verify"
_PHOTOS_KEPT = 1000


@dataclass(frozen=True)
class ExportFolder:
    path: Path
    report: Report
    files: dict[str, Path]
    """The portable ones, by target."""
    compiled: list[Path]
    """Those that are for one chip's NPU."""

    @property
    def labels(self) -> tuple[str, ...]:
        return self.report.labels

    @property
    def preprocessing(self) -> Preprocessing:
        return self.report.preprocessing

    @property
    def routes(self) -> dict[Path, str]:
        """Every model file, and how it was made."""
        return {self.path / file.file: file.route for file in self.report.files}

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
    def seen(self) -> Seen:
        try:
            stored = json.loads((self.path / VERIFY / "seen.json").read_bytes())
            return Seen(frozenset(stored["calibration"]), frozenset(stored["training"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._incomplete() from error

    @cached_property
    def later(self) -> dict[str, Any]:
        """The `verdict` and `summary` of the last `verify` that changed the verdict, if any."""
        path = self.path / LATER_VERDICT
        return read_versioned(path, _LATER_KIND, 1) if path.exists() else {}

    @property
    def verdict(self) -> Verdict:
        return self.later.get("verdict", self.report.verdict)

    @property
    def summary(self) -> str:
        return str(self.later.get("summary", self.report.summary))

    def check_unchanged(self) -> None:
        """Refuse a folder whose files or labels are no longer those that the gate judged."""
        for result in self.report.files:
            file = self.path / result.file
            digest = result.sha256 and file_digest(file)
            if (file.stat().st_size, digest) != (result.size_bytes, result.sha256):
                raise InputError(
                    f"{file} isn't the file that was exported and verified. Restore it, or export "
                    "again."
                )
        path = self.path / LABELS
        text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
        pairs = zip_longest(text.rstrip("\n").split("\n"), self.labels)
        if edited := sum(written != label for written, label in pairs):
            raise InputError(
                f"{path} differs from the labels inside the model in {edited:,} of its lines. "
                "Restore it, or export again with the new names as --labels."
            )

    def check_fit_to_ship(self) -> None:
        """Refuse an export that was altered, has since failed, or has a failed successor."""
        self.check_unchanged()
        if (self.path / REJECTED / _REPORT).exists():
            raise InputError(
                f"The last export to {self.path} was refused, so its model is an earlier one. "
                f"Export again, or delete {self.path / REJECTED} to use that one."
            )
        # Format version 1 has no digests, so only the gate can tell that a file was swapped.
        unrecorded = {self.path / f.file: f.route for f in self.report.files if not f.sha256}
        gate = Gate(
            self.float_model, self.photos, self.report.measured_on, Limits(self.report.max_drop)
        )
        if self.verdict == "failed" or (unrecorded and gate.check(unrecorded).verdict == "failed"):
            raise InputError(
                f"{self.path} fails the gate, as `mobileflower verify` shows. Export again."
            )

    def record(self, findings: Findings) -> None:
        """Keep a verdict that settles or overturns the standing one, and show it on the page."""
        if findings.verdict in (self.verdict, "inconclusive"):
            return
        later = {"verdict": findings.verdict, "summary": findings.summary}
        try:
            with (
                claiming(self.path, KIND, replace=True),
                publishing(self.path, KIND, keep_earlier=True) as scratch,
            ):
                header = {"format": _LATER_KIND, "format_version": 1}
                write_json(scratch / LATER_VERDICT, header | later)
                write_page(self.report, scratch, self.path)
        except InputError:
            progress.note(f"{self.path} can't be written to, so it doesn't keep this verdict.")

    def _incomplete(self) -> InputError:
        return InputError(f"{self.path / VERIFY} is missing or damaged. Export again.")


def open_export(folder: str | Path) -> ExportFolder:
    import cattrs

    folder = Path(folder).expanduser()
    stored = read_versioned(folder / _REPORT, KIND, FORMAT_VERSION)
    try:
        if stored["format_version"] == 1:
            # It scored the photos that the model was trained on, and didn't leave them out.
            stored["measured_on"]["familiar"] = bool(stored["measured_on"]["trained_on"])
        report = cattrs.structure(stored, Report)
        files = {f.target: folder / FORMATS[f.target].file_name for f in report.files if not f.npu}
        compiled = [folder / Path(f.file).name for f in report.files if f.npu]
    except (cattrs.BaseValidationError, KeyError, TypeError) as error:
        raise InputError(f"{folder / _REPORT} is damaged. Export again.") from error
    for file in (*files.values(), *compiled):
        if not file.is_file():
            raise InputError(f"{file} is missing. Restore it, or export again.")
    return ExportFolder(folder, report, files, compiled)


def float_model_path(folder: Path, target: str) -> Path:
    return folder / VERIFY / f"float{FORMATS[target].suffix}"


def entries_for(file_names: Iterable[str]) -> list[str]:
    """What an export of these model files puts at the top of its folder."""
    return [*file_names, LABELS, _REPORT, "report.html", VERIFY, REJECTED]


def publish_refusal(report: Report, plan: PhotoPlan, out: Path) -> Report:
    """Keep only the report, beside any earlier export."""
    with publishing(out, KIND, keep_earlier=True) as folder:
        return _save_report(folder / REJECTED, report, plan.gate)


def publish(draft: Path, report: Report, plan: PhotoPlan, out: Path) -> Report:
    """Make the files in `draft` the export in `out`."""
    earlier = (name for name in written_files(out, KIND) if name.startswith("model."))
    removed = [name for name in earlier if (out / name).exists() and not (draft / name).exists()]
    report = replace(report, removed=sorted(removed))
    with publishing(out, KIND) as folder:
        for entry in draft.iterdir():
            entry.move_into(folder)
        (folder / LABELS).write_bytes(labels_text(report.labels))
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
