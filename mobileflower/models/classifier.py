"""A float model, with everything that it takes to run and to export it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import nn

from mobileflower.data.photos.preprocessing import GREY, Pixels, Preprocessing
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.graph.execution import scores_of
from mobileflower.graph.graph import Graph
from mobileflower.graph.importers.pytorch.capture import capture
from mobileflower.model import Ending, Model, Probabilities
from mobileflower.models.detector import Detector, with_detector

# Larger batches fall out of the processor's caches.
_BATCH = 8


@dataclass
class Classifier(Model):
    module: nn.Module
    """In eval mode, on the CPU. Takes `normalised` photos and returns the classes' logits."""
    arch: str
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    calibration: PhotoSet | None = None
    held_out: PhotoSet | None = None
    trained_on: frozenset[str] = frozenset()
    ending: Ending = "softmax"
    assumed: frozenset[str] = frozenset()
    detector: Detector | None = None
    """With the open ending, it gives the last logit from the head's features."""

    @property
    def network(self) -> nn.Module:
        """Returns all the logits that the ending takes."""
        return self._with_detector if self.detector else self.module

    @cached_property
    def _with_detector(self) -> nn.Module:
        assert self.detector
        return with_detector(self.module, self.detector)

    def graph(self) -> Graph:
        return capture(self.network, self.preprocessing, self.ending)

    def probabilities(self, pixels: Pixels) -> Probabilities:
        network = self.network
        with torch.inference_mode():
            logits = [
                network(normalised(batch, self.preprocessing))
                for batch in torch.tensor(pixels).split(_BATCH)
            ]
            return scores_of(torch.cat(logits), self.ending).numpy()


def normalised(pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """Raw `[N, H, W, 3]` RGB pixels as a module's channels-last `[N, channels, H, W]` input."""
    mean = torch.tensor(preprocessing.mean, device=pixels.device) * 255
    std = torch.tensor(preprocessing.std, device=pixels.device) * 255
    if preprocessing.channels == "bgr":
        pixels = pixels.flip(3)
    elif preprocessing.channels == "grey":
        pixels = (pixels * torch.tensor(GREY, device=pixels.device)).sum(3, keepdim=True)
        mean, std = mean[:1], std[:1]
    return ((pixels - mean) / std).permute(0, 3, 1, 2)
