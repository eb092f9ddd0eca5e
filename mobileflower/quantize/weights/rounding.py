"""Rounding one convolution's weights to int8 so that its output, not its weights, stays close.

Inputs are correlated, so the rounding error of one weight can be made up for by the weights not
yet rounded (Frantar et al., GPTQ). Tensors are `[groups, ...]`, with K weights to each output.
"""

from dataclasses import replace

import torch

from mobileflower.graph import ops
from mobileflower.graph.ops import Quantization

_DAMPING = 0.01
_BLOCK = 64


def round_weights(weight: torch.Tensor, covariance: torch.Tensor, rows: int) -> torch.Tensor:
    """`weight` is `[G, outputs, K]`, in steps. The inputs' `covariance` is of `rows` samples."""
    count = weight.shape[2]
    order = covariance.diagonal(dim1=1, dim2=2).mean(0).argsort(stable=True)
    lower = torch.linalg.cholesky(
        damped(covariance, _DAMPING + 0.1 * count / rows)[:, order][:, :, order]
    )
    feedback = (lower / lower.diagonal(dim1=1, dim2=2)[:, None]).mT.contiguous()

    # From the loudest input to the quietest, each weight absorbs the errors made before it.
    exact = weight[:, :, order].mT.contiguous()
    errors = torch.zeros_like(exact)
    for stop in range(count, 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        targets = exact[:, start:stop].baddbmm(feedback[:, start:stop, stop:], errors[:, stop:])
        local = errors[:, start:stop]
        columns = zip(
            targets.split(1, 1),
            feedback[:, start:stop, start:stop].split(1, 1),
            exact[:, start:stop].split(1, 1),
            local.split(1, 1),
            strict=True,
        )
        for target, shares, original, error in reversed(list(columns)):
            torch.sub(original, target.baddbmm(shares, local).round_().clamp_(-127, 127), out=error)
    return (exact - errors).round().mT[:, :, order.argsort()]


def damped(covariance: torch.Tensor, share: float) -> torch.Tensor:
    variances = covariance.diagonal(dim1=1, dim2=2)
    added = share * variances.mean(1, keepdim=True) + 1e-20
    return covariance + torch.diag_embed(added.expand_as(variances))


def with_integers(
    conv: ops.Conv,
    steps: torch.Tensor,
    scales: torch.Tensor,
    bias: torch.Tensor,
    incoming: Quantization,
) -> ops.Conv:
    """`conv` with the weights `steps * scales`, and the nearest integer bias."""
    bias_scales = scales * incoming.scale
    counts = (bias.double() / bias_scales).round().clamp(-(2**30), 2**30)
    steps = steps.reshape(conv.weight.shape)
    integer = ops.IntegerWeights(steps.char().numpy(), scales.numpy(), counts.int().numpy())
    weight = (steps * scales.view(-1, 1, 1, 1)).contiguous(memory_format=torch.channels_last)
    return replace(conv, weight=weight, bias=counts.float() * bias_scales, integer=integer)
