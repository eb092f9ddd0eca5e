"""Fitting the detector to features.

The classes' photos lie close to a subspace of the features. With its basis B, a photo x is at

    distance = 1 - |B x|² / |x|²

so it is beyond the threshold t when (1 - t) |x|² - |B x|² > 0, which is linear in the squares.
Each kind of photo that is known to be unwanted also gets a logistic regression against the classes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats
from torch.nn import functional

from mobileflower.models.detector import Detector

_FOLDS = 4
# Logits for each standard deviation of the classes' own photos.
_STEEPNESS = 8.0
# About what int8 adds to a distance. A threshold nearer than that to the photos would be a lottery.
_INT8_NOISE = 0.01
_RIDGE = 1e-4
_TURNED_AWAY = 0.965
# Of the gap between the two sides, the share left for unwanted photos that are unlike those given.
_MARGIN = 0.2


@dataclass(frozen=True)
class Unwanted:
    features: torch.Tensor
    kept: float
    """The least share of the classes' own photos that its test may keep."""


@torch.no_grad()
def fit_detector(
    train: torch.Tensor, validation: torch.Tensor, kinds: Sequence[Unwanted], rank: int, kept: float
) -> Detector:
    """The distance keeps the share `kept` of photos that are like the validation ones."""
    basis, distance = _distance_test(train, validation, rank, kept)
    likeness = [_likeness_test(train, validation, kind) for kind in kinds]
    return Detector.of(basis, distance, torch.stack(likeness))


def _distance_test(
    train: torch.Tensor, validation: torch.Tensor, rank: int, kept: float
) -> tuple[torch.Tensor, torch.Tensor]:
    def distances(basis: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        return 1 - (functional.normalize(features) @ basis.T).square().sum(1)

    basis = _basis(train, rank)
    crossed = _crossed(train, lambda fitted, left: distances(_basis(fitted, rank), left))
    threshold, spread = _threshold(crossed, distances(basis, validation), kept)
    noisier = math.hypot(spread, _INT8_NOISE)
    threshold, spread = threshold + stats.norm.ppf(kept) * (noisier - spread), noisier
    # Both kinds of square share one int8 range, so give them the same reach.
    gain = train.abs().max() / (train @ basis.T).abs().max()
    width = train.shape[1]
    weights = torch.tensor([1 - threshold] * width + [-(gain**-2)] * len(basis) + [0])
    return basis * gain, weights.float() * _STEEPNESS / spread / train.square().sum(1).mean()


def _basis(features: torch.Tensor, rank: int) -> torch.Tensor:
    """The main directions, each trusted as far as it stands above those that are left out."""
    unit, random = functional.normalize(features), torch.Generator().manual_seed(0)
    rank = max(1, min(rank, len(unit) // 2, unit.shape[1] // 2))
    sketch = torch.randn(unit.shape[1], min(rank + 32, *unit.shape), generator=random)
    for _ in range(4):  # A randomised decomposition, in a tenth of the exact one's time.
        sketch = torch.linalg.qr(unit.T @ (unit @ sketch)).Q
    _, strengths, turned = torch.linalg.svd(unit @ sketch, full_matrices=False)
    energy = functional.pad(strengths.square(), (0, 1))
    trust = (energy[:rank] / (energy[:rank] + energy[rank] + 1e-12)).sqrt()
    # A rotation keeps the length, and spreads it evenly over the outputs' int8 range.
    rotation = torch.linalg.qr(torch.randn(rank, rank, generator=random)).Q
    return rotation @ (trust[:, None] * (turned[:rank] @ sketch.T))


def _likeness_test(train: torch.Tensor, validation: torch.Tensor, kind: Unwanted) -> torch.Tensor:
    """As lenient as it can be while it turns that kind away, since other cameras lie between."""
    scale = train.norm(dim=1).mean()
    features = functional.pad(torch.cat([train, kind.features]) / scale, (0, 1), value=1)
    unwanted = torch.arange(len(features)) >= len(train)
    rows = torch.cat([features, unwanted[:, None]], 1)
    crossed = _crossed(rows, lambda fitted, left: left[:, :-1] @ _regression(fitted))
    weights = _regression(rows)
    weights[:-1] /= scale
    checked = validation @ weights[:-1] + weights[-1]
    least, spread = _threshold(crossed[~unwanted], checked, kind.kept)
    gap = max(_quantile(crossed[unwanted], 1 - _TURNED_AWAY) - least, 0)
    weights[-1] -= least + (1 - _MARGIN) * gap
    return weights * _STEEPNESS / spread


@torch.enable_grad()
def _regression(rows: torch.Tensor) -> torch.Tensor:
    """The last column is 0 or 1, and the two sides weigh the same."""
    features, sides = rows[:, :-1].contiguous(), rows[:, -1]
    shares = 0.5 / sides.long().bincount()[sides.long()]
    weights = torch.zeros(features.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        errors = functional.binary_cross_entropy_with_logits(
            features @ weights, sides, shares, reduction="sum"
        )
        total = errors + _RIDGE * weights[:-1].square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    return weights.detach()


def _crossed(
    rows: torch.Tensor, score: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """Each row's score, from a fit to other rows."""
    scores, folds = torch.empty(len(rows)), torch.arange(len(rows)) % _FOLDS
    for fold in folds.unique():
        scores[folds == fold] = score(rows[folds != fold], rows[folds == fold])
    return scores


def _threshold(train: torch.Tensor, validation: torch.Tensor, kept: float) -> tuple[float, float]:
    """The score below which that share of new photos falls, and the scores' standard deviation."""
    scores = torch.cat([train, validation])
    threshold, spread = _quantile(scores, kept), scores.std().item()
    # A network that was fine-tuned holds its own training photos closer than new ones.
    if len(validation) > 1 and stats.ks_2samp(train, validation, "greater", "asymp").pvalue < 0.05:
        shifted = _quantile(train, kept) + (validation.mean() - train.mean()).item()
        threshold, spread = max(_quantile(validation, kept), shifted), validation.std().item()
    return threshold, max(spread, 1e-4)


def _quantile(scores: torch.Tensor, share: float) -> float:
    """Smoothed over its neighbours. With too few scores to show so far a tail, a Gaussian's."""
    if min(share, 1 - share) * len(scores) >= 1:
        return float(stats.quantile(scores.double().numpy(), share, method="harrell-davis"))
    reach = stats.t.ppf(share, max(len(scores) - 1, 1)) * np.sqrt(1 + 1 / len(scores))
    gaussian = float(scores.mean() + reach * scores.std().nan_to_num(0))
    return max(gaussian, scores.max().item()) if share > 0.5 else min(gaussian, scores.min().item())
