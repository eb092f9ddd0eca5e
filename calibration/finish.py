"""Give the built-in model calibrated scores and a "none of these" that suits other cameras.

    python -m mobileflower_calibration.finish OXFORD FIVE_FLOWERS OTHERS

`train` turns away what is far from its own photos, and Oxford's are so alike that most people's
would be. Here a regression between flowers from both sets and OTHERS, which show none, decides.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace

import torch

from mobileflower import progress
from mobileflower.data.duplicates.seen import marks_of
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.data.splits import balanced_sample
from mobileflower.models.architectures.catalogue import head_of
from mobileflower.models.classifier import Classifier, normalised
from mobileflower.models.runs import BUILTIN, load_run, save_run
from mobileflower.training.features import features_and_logits, frozen_features
from mobileflower.training.hardware import Hardware
from mobileflower.training.unknown.detecting import Unwanted, fit_detector
from mobileflower.training.unknown.finishing import fit_temperature
from mobileflower.training.unknown.frames import empty_frames

# Its daisies are mostly another species than Oxford's, and many of its dandelions are seed heads.
SPECIES = {"roses": "rose", "sunflowers": "sunflower"}


def validation_photos(five: PhotoSet, labels: tuple[str, ...]) -> PhotoSet:
    """The weights saw all of Oxford's photos, so those can't calibrate them."""
    outputs = {five.classes.index(own): labels.index(name) for own, name in SPECIES.items()}
    photos = tuple(replace(p, label=outputs[p.label]) for p in five.photos if p.label in outputs)
    return balanced_sample(PhotoSet(photos, labels, five.description), 400)


@torch.no_grad()
def finish(model: Classifier, oxford: PhotoSet, five: PhotoSet, others: PhotoSet) -> Classifier:
    def features(photos: Sequence[Photo]) -> torch.Tensor:
        return frozen_features(model.module, model.preprocessing, photos, cpu)

    cpu, validation = Hardware(torch.device("cpu")), validation_photos(five, model.labels)
    taken = {photo.path for photo in validation.photos}
    rest = five.subset(n for n, photo in enumerate(five.photos) if photo.path not in taken)
    wider = balanced_sample(rest, 500).photos
    flowers, checking = balanced_sample(oxford, 1020).photos + wider, features(validation.photos)

    frames = torch.tensor(empty_frames(load_pixels(flowers[::16], model.preprocessing), seed=0))
    empty = features_and_logits(model.module, normalised(frames, model.preprocessing))[0]
    kinds = [Unwanted(empty, kept=0.99), Unwanted(features(others.photos), kept=0.8)]
    detector = fit_detector(features(flowers), checking, kinds, rank=16, kept=0.9999)

    head = head_of(model.module)
    temperature = fit_temperature(head(checking), torch.tensor(validation.labels))
    for parameter in head.parameters():
        parameter.div_(temperature)
    seen = model.trained_on | marks_of(wider + validation.photos + others.photos)
    return replace(model, detector=detector, ending="open", trained_on=seen)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs=3)
    sets = (open_dataset(data).everything for data in parser.parse_args().photos)
    progress.show()
    save_run(finish(load_run(BUILTIN), *sets), BUILTIN, half=True)
