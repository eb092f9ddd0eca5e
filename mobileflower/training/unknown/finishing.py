"""The last step of training: calibrate a model's scores, and give it its "none of these"."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch.nn import functional

from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.data.splits import balanced_sample
from mobileflower.errors import InputError
from mobileflower.models.architectures.catalogue import head_of
from mobileflower.models.classifier import Classifier, normalised
from mobileflower.training.features import features_and_logits, frozen_features
from mobileflower.training.hardware import Hardware
from mobileflower.training.unknown.detecting import Unwanted, fit_detector
from mobileflower.training.unknown.frames import KINDS, empty_frames

KEPT = 0.965
FEWEST_OTHERS = 8
_KEPT_BY_FRAMES, _KEPT_BY_OTHERS = 0.999, 0.99
# Without validation photos, nothing shows how much further out new ones lie.
_KEPT_UNCHECKED = 0.995
_MOST_PHOTOS, _FRAMES = 1500, 96
_MOST_RANK, _SHARE_OF_WEIGHTS = 128, 0.075
_TEMPERATURES = 0.2, 5.0


def finished(
    student: Classifier,
    train: PhotoSet,
    validation: PhotoSet,
    hardware: Hardware,
    others: Sequence[Photo] = (),
    answers: torch.Tensor | None = None,
    kept: float = KEPT,
) -> Classifier:
    """A copy of `student` with calibrated, open scores, which rank the classes as before.

    `others` show what to turn away. `answers` are probabilities for the validation photos, for when
    the head has since been fitted to those too. `kept` is the share of photos like the validation
    ones that their distance from the classes lets through.
    """
    check_others(others)
    module, preprocessing = copy.deepcopy(student.module).eval(), student.preprocessing
    sample = balanced_sample(train, max(_MOST_PHOTOS, 15 * len(train.classes))).photos
    groups = sample, validation.photos, tuple(others)
    features = frozen_features(module, preprocessing, sum(groups, ()), hardware)
    own, checking, unwanted = features.split([len(group) for group in groups])

    sources = np.resize(
        load_pixels(sample[:_FRAMES], preprocessing), (_FRAMES, *preprocessing.shape, 3)
    )
    head = head_of(module)
    with torch.no_grad():
        batches = torch.tensor(empty_frames(sources, seed=0)).split(8)
        empty = [features_and_logits(module, normalised(b, preprocessing))[0] for b in batches]
        if validation:
            logits = head(checking) if answers is None else answers.clamp(min=1e-30).log()
            temperature = fit_temperature(logits, torch.tensor(validation.labels))
            for parameter in head.parameters():
                parameter.div_(temperature)

    kinds = [Unwanted(torch.cat(empty)[kind::KINDS], _KEPT_BY_FRAMES) for kind in range(KINDS)]
    kinds += [Unwanted(unwanted, _KEPT_BY_OTHERS)] if others else []
    # Whole tiles of outputs, within a small share of the file.
    affordable = _SHARE_OF_WEIGHTS * sum(p.numel() for p in module.parameters()) / head.in_features
    rank = int(np.clip(affordable // 16 * 16, 16, _MOST_RANK))
    kept = kept if validation else max(kept, _KEPT_UNCHECKED)
    detector = fit_detector(own, checking, kinds, rank, kept)
    return replace(student, module=module, detector=detector, ending="open")


def check_others(others: Sequence[Photo]) -> None:
    if 0 < len(others) < FEWEST_OTHERS:
        raise InputError(
            f"--others has {len(others)} usable photos. Give at least {FEWEST_OTHERS}, and a "
            "hundred if you can."
        )


def fit_temperature(logits: torch.Tensor, labels: torch.Tensor) -> float:
    """The divisor of the logits that gives the least log loss."""

    def loss(log_temperature: float) -> float:
        # As if one more photo had been wrong: a few right answers don't justify certainty.
        scaled, doubt = logits / np.exp(log_temperature), 1 / (len(labels) + 2)
        return functional.cross_entropy(scaled, labels, label_smoothing=doubt).item()

    return float(np.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES)).x))
