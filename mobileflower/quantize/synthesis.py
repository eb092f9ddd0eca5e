"""Calibration images made from the model itself, for when no photos are at hand.

BatchNorm layers remember the mean and variance of their training photos' features. Noise is
optimised until it gives the same ones, and until each image looks to the model like some class.
"""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.models.classifier import Classifier, normalised

_BATCH = 8
_RATE = 0.12
_CLASS_WEIGHT = 0.02
# Photos have most of their energy at large scales, so an image is a sum of layers of these sizes.
_COARSENESS = (1, 2, 4, 16)


@torch.inference_mode(False)
@torch.enable_grad()
def synthesise(classifier: Classifier, count: int = 16, steps: int = 100) -> Pixels:
    classifier = replace(classifier, module=copy.deepcopy(classifier.module).requires_grad_(False))
    norms = [
        layer
        for layer in classifier.module.modules()
        if isinstance(layer, nn.BatchNorm2d) and layer.running_var is not None
    ]
    if not norms:
        raise InputError(
            "Synthetic calibration needs BatchNorm layers, and this model has none. "
            "Give photos with --calibration FOLDER."
        )
    mismatches: list[torch.Tensor] = []
    for layer in norms:
        layer.register_forward_pre_hook(lambda layer, x: mismatches.append(_mismatch(layer, x[0])))
    random = torch.Generator().manual_seed(0)
    classes = torch.randperm(len(classifier.labels), generator=random).repeat(count)[:count]
    images = [
        _optimise(classifier, wanted, steps, mismatches, random) for wanted in classes.split(_BATCH)
    ]
    return torch.cat(images).round().to(torch.uint8).numpy()


def _optimise(
    classifier: Classifier,
    classes: torch.Tensor,
    steps: int,
    mismatches: list[torch.Tensor],
    random: torch.Generator,
) -> torch.Tensor:
    size = classifier.preprocessing.shape
    shapes = [(len(classes), 3, size[0] // factor, size[1] // factor) for factor in _COARSENESS]
    layers = [(0.1 * torch.randn(shape, generator=random)).requires_grad_() for shape in shapes]

    def render() -> torch.Tensor:
        enlarged = (functional.interpolate(layer, size, mode="bilinear") for layer in layers[1:])
        return (255 * sum(enlarged, layers[0]).sigmoid()).permute(0, 2, 3, 1).contiguous()

    optimiser = torch.optim.Adam(layers, _RATE, betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in progress.track(range(steps), "Synthesising calibration images"):
        mismatches.clear()
        logits = classifier.module(normalised(render(), classifier.preprocessing))
        loss = torch.stack(mismatches).mean()
        loss = loss + _CLASS_WEIGHT * functional.cross_entropy(logits, classes)
        optimiser.zero_grad()
        loss.backward(inputs=layers)
        optimiser.step()
        schedule.step()
    return render().detach()


def _mismatch(layer: Any, features: torch.Tensor) -> torch.Tensor:
    # Every other row and column is plenty, and these statistics cost more than the layers do.
    stride = 2 if features.shape[2] > 16 else 1
    rows = features[:, :, ::stride, ::stride].permute(0, 2, 3, 1).flatten(0, 2)
    mean = rows.mean(0)
    spread, expected = (
        (variance + layer.eps + 1e-3 * layer.running_var.median()).sqrt()
        for variance in ((rows - mean).square().mean(0), layer.running_var)
    )
    distance = (mean - layer.running_mean).square() + (spread - expected).square()
    return (distance / expected.square()).mean()
