"""Synthetic calibration images, as a set of files."""

from pathlib import Path

from PIL import Image

from mobileflower.data.photos import Photo, PhotoSet
from mobileflower.models.classifier import Classifier
from mobileflower.quantize.synthesis import synthesise


def synthesise_photos(classifier: Classifier, folder: Path, **effort: int) -> PhotoSet:
    folder.mkdir(parents=True, exist_ok=True)
    photos = []
    for number, pixels in enumerate(synthesise(classifier, **effort)):
        path = folder / f"{number:02}.jpg"
        Image.fromarray(pixels).save(path, quality=95, subsampling=0)
        photos.append(Photo(path, path.name))
    return PhotoSet(tuple(photos), (), "made from the model's BatchNorm statistics")
