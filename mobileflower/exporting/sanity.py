"""Refusing a float model that can't be working, before its faults are blamed on int8."""

import numpy as np

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.model import Model, Probabilities
from mobileflower.models.options import ModelOptions

_FEWEST_PHOTOS = 12
_PHOTOS_PER_CLASS_FOR_A_PATTERN = 4
_NEARLY_ONE_CLASS = 0.75


def check_model(
    model: Model,
    options: ModelOptions,
    photos: PhotoSet,
    answers: Probabilities,
    calibration: Pixels | None = None,
) -> None:
    """Raise `InputError` unless `model` looks like the one that the user trained.

    `answers` are the model's for `photos`, which need no labels. `calibration` is the real photos
    that int8 will be calibrated on, if any.
    """
    check_above_chance(answers, photos)


def check_above_chance(probabilities: Probabilities, photos: PhotoSet) -> None:
    labels = photos.labels
    if labels is None or len(labels) < _FEWEST_PHOTOS or len(set(labels.tolist())) < 2:
        return
    answers, classes = probabilities.argmax(1), probabilities.shape[1]
    accuracy, chance = np.mean(answers == labels), 1 / classes
    if len(set(answers.tolist())) == 1 and accuracy < _NEARLY_ONE_CLASS:
        # One answer for everything scores its class's share, which can be far above an even guess.
        chance = max(chance, float(accuracy))
    pairs, counts = np.unique(np.stack([labels, answers]), axis=1, return_counts=True)
    # Pair each class with a different output, commonest first, as a reordering of labels would.
    renamed: dict[int, int] = {}
    reordered = 0.0
    for index in np.argsort(-counts, kind="stable"):
        label, answer = pairs[:, index]
        if label not in renamed and answer not in renamed.values():
            renamed[label] = answer
            reordered += counts[index] / len(labels)
    patterned = len(labels) >= _PHOTOS_PER_CLASS_FOR_A_PATTERN * len(set(labels.tolist()))
    misordered = reordered > 0.7 and accuracy < 0.6 * reordered
    if accuracy > chance + 0.1 * (1 - chance) and not (misordered and patterned):
        return
    if misordered and (patterned or probabilities.max(1).mean() > 0.5):
        cause = "Its answers are consistent, so the labels are probably in the wrong order: give "
        cause += "--labels in the order of the outputs"
    else:
        cause = "Its preprocessing is probably wrong: check --size, --mean and --std, and then the "
        cause += "order of --labels"
    raise InputError(
        f"The float model gets only {accuracy:.0%} of {photos.description} right, where chance is "
        f"{chance:.0%}. {cause}."
    )
