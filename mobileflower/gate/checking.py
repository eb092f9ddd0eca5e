"""The gate: run files on their real runtimes, and compare their answers with the float model's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mobileflower import progress
from mobileflower.data.photos.decoding import pixel_batches
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.folders import file_digest
from mobileflower.formats.exported import ExportedModel
from mobileflower.formats.registry import PHONE_TARGETS, open_exported, target_of
from mobileflower.gate.parity import compare
from mobileflower.gate.report import FileResult, Findings, PhotosUsed
from mobileflower.gate.statistics import Evidence, Judgement, judge
from mobileflower.gate.verdict import Limits, conclude
from mobileflower.gate.views import MOST_VIEWS, view
from mobileflower.model import Model, Probabilities

HOST = "this computer"
# Long turns, because each runtime's threads spin for a while after it finishes.
_BATCH = 64

type _Answers = dict[tuple[ExportedModel, str], Probabilities]
"""By file, and by where it ran."""


@dataclass(frozen=True)
class Gate:
    float_model: Model
    photos: PhotoSet
    used: PhotosUsed
    limits: Limits = field(default_factory=Limits)
    _references: list[Probabilities] = field(default_factory=list, init=False)
    """The float model's answers on each view so far."""

    def __post_init__(self) -> None:
        self.limits.check_measurable(self.used)

    @property
    def reference(self) -> Probabilities:
        return self._reference(1)[0]

    def check(self, routes: Mapping[Path, str], device: str | None = None) -> Findings:
        """`routes` names each file, and how it was made."""
        models = [self.matching(open_exported(path)) for path in routes]
        views: list[_Answers] = []
        while len(views) < MOST_VIEWS:
            views.append(self._answers(models, len(views), device))
            before = self._reference(len(views))
            evidence = {
                run: self.evidence(before, np.stack([each[run] for each in views]), self.photos)
                for run in views[0]
            }
            judgements = {run: judge(each, self.limits.max_drop) for run, each in evidence.items()}
            if not any(judgement.wants_views for judgement in judgements.values()):
                break
        files = [
            file_result(model, place, routes, evidence[model, place], judgement, self.photos)
            for (model, place), judgement in judgements.items()
        ]
        return self.findings(files, _agreement(list(views[0].values())))

    def findings(self, files: list[FileResult], agreement: float | None = None) -> Findings:
        verdict, summary = conclude(files, self.used, self.limits)
        return Findings(verdict, summary, self.limits.max_drop, self.used, files, agreement)

    def evidence(self, before: Probabilities, after: Probabilities, photos: PhotoSet) -> Evidence:
        ending, used = self.float_model.ending, self.used
        return Evidence(before, after, photos.labels, ending, used.familiar, used.synthetic)

    def matching(self, model: ExportedModel) -> ExportedModel:
        expected = self.float_model
        if (model.labels, model.preprocessing) != (expected.labels, expected.preprocessing):
            raise InputError(
                f"{model.path} has other labels or preprocessing than the rest. Export again."
            )
        return model

    def _reference(self, views: int) -> Probabilities:
        for number in range(len(self._references), views):
            batches = map(self.float_model.probabilities, self._batches(number))
            self._references.append(np.concatenate(list(batches)))
        return np.stack(self._references[:views])

    def _answers(self, models: list[ExportedModel], number: int, device: str | None) -> _Answers:
        if device is None:
            rows = [[m.probabilities(pixels) for m in models] for pixels in self._batches(number)]
            columns = zip(models, zip(*rows, strict=True), strict=True)
            return {(model, HOST): np.concatenate(column) for model, column in columns}
        from mobileflower.devices.answers import probabilities_on

        portable = [model for model in models if target_of(model.path) in PHONE_TARGETS]
        if not portable:
            raise InputError(
                f"{models[0].path.parent} has no file that runs on a device. Export to "
                f"{' or '.join(PHONE_TARGETS)}."
            )
        return {
            (model, outputs.device): outputs.probabilities
            for model in portable
            for outputs in probabilities_on(device, model.path, self._batches(number))
        }

    def _batches(self, number: int) -> Iterator[Pixels]:
        batches = pixel_batches(self.photos.photos, self.float_model.preprocessing, _BATCH)
        viewed = (view(pixels, number) for pixels in batches)
        return progress.track(viewed, "Comparing answers", -(-len(self.photos) // _BATCH))


def file_result(
    model: ExportedModel,
    place: str,
    routes: Mapping[Path, str],
    evidence: Evidence,
    judgement: Judgement,
    photos: PhotoSet,
) -> FileResult:
    return FileResult(
        target=str(target_of(model.path)),
        file=model.path.name,
        size_bytes=model.path.stat().st_size,
        route=routes[model.path],
        ran_on=place,
        structure=model.structure(),
        parity=compare(evidence, judgement, photos, model.labels),
        compatibility=model.compatibility(),
        sha256=file_digest(model.path),
    )


def _agreement(answers: Sequence[Probabilities]) -> float | None:
    best = np.stack([probabilities.argmax(1) for probabilities in answers])
    return 100 * float((best == best[0]).all(0).mean()) if len(answers) > 1 else None
