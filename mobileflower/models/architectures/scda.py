"""Selective convolutional descriptor aggregation: VGG-16 features of the main object alone."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

# Positions in VGG-16's `features`: relu5_2 is the output of the first 28 layers.
_RELU5_2 = 28
_RELU5_2_WEIGHT = 0.5


class Scda(nn.Module):
    not_exportable = (
        "SCDA's flood fill isn't a mobile operator. Use this run as a teacher: "
        "mobileflower train DATA --recipe distill --teacher RUN -o STUDENT."
    )

    def __init__(self, vgg: nn.Module, classes: int) -> None:
        super().__init__()
        self.features: nn.Sequential = vgg.features  # type: ignore[assignment]
        channels = [m for m in self.features if isinstance(m, nn.Conv2d)][-1].out_channels
        self.head = nn.Linear(4 * channels, classes)

    def forward(self, photos: torch.Tensor) -> torch.Tensor:
        return self.head(descriptor(*self.maps(photos)))

    def maps(self, photos: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """relu5_2 and pool5."""
        relu5_2 = self.features[:_RELU5_2](photos)
        return relu5_2.float(), self.features[_RELU5_2:](relu5_2).float()

    def mask(self, photos: torch.Tensor) -> torch.Tensor:
        """Where the object is: booleans `[N, H / 16, W / 16]`."""
        return masks(*self.maps(photos))[0]


def descriptor(relu5_2: torch.Tensor, pool5: torch.Tensor) -> torch.Tensor:
    fine, coarse = masks(relu5_2, pool5)
    return torch.cat([pooled(pool5, coarse), _RELU5_2_WEIGHT * pooled(relu5_2, fine)], 1)


def masks(relu5_2: torch.Tensor, pool5: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The positions kept in each layer."""
    above = _above_mean(pool5).cpu().numpy()
    coarse = torch.tensor(np.stack([largest_region(mask) for mask in above]), device=pool5.device)
    enlarged = functional.interpolate(coarse[:, None].float(), relu5_2.shape[2:])[:, 0] > 0
    return _above_mean(relu5_2) & enlarged, coarse


def largest_region(mask: np.ndarray) -> np.ndarray:
    """The largest 8-connected region. A flat map has none, and keeps every position."""
    from scipy import ndimage

    regions, count = ndimage.label(mask, np.ones((3, 3)))
    if count == 0:
        return np.ones_like(mask)
    return regions == np.bincount(regions[mask]).argmax()


def pooled(maps: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The kept descriptors' average and maximum, each of unit length."""
    # Activations are never negative, so zeroed positions can't win the maximum.
    kept = maps * mask[:, None]
    return torch.cat([functional.normalize(v) for v in (kept.sum((2, 3)), kept.amax((2, 3)))], 1)


def _above_mean(maps: torch.Tensor) -> torch.Tensor:
    summed = maps.sum(1)
    return summed > summed.mean((1, 2), keepdim=True)
