"""What the first BatchNorm says of a model's settings, and of its calibration photos.

Its statistics come from the user's own training photos or, under a frozen backbone, from ImageNet.
Either is a good explanation, so ordinary photos of any subject never count against a setting.
"""

from dataclasses import dataclass, replace

import numpy as np

from mobileflower.data.photos.preprocessing import Pixels, Preprocessing
from mobileflower.models.checking.alternatives import colourings
from mobileflower.models.checking.first_layer import FirstLayer, Values

_IMAGENET_COLOUR, _IMAGENET_SPREAD = np.array([0.485, 0.46, 0.42]), 0.28
# How far hue, brightness and the logarithm of contrast usually stray, with augmentation.
_FROM_PHOTOS = np.array([0.03, 0.08, 0.2])
_FROM_IMAGENET = np.array([0.015, 0.03, 0.2])
_FITS, _MISFITS = 2.0, 3.0
_COLOURING = frozenset({"mean", "std", "channels"})
# Shares of the training photos' contrast. Objects on a plain ground have about 0.7.
_FAINT, _VERY_FAINT = 0.5, 0.25
# The weakest filters' share of the strong ones' contrast. Ordinary photos give over 0.4.
_UNEVEN = 0.3
_COLOURLESS = 0.01


@dataclass(frozen=True)
class Unlikeness:
    cause: str
    severe: bool = False


def likelier_preprocessing(
    layer: FirstLayer, current: Preprocessing, doubted: frozenset[str]
) -> Preprocessing | None:
    """One that explains the BatchNorm's statistics well, if the current one clearly doesn't."""
    misfit = min(_misfits(layer, current))
    if misfit < _MISFITS:
        return None
    if current.channels != "grey" and not doubted >= _COLOURING:
        # What was stated may itself be why a frozen backbone's statistics no longer fit.
        rgb = replace(current, channels="rgb")
        if any(_misfits(layer, each)[1] < _FITS for each in (rgb, *colourings(rgb, _COLOURING))):
            return None
    best = min(colourings(current, doubted), key=lambda p: min(_misfits(layer, p)), default=current)
    return best if min(_misfits(layer, best)) < min(_FITS, misfit / 2) else None


def _misfits(layer: FirstLayer, preprocessing: Preprocessing) -> tuple[float, float]:
    """How far the training photos would have been from the given ones, and from ImageNet's."""
    reading = layer.reading(preprocessing)

    def distance(colour: Values, scale: float, usual: Values) -> float:
        difference = reading.colour - colour
        hue = np.linalg.norm(difference - difference.mean()) * (preprocessing.channels != "grey")
        return float(np.linalg.norm(np.array([hue, difference.mean(), np.log(scale)]) / usual))

    as_imagenet = reading.scale * _IMAGENET_SPREAD / max(layer.spread, 1e-6)
    return (
        distance(layer.colour, reading.scale, _FROM_PHOTOS),
        distance(_IMAGENET_COLOUR, as_imagenet, _FROM_IMAGENET),
    )


def unlikeness(
    layer: FirstLayer | None, pixels: Pixels, preprocessing: Preprocessing
) -> Unlikeness | None:
    """How the photos fall short of those that the network knows: without a `layer`, usual ones."""
    sample = pixels[:, ::8, ::8].reshape(-1, 3) / 255
    scale = float(np.sqrt(sample.var(0).mean())) / _IMAGENET_SPREAD
    reading = layer.reading(preprocessing) if layer else None
    # Ordinary photos only look faint to a BatchNorm that was frozen under another normalisation.
    scale = max(scale, reading.scale if reading else 0)
    if scale < _FAINT:
        how = "dark" if sample.mean() < 0.25 else "faint"
        known = "that the network was trained on" if layer else "that are usual"
        cause = f"are {how}, with {scale:.0%} of the contrast of those {known}"
        return Unlikeness(cause, severe=scale < _VERY_FAINT)
    knows_colour = reading is None or reading.colour.std() > _COLOURLESS
    if preprocessing.channels != "grey" and knows_colour and sample.std(1).mean() < _COLOURLESS:
        return Unlikeness("have no colour, though the network takes it")
    if reading is None:
        return None
    weak, strong = np.percentile(reading.contrast, [10, 75])
    if weak < _UNEVEN * strong:
        return Unlikeness("differ in colour or detail from those that the network was trained on")
    return None
