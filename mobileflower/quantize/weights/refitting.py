"""Adjusting a convolution's weights to undo the errors in its already quantized input.

Tensors are `[groups, ...]`. Rows are sampled positions, in the order of their photos.
"""

import torch

from mobileflower.quantize.weights.rounding import damped

_RIDGE = 2.0
_GAINS = 0.8, 1.25


def refit(
    weight: torch.Tensor, inputs: torch.Tensor, targets: torch.Tensor, covariance: torch.Tensor
) -> torch.Tensor:
    """`weight` is `[G, outputs, K]`; `inputs` and the float model's `targets` are centred."""
    rows, fan_in = inputs.shape[1:]
    outputs = inputs @ weight.mT
    # Clipping upstream shrinks a channel's signal, and one gain each restores most of it.
    gain = ((outputs * targets).sum(1) / outputs.square().sum(1)).nan_to_num(1).clamp(*_GAINS)
    residual = targets - outputs * gain[:, None]

    # Least squares mends more, but fits noise too. Keep as much as two halves agree on.
    halves = slice(rows // 2), slice(rows // 2, None)
    first, second = (inputs[:, half].mT @ residual[:, half] / rows for half in halves)
    lower = torch.linalg.cholesky(damped(covariance, _RIDGE * fan_in / rows + 1e-3))
    both = torch.cat([first + second, first - second], 2)
    agreed, disputed = torch.linalg.solve_triangular(lower, both, upper=False).chunk(2, 2)
    signal, noise = (part.square().sum((1, 2), keepdim=True) for part in (agreed, disputed))
    trust = (1 - noise / signal).nan_to_num(0).clamp(min=0)
    change = torch.linalg.solve_triangular(lower.mT, agreed * trust, upper=True)
    return weight * gain[..., None] + change.mT
