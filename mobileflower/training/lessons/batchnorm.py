"""Moving BatchNorm's statistics to new photos without changing what the network computes.

In training, BatchNorm centres each channel on the batch. A narrow set of photos has other means
than ImageNet, so that alone wrecks the pretrained features before the first step. With the new
mean m' and deviation s' in place of m and s, these parameters give the same function:

    weight' = weight * s' / s        bias' = bias + weight * (m' - m) / s
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d


@torch.no_grad()
def adopt_statistics(module: nn.Module, batches: Iterable[torch.Tensor]) -> None:
    """`batches` are inputs like those of the training to come, all of one size."""
    moments = defaultdict(list)

    def note(layer: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        values = inputs[0].movedim(1, -1).flatten(end_dim=-2)
        moments[layer].append(torch.stack([values.mean(0), values.var(0, correction=0)]))

    with ExitStack() as hooks:
        for layer in module.modules():
            if isinstance(layer, BatchNorm) and layer.affine and layer.track_running_stats:
                hooks.enter_context(layer.register_forward_pre_hook(note))
        module.eval()
        for batch in batches:
            module(batch)
    for norm, seen in moments.items():
        means, variances = torch.stack(seen).unbind(1)
        _move(norm, means.mean(0), variances.mean(0) + means.var(0, correction=0))


def _move(norm: Any, mean: torch.Tensor, variance: torch.Tensor) -> None:
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    norm.bias += gain * (mean - norm.running_mean)
    norm.weight.copy_(gain * (variance + norm.eps).sqrt())
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)
