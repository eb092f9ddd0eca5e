"""CAD-Net: a backbone, channel then spatial attention, pooling and a linear head."""

import torch
from torch import nn

_REDUCTION = 16
_SPATIAL_KERNEL = 7


class Attention(nn.Module):
    """CBAM's two gates. Each is `2 * sigmoid` of zeroed weights, so it starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // _REDUCTION, 1)
        self.squeeze = nn.Conv2d(channels, hidden, 1)
        self.excite = nn.Conv2d(hidden, channels, 1, bias=False)
        self.spatial = nn.Conv2d(2, 1, _SPATIAL_KERNEL, padding=_SPATIAL_KERNEL // 2, bias=False)
        nn.init.zeros_(self.excite.weight)
        nn.init.zeros_(self.spatial.weight)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        average, peak = maps.mean((2, 3), keepdim=True), maps.amax((2, 3), keepdim=True)
        hidden = self.squeeze(average).relu() + self.squeeze(peak).relu()
        maps = maps * self.excite(hidden).sigmoid()
        summary = torch.cat([maps.mean(1, keepdim=True), maps.amax(1, keepdim=True)], 1)
        # Both gates' factors of two, in one multiplication that export folds into the head.
        return maps * self.spatial(summary).sigmoid() * 4


class CadNet(nn.Module):
    def __init__(self, backbone: nn.Module, classes: int) -> None:
        super().__init__()
        channels: int = backbone.num_features  # type: ignore[assignment]
        self.backbone = backbone
        self.attention = Attention(channels)
        self.head = nn.Linear(channels, classes)

    def forward(self, photos: torch.Tensor) -> torch.Tensor:
        maps = self.backbone.forward_features(photos)  # type: ignore[operator]
        return self.head(self.attention(maps).mean((2, 3)))
