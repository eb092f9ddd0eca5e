"""What each photo looks like to a pretrained network."""

from dataclasses import replace

import torch

from mobileflower.auditing.opinions import Floats
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.models.architectures.catalogue import build, default_preprocessing
from mobileflower.training.features import frozen_features
from mobileflower.training.hardware import best_hardware

_ARCH, _PATCH = "dinov2_small", 14


def check_size(size: int) -> None:
    if size % _PATCH or not 2 * _PATCH <= size <= 518:
        raise InputError(f"--size is {size}. Choose a multiple of {_PATCH}, from 28 to 518.")


def features_of(photos: PhotoSet, size: int) -> Floats:
    """Cached by each photo's bytes, so a second audit computes only the new photos'."""
    preprocessing = replace(default_preprocessing(_ARCH), size=size)
    # The unused head's random weights mustn't move the caller's generator.
    with torch.random.fork_rng(devices=[]):
        module = build(_ARCH, 2, pretrained=True, size=size)
    with best_hardware() as hardware:
        return frozen_features(module, preprocessing, photos.photos, hardware, True).numpy()
