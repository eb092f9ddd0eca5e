"""A float model, with everything that it takes to run and to export it."""

from dataclasses import dataclass

import torch
from torch import nn

from mobileflower.data.photos.preprocessing import Pixels, Preprocessing
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.model import Ending, Model, Probabilities

# Larger batches fall out of the processor's caches.
_BATCH = 8


@dataclass
class Classifier(Model):
    module: nn.Module
    """In eval mode, on the CPU. Takes normalised `[N, 3, H, W]` and returns logits."""
    arch: str
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    calibration: PhotoSet | None = None
    held_out: PhotoSet | None = None
    trained_on: frozenset[str] = frozenset()
    ending: Ending = "softmax"

    def probabilities(self, pixels: Pixels) -> Probabilities:
        with torch.inference_mode():
            logits = [
                self.module(normalised(batch, self.preprocessing))
                for batch in torch.tensor(pixels).split(_BATCH)
            ]
            return torch.cat(logits).softmax(1).numpy()


def normalised(pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """Raw `[N, H, W, 3]` pixels as a module's channels-last `[N, 3, H, W]` input."""
    mean = torch.tensor(preprocessing.mean, device=pixels.device) * 255
    std = torch.tensor(preprocessing.std, device=pixels.device) * 255
    return ((pixels - mean) / std).permute(0, 3, 1, 2)
