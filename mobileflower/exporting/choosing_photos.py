"""Where an export's photos come from: the user, the model's own folder, or synthesis."""

from importlib.resources import files
from pathlib import Path

from PIL import Image

from mobileflower.data.layouts.datasets import Dataset, open_dataset
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError
from mobileflower.exporting.photo_plan import PhotoPlan, plan_photos, scoring_part
from mobileflower.model import Model
from mobileflower.models.classifier import Classifier
from mobileflower.quantize.synthesis import synthesise

SYNTHETIC = "synthetic"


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
