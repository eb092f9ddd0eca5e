"""The gate: run files on their real runtimes, and compare their answers with the float model's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mobileflower.data.photos.decoding import pixel_batches
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import GateFailed, InputError
from mobileflower.formats.exported import ExportedModel
from mobileflower.formats.registry import PHONE_TARGETS, open_exported, target_of
from mobileflower.gate.parity import compare
from mobileflower.gate.report import FileResult, Findings, PhotosUsed, Report
from mobileflower.gate.verdict import conclude
from mobileflower.model import Model, Probabilities
from mobileflower.scoring.answers import answer_all

HOST = "this computer"

type _Run = tuple[ExportedModel, str, Probabilities]
"""A file, where it ran, and what it answered."""


@dataclass(frozen=True)
class Gate:
    float_model: Model
    photos: PhotoSet
    used: PhotosUsed
    max_drop: float

    @cached_property
    def reference(self) -> Probabilities:
        return answer_all([self.float_model], self.photos)[0]

    def check(self, routes: Mapping[Path, str], device: str | None = None) -> Findings:
        """`routes` names each file, and how it was made."""
        models = [self._open(path) for path in routes]
        runs = list(self._on_devices(models, device) if device else self._here(models))
        files = [self._result(*run, routes[run[0].path]) for run in runs]
        verdict, summary = conclude(files, self.used, self.max_drop)
        agreement = _agreement([answers for _, _, answers in runs])
        return Findings(verdict, summary, self.max_drop, self.used, files, agreement)

    def _open(self, path: Path) -> ExportedModel:
        model, expected = open_exported(path), self.float_model
        if (model.labels, model.preprocessing) != (expected.labels, expected.preprocessing):
            raise InputError(
                f"{path} has other labels or another input size than its float model. Export again."
            )
        return model

    def _here(self, models: Sequence[ExportedModel]) -> Iterator[_Run]:
        for model, answers in zip(models, answer_all(models, self.photos), strict=True):
            yield model, HOST, answers

    def _on_devices(self, models: Sequence[ExportedModel], device: str) -> Iterator[_Run]:
        from mobileflower.devices.answers import probabilities_on

        portable = [model for model in models if target_of(model.path) in PHONE_TARGETS]
        if not portable:
            raise InputError(
                f"{models[0].path.parent} has no file that runs on a device. Export to "
                f"{' or '.join(PHONE_TARGETS)}."
            )
        for model in portable:
            batches = pixel_batches(self.photos.photos, model.preprocessing)
            for outputs in probabilities_on(device, model.path, batches):
                yield model, outputs.device, outputs.probabilities

    def _result(
        self, model: ExportedModel, place: str, answers: Probabilities, route: str
    ) -> FileResult:
        return FileResult(
            target=str(target_of(model.path)),
            file=model.path.name,
            size_bytes=model.path.stat().st_size,
            route=route,
            ran_on=place,
            structure=model.structure(),
            parity=compare(
                self.reference,
                answers,
                self.photos,
                model.labels,
                self.max_drop,
                self.used.synthetic,
            ),
            compatibility=model.compatibility(),
        )


def checked_max_drop(max_drop: float) -> float:
    if not 0 <= max_drop <= 100:
        raise InputError(f"--max-drop is {max_drop:g}. Give 0 to 100 points of top-1.")
    return max_drop


def passing(report: Report, remedy: str) -> Report:
    if report.verdict == "failed":
        raise GateFailed(f"The drop is beyond --max-drop {report.max_drop:g}. {remedy}", report)
    return report


def _agreement(answers: Sequence[Probabilities]) -> float | None:
    best = np.stack([probabilities.argmax(1) for probabilities in answers])
    return 100 * float((best == best[0]).all(0).mean()) if len(answers) > 1 else None
