"""What `export` starts from: the float model, and the photos to calibrate and to check it on."""

from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mobileflower.data.datasets import Dataset, open_dataset
from mobileflower.data.photos import PhotoSet
from mobileflower.errors import InputError
from mobileflower.exporting.photo_plan import PhotoPlan, plan_photos, scoring_part
from mobileflower.models.classifier import Classifier
from mobileflower.models.loading import load_classifier
from mobileflower.runtime.exported import target_of

if TYPE_CHECKING:
    from mobileflower.exporting.fallback import Source

SYNTHETIC = "synthetic"


def load_source(model: Any, arch: str | None, **options: Any) -> Source:
    if isinstance(model, str | Path) and target_of(Path(model)) == "onnx":
        from mobileflower.exporting.fallback import load_onnx_model

        return load_onnx_model(Path(model).expanduser(), **options)
    classifier = load_classifier(model, arch=arch, **options)
    if reason := getattr(classifier.module, "not_exportable", None):
        raise InputError(reason)
    if len(classifier.labels) < 2:
        raise InputError(
            "The model has one output, and a softmax over one class is always 1. "
            "Give a model with an output for each class."
        )
    return classifier


def choose_photos(
    source: Source,
    calibration: Dataset | str | None,
    data: Dataset | None,
    scratch: Path,
    *,
    builtin: bool,
    calibrating: bool,
) -> PhotoPlan:
    """`calibration` is a dataset, `SYNTHETIC`, or None for the model's own photos."""
    scoring = data.for_scoring if data else source.held_out
    synthetic = False
    if isinstance(calibration, Dataset):
        photos, scoring = calibration.for_calibration, scoring or scoring_part(calibration)
    elif scoring and not calibrating:
        photos = PhotoSet((), (), "")
    elif calibration is None and source.calibration:
        photos = source.calibration
    elif calibration is None and builtin:
        shipped = open_dataset(str(files("mobileflower_calibration") / "images")).everything
        photos, synthetic = (
            shipped.subset(range(len(shipped)), "the built-in calibration set"),
            True,
        )
    elif (calibration == SYNTHETIC or not calibrating) and isinstance(source, Classifier):
        from mobileflower.exporting.synthetic import synthesise_photos

        photos, synthetic = synthesise_photos(source, scratch), True
    else:
        offer = f", or --calibration {SYNTHETIC} if you have none" * isinstance(source, Classifier)
        raise InputError(
            "This model brings no calibration photos. Give about 128 like the ones it will see "
            f"with --calibration FOLDER{offer}."
        )
    return plan_photos(photos, scoring, source.labels, source.trained_on, synthetic=synthetic)
