"""Rounding one convolution's weights to int8 so that its output, not its weights, stays close.

Inputs are correlated, so the rounding error of one weight can be made up for by the weights not
yet rounded (Frantar et al., GPTQ). Tensors are `[groups, ...]`, with K weights to each output.
"""

import torch

_DAMPING = 0.01
_BLOCK = 64


def round_weights(weight: torch.Tensor, covariance: torch.Tensor) -> torch.Tensor:
    """`weight` is `[G, outputs, K]`, in steps; `covariance` of the inputs is `[G, K, K]`."""
    groups, _, count = weight.shape
    order = covariance.diagonal(dim1=1, dim2=2).mean(0).argsort(stable=True)
    lower = torch.linalg.cholesky(damped(covariance, _DAMPING)[:, order][:, :, order])
    feedback = (lower / lower.diagonal(dim1=1, dim2=2)[:, None]).mT.contiguous()

    # From the loudest input to the quietest, each weight absorbs the errors made before it.
    exact = weight[:, :, order].mT.contiguous()
    errors = torch.zeros_like(exact)
    for stop in range(count, 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        targets = exact[:, start:stop].baddbmm(feedback[:, start:stop, stop:], errors[:, stop:])
        local = errors[:, start:stop]
        rows = zip(
            targets.split(1, 1),
            feedback[:, start:stop, start:stop].split(1, 1),
            exact[:, start:stop].split(1, 1),
            local.split(1, 1),
            strict=True,
        )
        for target, shares, original, error in reversed(list(rows)):
            torch.sub(original, target.baddbmm(shares, local).round_().clamp_(-127, 127), out=error)
    return (exact - errors).round().mT[:, :, order.argsort()]


def damped(covariance: torch.Tensor, share: float) -> torch.Tensor:
    variances = covariance.diagonal(dim1=1, dim2=2)
    return covariance + torch.diag_embed((share * variances.mean(1, True) + 1e-12).expand_as(variances))
