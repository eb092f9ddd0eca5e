"""Score a model on labelled photos."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, cast

from mobileflower import progress
from mobileflower.data.duplicates.finding import report_straddling
from mobileflower.data.duplicates.seen import recognised
from mobileflower.data.labels.matching import match_classes, relabelled
from mobileflower.data.layouts.datasets import Dataset, open_dataset
from mobileflower.data.photos.decoding import map_photos, pixels_of
from mobileflower.data.photos.screening import without_broken
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.exporting.folder import ExportFolder, float_model_path, open_export
from mobileflower.folders import check_target, publishing, write_json
from mobileflower.formats.exported import ExportedModel
from mobileflower.formats.registry import FORMATS
from mobileflower.model import Model
from mobileflower.models.opening import exported_file, open_model
from mobileflower.models.options import ModelOptions, ModelSource
from mobileflower.scoring.answers import answers
from mobileflower.scoring.cost import Cost, cost_of_classifier, cost_of_file
from mobileflower.scoring.evaluation import ClassScores, Confusion, Estimate, Mistake, Outcomes

if TYPE_CHECKING:
    from mobileflower.models.classifier import Classifier

_KIND = "evaluation"


@dataclass(frozen=True)
class Evaluation:
    """Accuracies, precision and recall are percentages; F1 runs from 0 to 1."""

    measured_on: str
    photos: int
    top1: Estimate
    top5: Estimate
    macro_f1: Estimate
    log_loss: Estimate
    parameters: int | None
    macs: int | None
    flops: int | None
    """Twice `macs`."""
    seen: int | None
    """Photos left out because training or calibration saw them. None if that isn't known."""
    broken: list[str]
    copies_in_other_splits: list[str]
    """Scored photos that have a copy in another of the data's splits."""
    unmatched_classes: list[str]
    """The data's classes that the model lacks, whose photos were left out."""
    classes: list[ClassScores]
    mistakes: list[Mistake]
    confusion: Confusion | None


def evaluate(
    model: ModelSource,
    data: str | Path,
    *,
    split: str | None = None,
    include_seen: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    **options: Unpack[ModelOptions],
) -> Evaluation:
    """Score `model` on `data`'s test split, or its validation split, or all of it.

    Classes are matched by name. Photos that the model is known to have seen are left out, unless
    `include_seen`. `out` receives `evaluation.json` and `confusion.png`.
    """
    if out:
        check_target(Path(out), _KIND, replace=True, overwrite=overwrite)
    dataset = open_dataset(data, options.get("labels"))
    chosen = _chosen(dataset, split)
    predictor = open_model(model, chosen.classes, **options)
    file = exported_file(model)
    export = _export_of(file)
    matches = match_classes(chosen, predictor.labels)
    sound = without_broken(relabelled(chosen, predictor.labels))
    seen = frozenset[str]() if include_seen else _seen_by(predictor, export)
    photos = _unseen(sound, seen) if seen else sound
    copies = _copies_elsewhere(photos, chosen, dataset)

    fitted = map_photos(lambda p: (p, pixels_of(p, predictor.preprocessing)), photos.photos)
    scored = progress.track(answers(predictor, fitted), "Scoring", len(photos))
    outcomes = Outcomes(((photo.label or 0, row) for photo, row in scored), predictor.labels)
    cost = _cost(predictor, file, export)
    evaluation = Evaluation(
        measured_on=photos.description,
        photos=len(photos),
        top1=outcomes.top1(),
        top5=outcomes.top5(),
        macro_f1=outcomes.macro_f1(),
        log_loss=outcomes.log_loss(),
        parameters=cost.parameters if cost else None,
        macs=cost.macs if cost else None,
        flops=2 * cost.macs if cost else None,
        seen=len(sound) - len(photos) if seen else None,
        broken=list(photos.skipped),
        copies_in_other_splits=copies,
        unmatched_classes=[c for c, m in zip(chosen.classes, matches, strict=True) if m is None],
        classes=outcomes.classes(),
        mistakes=outcomes.mistakes(),
        confusion=outcomes.confusion(),
    )
    if out:
        _save(evaluation, Path(out))
    return evaluation


def _chosen(dataset: Dataset, split: str | None) -> PhotoSet:
    available = {"all": dataset.everything, **dataset.splits}
    if split and split not in available:
        raise InputError(f"{dataset.name} has no {split} split. Choose {' or '.join(available)}.")
    photos = available[split] if split else dataset.for_scoring
    if not photos.classes:
        raise InputError(
            f"The photos in {photos.description} have no labels. Put them in a folder for each "
            "class, or use `mobileflower predict`."
        )
    return photos


def _export_of(file: Path | None) -> ExportFolder | None:
    """The export folder that a file belongs to. A file scores as well without one."""
    if file is None or not (file.parent / "report.json").is_file():
        return None
    with suppress(InputError):
        export = open_export(file.parent)
        if file in export.files.values() and export.seen:
            return export
    return None


def _seen_by(predictor: Model, export: ExportFolder | None) -> frozenset[str]:
    """Digests of the photos that the model has seen. Empty if its training is unknown."""
    if not isinstance(predictor, ExportedModel):
        return predictor.trained_on
    if export and export.seen.training:
        return export.seen.training | export.seen.calibration
    return frozenset()


def _cost(predictor: Model, file: Path | None, export: ExportFolder | None) -> Cost | None:
    if not isinstance(predictor, ExportedModel):
        return cost_of_classifier(cast("Classifier", predictor))
    # A .pte can't be counted, but the float model that its folder keeps has the same layers.
    twins = [float_model_path(export.path, target) for target in FORMATS] if export else []
    costs = (cost_of_file(each) for each in (file, *twins) if each and each.is_file())
    return next(filter(None, costs), None)


def _unseen(photos: PhotoSet, seen: frozenset[str]) -> PhotoSet:
    known = recognised(photos.photos, seen)
    unseen = photos.subset(index for index in range(len(photos)) if not known[index])
    if not unseen:
        raise InputError(
            f"The model has seen every photo in {photos.description}. "
            "Give other photos, or pass --include-seen."
        )
    return unseen


def _copies_elsewhere(photos: PhotoSet, chosen: PhotoSet, dataset: Dataset) -> list[str]:
    names = list(dataset.splits)
    split = next((name for name in names if dataset.splits[name] is chosen), names[0])
    earlier = {name: without_broken(dataset.splits[name]) for name in names[: names.index(split)]}
    if not earlier:
        return []
    found = report_straddling({**earlier, split: photos}, only=split)
    return [straddle.photo.name for straddle in found]


def _save(evaluation: Evaluation, out: Path) -> None:
    from mobileflower.scoring.confusion_picture import draw_confusion

    with publishing(out, _KIND) as folder:
        write_json(folder / "evaluation.json", asdict(evaluation))
        if evaluation.confusion:
            draw_confusion(evaluation.confusion, folder / "confusion.png")
    progress.note(f"Wrote {out}.")
