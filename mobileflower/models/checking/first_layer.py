"""Comparing photos with what a network's first BatchNorm remembers of those it was trained on.

The first convolution is linear, so the mean and covariance of a sample of the photos' patches give
its output's mean and variance under any normalisation, without running the network.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from mobileflower.data.photos.preprocessing import Pixels, Preprocessing
from mobileflower.models.classifier import Classifier, normalised

type Values = NDArray[np.float64]

_PATCHES = 8_000


@dataclass(frozen=True)
class Reading:
    """What the training photos were like, if a given normalisation is the true one."""

    colour: Values
    """Their mean RGB, from 0 to 1."""
    contrast: Values
    """For each filter, how far the given photos spread its output, as a share of theirs."""
    scale: float
    """The same for the filters of plain brightness, which sharpness and size hardly affect."""


@dataclass(frozen=True)
class FirstLayer:
    filters: Values
    """`[outputs, channels, positions]`, of those that training left alive."""
    mean: Values
    deviation: Values
    patch_mean: Values
    """Of R, G, B and a fourth channel that is 0 in the padding and 1 elsewhere."""
    patch_covariance: Values
    colour: Values
    """The given photos' mean RGB."""
    spread: float
    """The standard deviation of their pixels."""

    @classmethod
    def of(cls, model: Classifier, pixels: Pixels) -> Self | None:
        """None unless the network begins with a convolution and a BatchNorm that has trained."""
        if not (layers := _stem(model, pixels[:1])):
            return None
        conv, norm = layers
        variance, mean = _values(norm.running_var), _values(norm.running_mean)
        alive = variance > max(10 * norm.eps, 1e-4 * variance.max())
        if (variance == 1).all() or alive.sum() < 4:
            return None
        mean = mean - (0 if conv.bias is None else _values(conv.bias))
        patches = _patches(pixels, conv)
        centres = patches[:, :3, patches.shape[2] // 2]
        return cls(
            _values(conv.weight.flatten(2))[alive],
            mean[alive],
            np.sqrt(variance[alive]),
            patches.mean(0),
            np.cov(patches.reshape(len(patches), -1), rowvar=False),
            centres.mean(0),
            float(np.sqrt(centres.var(0).mean())),
        )

    def reading(self, preprocessing: Preprocessing) -> Reading:
        # Normalising is affine, so black and the three primaries give its matrix.
        probes = torch.cat([255 * torch.eye(3), torch.zeros(1, 3)]).reshape(1, 1, 4, 3)
        matrix = _values(normalised(probes.to(torch.uint8), preprocessing))[0, :, 0]
        matrix[:, :3] -= matrix[:, 3:]
        filters = np.einsum("ocp,cd->odp", self.filters, matrix) / self.deviation[:, None, None]
        flat = filters.reshape(len(filters), -1)
        unexplained = self.mean / self.deviation - flat @ self.patch_mean.ravel()
        shift = np.linalg.lstsq(filters[:, :3].sum(2), unexplained, rcond=0.01)[0]
        variance = np.einsum("oi,ij,oj->o", flat, self.patch_covariance, flat)
        contrast = np.sqrt(variance.clip(1e-12))
        smoothness = np.abs(self.filters.sum((1, 2))) / np.abs(self.filters).sum((1, 2))
        scale = np.exp(np.average(np.log(contrast), weights=smoothness**2 + 1e-9))
        return Reading(self.colour + shift, contrast, float(scale))


class _Reached(Exception):
    pass


def _stem(model: Classifier, pixels: Pixels) -> tuple[nn.Conv2d, nn.BatchNorm2d] | None:
    photo = normalised(torch.tensor(pixels), model.preprocessing)
    calls: list[tuple[nn.Module, torch.Tensor]] = []

    def record(layer: nn.Module, inputs: Any) -> None:
        calls.append((layer, inputs[0]))
        if len(calls) == 2:
            raise _Reached

    layers = (m for m in model.module.modules() if isinstance(m, nn.Conv2d | nn.BatchNorm2d))
    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    with torch.no_grad():
        try:
            with suppress(_Reached):
                model.module(photo)
        finally:
            for hook in hooks:
                hook.remove()
        match calls:
            case [(nn.Conv2d(groups=1) as conv, seen), (nn.BatchNorm2d() as norm, given)]:
                # Nothing but padding may come before the convolution, and nothing after it.
                direct = torch.isclose(seen.sum(), photo.sum(), rtol=1e-3, atol=1.0)
                if direct and norm.running_var is not None and torch.equal(conv(seen), given):
                    return conv, norm
    return None


def _patches(pixels: Pixels, conv: nn.Conv2d) -> Values:
    """`[patches, 4, positions]`, from random places among those where the filters stand."""
    random = np.random.default_rng(0)
    places = []
    for axis, side in enumerate(pixels.shape[1:3]):
        kernel, stride = conv.kernel_size[axis], conv.stride[axis]
        padding = kernel // 2 if isinstance(conv.padding, str) else conv.padding[axis]
        starts = stride * random.integers(-(-side // stride), size=_PATCHES) - padding
        places.append(starts[:, None] + np.arange(kernel) * conv.dilation[axis])
    rows, columns = np.broadcast_arrays(places[0][:, :, None], places[1][:, None, :])
    kept_rows, kept_columns = (
        rows.clip(0, pixels.shape[1] - 1),
        columns.clip(0, pixels.shape[2] - 1),
    )
    inside = ((rows == kept_rows) & (columns == kept_columns))[..., None]
    photos = (np.arange(_PATCHES) % len(pixels))[:, None, None]
    patches = np.concatenate([pixels[photos, kept_rows, kept_columns] / 255 * inside, inside], -1)
    return patches.reshape(_PATCHES, -1, 4).transpose(0, 2, 1)


def _values(tensor: Any) -> Values:
    values: Values = tensor.detach().double().numpy()
    return values
