"""ShuffleNetV2's unit, in a form that stays channels-last while it trains."""

import torch
from torch import nn
from torchvision.models.shufflenetv2 import InvertedResidual


class InterleavingUnit(InvertedResidual):
    """torchvision's shuffle leaves the channels-last layout, and every layer pays to return."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return super().forward(x)
        kept, changed = x.chunk(2, 1) if self.stride == 1 else (self.branch1(x), x)
        changed = self.branch2(changed.contiguous(memory_format=torch.channels_last))
        pairs = torch.stack([kept.movedim(1, -1), changed.movedim(1, -1)], -1)
        return pairs.flatten(-2).movedim(-1, 1)


def use_interleaving_units(module: nn.Module) -> None:
    for layer in module.modules():
        if type(layer) is InvertedResidual:
            layer.__class__ = InterleavingUnit
