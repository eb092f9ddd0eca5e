"""Refusing a float model that isn't the one that the user trained, or photos that don't suit it.

The gate compares int8 with the float model, so it can't see a fault that they share.
"""

from typing import TYPE_CHECKING

import numpy as np

from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.model import Model, Probabilities
from mobileflower.models.checking.alternatives import Setting
from mobileflower.models.checking.by_labels import better_setting, does_as_well
from mobileflower.models.options import ModelOptions, given_options
from mobileflower.scoring.metrics import Labels

if TYPE_CHECKING:
    from mobileflower.models.checking.first_layer import FirstLayer

_FEWEST_PHOTOS = 12
_PHOTOS_FOR_STATISTICS = 64
_PHOTOS_PER_CLASS_FOR_A_PATTERN = 4
_NEARLY_ONE_CLASS = 0.75
_AT_HOME = 0.85
# A frozen backbone may do a little better with its own settings than with those its head had.
_POINTS_AGAINST_THE_USER = 10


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
    from mobileflower.models.checking.by_batchnorm import unlikeness

    pixels = _some_pixels(model, photos) if calibration is None else calibration
    layer = _first_layer(model, pixels)
    unlike = None if calibration is None else unlikeness(layer, pixels, model.preprocessing)
    # On photos of the usual kind, the gate itself sees what poor calibration costs. And a run keeps
    # some of its training photos, which settle what is usual for it.
    if unlike and not _unusual(model, photos):
        unlike, layer = None, None
    if unlike and model.calibration and _unusual(model, model.calibration):
        unlike = None
    # On very dark photos another normalisation may well do better, and be the wrong advice.
    if not (unlike and unlike.severe):
        if layer and len(pixels) >= _FEWEST_PHOTOS:
            _check_by_batchnorm(model, layer, photos, answers)
        # Nobody wants a worse mean or channel order, but a smaller size may be chosen for speed.
        typed = given_options(options).keys() & {"mean", "std", "channels"}
        _check_by_labels(model, model.assumed | typed, photos, answers)
        _check_above_chance(answers, photos)
    if unlike and (unlike.severe or not _at_home(answers, photos)):
        raise InputError(
            f"The calibration photos {unlike.cause}, so int8 would fail on others. Calibrate on "
            "photos like the training photos or, if these are, add as many ordinary ones."
        )


def check_settings(
    model: Model, options: ModelOptions, photos: PhotoSet, answers: Probabilities
) -> None:
    """Only that no assumed setting is clearly beaten on labelled photos. A poor model passes."""
    _check_by_labels(model, model.assumed - given_options(options).keys(), photos, answers)


def _check_by_labels(
    model: Model, doubted: frozenset[str], photos: PhotoSet, answers: Probabilities
) -> None:
    if not (better := better_setting(model, doubted, photos, answers)):
        return
    labels = photos.labels
    assert labels is not None
    # Swapped channels can pass for swapped labels. Advise only what explains the mistakes better.
    patterned = len(labels) >= _PHOTOS_PER_CLASS_FOR_A_PATTERN * len(set(labels.tolist()))
    if patterned and 100 * _top1_if_reordered(answers.argmax(1), labels) > better.after + 10:
        _check_above_chance(answers, photos)
    changed = better.setting.changes(model)
    if changed <= model.assumed:
        own, otherwise = "the assumed settings", "or give the values that it was trained with"
    elif better.after - better.before < _POINTS_AGAINST_THE_USER:
        return
    else:
        own, otherwise = "your settings", "or skip the checks with --max-drop 100"
    raise InputError(
        f"The float model gets {better.before:.0f}% of {better.photos} photos right with {own}, "
        f"and {better.after:.0f}% with others. Pass {better.setting.options(model)}, {otherwise}."
    )


def _check_by_batchnorm(
    model: Model, layer: FirstLayer, photos: PhotoSet, answers: Probabilities
) -> None:
    from mobileflower.models.checking.by_batchnorm import likelier_preprocessing

    likelier = likelier_preprocessing(layer, model.preprocessing, model.assumed)
    if likelier and does_as_well(setting := Setting(likelier), model, photos, answers):
        raise InputError(
            "The network's first BatchNorm shows that it wasn't trained with the assumed settings. "
            f"Pass {setting.options(model)}, which fit it, or give the values that it was "
            "trained with."
        )


def _unusual(model: Model, photos: PhotoSet) -> bool:
    from mobileflower.models.checking.by_batchnorm import unlikeness

    pixels = _some_pixels(model, photos)
    return bool(unlikeness(_first_layer(model, pixels), pixels, model.preprocessing))


def _some_pixels(model: Model, photos: PhotoSet) -> Pixels:
    step = max(1, len(photos) // _PHOTOS_FOR_STATISTICS)
    return load_pixels(photos.photos[::step], model.preprocessing)


def _first_layer(model: Model, pixels: Pixels) -> FirstLayer | None:
    from mobileflower.models.checking.first_layer import FirstLayer
    from mobileflower.models.classifier import Classifier

    return FirstLayer.of(model, pixels) if isinstance(model, Classifier) else None


def _at_home(answers: Probabilities, photos: PhotoSet) -> bool:
    """Whether the model is right or, without labels, sure. A frozen backbone may be, on X-rays."""
    labels = photos.labels
    return bool(
        np.mean(answers.max(1) if labels is None else answers.argmax(1) == labels) >= _AT_HOME
    )


def _check_above_chance(probabilities: Probabilities, photos: PhotoSet) -> None:
    labels = photos.labels
    if labels is None or len(labels) < _FEWEST_PHOTOS or len(set(labels.tolist())) < 2:
        return
    answers, classes = probabilities.argmax(1), probabilities.shape[1]
    accuracy, chance = np.mean(answers == labels), 1 / classes
    if len(set(answers.tolist())) == 1 and accuracy < _NEARLY_ONE_CLASS:
        # One answer for everything scores its class's share, which can be far above an even guess.
        chance = max(chance, float(accuracy))
    reordered = _top1_if_reordered(answers, labels)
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


def _top1_if_reordered(answers: Labels, labels: Labels) -> float:
    pairs, counts = np.unique(np.stack([labels, answers]), axis=1, return_counts=True)
    # Pair each class with a different output, commonest first, as a reordering of labels would.
    renamed: dict[int, int] = {}
    reordered = 0.0
    for index in np.argsort(-counts, kind="stable"):
        label, answer = pairs[:, index]
        if label not in renamed and answer not in renamed.values():
            renamed[label] = answer
            reordered += counts[index] / len(labels)
    return reordered
