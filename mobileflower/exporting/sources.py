"""What `export` starts from: the float model, and the photos to calibrate and to check it on."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Unpack

from PIL import Image

from mobileflower.data.layouts.datasets import Dataset, open_dataset
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError
from mobileflower.exporting.photo_plan import PhotoPlan, plan_photos, scoring_part
from mobileflower.formats.registry import target_of
from mobileflower.model import Model
from mobileflower.models.classifier import Classifier
from mobileflower.models.loading import load_classifier
from mobileflower.models.options import ModelOptions, ModelSource
from mobileflower.quantize.synthesis import synthesise

SYNTHETIC = "synthetic"


def load_source(
    model: ModelSource, classes: Sequence[str], **options: Unpack[ModelOptions]
) -> Model:
    if isinstance(model, str | Path) and target_of(Path(model)) == "onnx":
        from mobileflower.exporting.fallback.source import load_onnx_model

        return load_onnx_model(Path(model).expanduser(), classes, **options)
    classifier = load_classifier(model, classes, **options)
    if reason := getattr(classifier.module, "not_exportable", None):
        raise InputError(reason)
    if len(classifier.labels) < 2:
        raise InputError(
            "The model has one output, and a softmax over one class is always 1. "
            "Give a model with an output for each class."
        )
    return classifier


def choose_photos(
    source: Model,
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
        photos, synthetic = synthesise_photos(source, scratch), True
    else:
        offer = f", or --calibration {SYNTHETIC} if you have none" * isinstance(source, Classifier)
        raise InputError(
            "This model brings no calibration photos. Give about 128 like the ones it will see "
            f"with --calibration FOLDER{offer}."
        )
    return plan_photos(photos, scoring, source.labels, source.trained_on, synthetic=synthetic)


def synthesise_photos(classifier: Classifier, folder: Path, **effort: int) -> PhotoSet:
    folder.mkdir(parents=True, exist_ok=True)
    photos = []
    for number, pixels in enumerate(synthesise(classifier, **effort)):
        path = folder / f"{number:02}.jpg"
        Image.fromarray(pixels).save(path, quality=95, subsampling=0)
        photos.append(Photo(path, path.name))
    return PhotoSet(tuple(photos), (), "made from the model's BatchNorm statistics")
