"""The loss that a file's noise is likely to cause on new photos. It needs no labels.

An answer changes when noise outweighs the gap between the float model's best logit and a rival's,
and that costs the difference of their probabilities. Changes are rare, so counting them takes
hundreds of photos. But every view of every photo shows the noise and has a gap, and trying each
one's noise on every other's gap is far steadier.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Choices = NDArray[np.floating]
"""`[views, photos, questions, options]`: probabilities, which add up to one for each question."""
type Floats = NDArray[np.float64]

_RIVALS = 3
_FEWEST_CLOSE_CALLS = 16
# A few imagined photos keep the estimate from zero where none of the real ones is a close call.
_IMAGINED_PHOTOS = 10


@dataclass(frozen=True)
class LikelyLoss:
    share: float
    """Of the photos, from 0 to 1."""
    spread: float
    """The relative standard error that one photo would give; N photos divide it by √N."""


def likely_loss(before: Choices, after: Choices, *, familiar: bool) -> LikelyLoss:
    """`familiar` photos may have been trained on, which widens their gaps but not their noise."""
    photos, questions = before.shape[1:3]
    ranked = np.argsort(-before, axis=-1)[..., : 1 + _RIVALS]
    best, moved = (np.take_along_axis(each, ranked, -1).astype(float) for each in (before, after))
    gaps, costs = _gaps(best), best[..., :1] - best[..., 1:]
    nearest = gaps[..., 0]
    # Noise on a sure answer is larger, and is often only the clipping of the winner.
    rank = min(max(nearest.size // (2 * questions), _FEWEST_CLOSE_CALLS), nearest.size) - 1
    close = nearest <= np.partition(nearest, rank, axis=None)[rank]
    noise = _noise(nearest[close], _gaps(moved)[..., 0][close])

    def flips(gaps: Floats) -> Floats:
        return (1 - np.searchsorted(noise, gaps, "right") / len(noise)) / 2

    # Only one rival can win, so each one's chance is shared with the others'.
    chances = flips(gaps)
    losses = (chances * costs / (1 + 2 * (chances.sum(-1, keepdims=True) - chances))).sum(-1)
    losses = np.where(close, losses, np.maximum(losses, direct_losses(before, after)))
    by_photo = losses.sum(2).clip(max=1).mean(0)

    imagined = np.linspace(0, 2 * np.median(nearest.min(2)), 256)
    typical = float((flips(imagined) * np.tanh(imagined / 2)).mean())
    share = (by_photo.sum() + _IMAGINED_PHOTOS * typical) / (photos + _IMAGINED_PHOTOS)
    of_gaps = by_photo.var() / max(share, 1e-12) ** 2
    of_noise = np.square(noise).var() / max(np.square(noise).mean(), 1e-12) ** 2
    spread = np.sqrt(of_gaps + of_noise * photos / len(noise))
    return LikelyLoss(float(max(share, typical * familiar)), float(spread))


def direct_losses(before: Choices, after: Choices) -> Floats:
    """For each question, how much less likely the file's answer is to be right."""
    chosen = np.take_along_axis(before, after.argmax(-1)[..., None], -1)[..., 0]
    return (before.max(-1) - chosen).astype(float)


def _gaps(ranked: Floats) -> Floats:
    logits = np.log(ranked.clip(1e-30))
    return logits[..., :1] - logits[..., 1:]


def _noise(before: Floats, after: Floats) -> Floats:
    """Its sizes, in order. Scaling every gap alike changes no answer, so that part is taken out."""
    slope = (before @ after + 1e-9) / (before @ before + 1e-9)
    return np.sort(np.abs(after / max(slope, 0.05) - before))
