"""The layers that say whether a photo shows any of a model's classes.

They read the features that the head reads. Each of a few tests raises a doubt, and one doubt is
enough to turn the photo away:

    features ─┬► basis ─► square ─┬► distance ─► ReLU6 ─┬► total ─► logit
              ├─────────► square ─┘                     │
              └────────────────────► likeness ─► ReLU6 ─┘

There is no division or root, so they stay in int8 on every runtime and on an NPU.
"""

import copy

import torch
from torch import nn
from torch.nn import functional

from mobileflower.models.architectures.catalogue import head_of

SURE = 7.0
"""The logit of a photo that raises no doubt."""
_FULL_DOUBT = 6.0
_LOGITS_PER_DOUBT = 2 * SURE / _FULL_DOUBT


class Detector(nn.Module):
    def __init__(self, width: int, rank: int, kinds: int) -> None:
        """For `width` features, `rank` directions among them, and `kinds` of unwanted photo."""
        super().__init__()

        def unset(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
            return nn.utils.skip_init(nn.Linear, inputs, outputs, bias)

        self.basis = unset(width, rank, bias=False)
        self.distance = unset(width + rank, 1)
        self.likeness = unset(width, kinds)
        self.total = unset(1 + kinds, 1)

    @classmethod
    def of(cls, basis: torch.Tensor, distance: torch.Tensor, likeness: torch.Tensor) -> Detector:
        """Each test is a row of weights and then a bias, which gives the logit of "none"."""
        tests = {"distance": distance[None], "likeness": likeness}
        weights = {"basis.weight": basis, "total.bias": torch.tensor([SURE])}
        weights["total.weight"] = torch.full((1, 1 + len(likeness)), -_LOGITS_PER_DOUBT)
        for name, rows in tests.items():
            weights[f"{name}.weight"] = rows[:, :-1] / _LOGITS_PER_DOUBT
            weights[f"{name}.bias"] = (rows[:, -1] + SURE) / _LOGITS_PER_DOUBT
        return cls.loaded(weights)

    @classmethod
    def loaded(cls, weights: dict[str, torch.Tensor]) -> Detector:
        rank, width = weights["basis.weight"].shape
        detector = cls(width, rank, len(weights["likeness.bias"]))
        detector.load_state_dict(weights)
        return detector.eval().requires_grad_(False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """`[N, 1]`: the logit that the photo shows any of the classes."""
        projected = self.basis(features)
        squares = torch.cat([features * features, projected * projected], 1)
        doubts = self.distance(squares), self.likeness(features)
        return self.total(torch.cat([functional.relu6(doubt) for doubt in doubts], 1))


class _OpenHead(nn.Module):
    def __init__(self, classes: nn.Module, detector: Detector) -> None:
        super().__init__()
        self.classes, self.detector = classes, detector

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.classes(features), self.detector(features)], 1)


def with_detector(module: nn.Module, detector: Detector) -> nn.Module:
    """A network on the same weights that gives the detector's logit after the classes'."""
    head = head_of(module)
    shared = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    return copy.deepcopy(module, {**shared, id(head): _OpenHead(head, detector)})
