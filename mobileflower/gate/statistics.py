"""The parity gate's statistics: did the exported file lose more than the allowed points of top-1?

There are two witnesses. Labels measure the drop directly, but noisily. The estimate needs no
labels and is steadier: it is the float model's probability for its own answer, less its
probability for the file's answer. Intervals are at 95%.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mobileflower.model import Probabilities
from mobileflower.scoring.metrics import Labels

Verdict = Literal["passed", "inconclusive", "failed"]
_Z = 1.96
_TAIL = 0.025
_MOST_PHOTOS = 100_000
_SHARE_PER_UNIT_OF_GAP = 0.1


@dataclass(frozen=True)
class Interval:
    """In percentage points."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    drop: Interval | None
    estimated_drop: Interval
    photos_needed: int | None
    """If inconclusive: how many photos like these would decide it, unless that is over 100,000."""


def judge(
    reference: Probabilities, exported: Probabilities, labels: Labels | None, max_drop: float
) -> Judgement:
    losses = estimated_losses(reference, exported)
    before, after = reference.argmax(1), answers_of(exported)
    changed = float(np.mean(before != after))
    outcomes = None if labels is None else (before == labels).astype(int) - (after == labels)

    def at(photos: int) -> tuple[Verdict, Interval | None, Interval]:
        drop = None if outcomes is None else paired_interval(outcomes, photos)
        estimate = _estimate_interval(losses, photos)
        return _verdict(drop, estimate, changed, max_drop), drop, estimate

    verdict, drop, estimate = at(len(losses))
    needed = None
    if verdict == "inconclusive":
        counts = range((len(losses) // 10 + 1) * 10, _MOST_PHOTOS, 10)
        first = bisect_left(counts, True, key=lambda count: at(count)[0] != "inconclusive")
        needed = counts[first] if first < len(counts) else None
    return Judgement(verdict, drop, estimate, needed)


def likely_drop(reference: Probabilities, exported: Probabilities) -> float:
    """In points: the estimate, steadied by trying every photo's error on every photo's gap."""
    best_two = np.argsort(reference)[:, -2:]
    before, after = (np.take_along_axis(each, best_two, 1) for each in (reference, exported))
    gaps, moved = (np.diff(np.log(np.nan_to_num(each).clip(1e-30))) for each in (before, after))
    flips = (gaps < np.abs(moved - gaps).T).mean(1) / 2
    steadied = (flips * np.diff(before).ravel()).mean()
    # Photos that were trained on survive almost any noise, so also try it on typical new ones.
    typical = min(_SHARE_PER_UNIT_OF_GAP * np.square(moved - gaps).mean() / 8, 1)
    return 100 * float(max(estimated_losses(reference, exported).mean(), steadied, typical))


def answers_of(probabilities: Probabilities) -> Labels:
    return np.nan_to_num(probabilities).argmax(1)


def estimated_losses(reference: Probabilities, exported: Probabilities) -> NDArray[np.float64]:
    """For each photo, how much less likely the file's answer is to be right."""
    chosen = reference[np.arange(len(reference)), answers_of(exported)]
    return (reference.max(1) - chosen).astype(np.float64)


def _verdict(drop: Interval | None, estimate: Interval, changed: float, limit: float) -> Verdict:
    if limit >= 100:
        return "passed"
    # Most answers changing is a collapse, however few the photos.
    estimate_fails = estimate.low > limit or (changed > 0.5 and estimate.value > limit)
    if drop is None:
        return (
            "failed" if estimate_fails else "passed" if estimate.high <= limit else "inconclusive"
        )
    if drop.high <= limit:
        return "passed"
    if drop.low > limit or estimate_fails:
        return "failed"
    return "passed" if estimate.high <= limit and drop.value <= limit else "inconclusive"


def paired_interval(outcomes: NDArray[np.int64], photos: int) -> Interval:
    """Bonett and Price's interval for the difference of two paired proportions."""
    lost, gained = ((np.mean(outcomes == sign) * photos + 1) / (photos + 2) for sign in (1, -1))
    centre = lost - gained
    reach = _Z * math.sqrt((lost + gained - centre**2) / (photos + 2))
    return _points(outcomes.mean(), centre - reach, centre + reach)


def _estimate_interval(losses: NDArray[np.float64], photos: int) -> Interval:
    mean, square = losses.mean(), np.square(losses).mean()
    # One imagined wrong answer keeps the top end honest when no answer has changed yet.
    high_mean, high_square = ((moment * photos + 1) / (photos + 1) for moment in (mean, square))
    high = high_mean + _Z * math.sqrt(max(high_square - high_mean**2, 0) / photos)
    low = _chernoff_low(mean, photos)
    if photos >= 10:
        low = max(low, mean - _Z * math.sqrt(max(square - mean**2, 0) / (photos - 1)))
    return _points(mean, low, high)


def _chernoff_low(mean: float, photos: int) -> float:
    """A low end that holds for any number of photos, and is the tighter one for large losses."""
    if mean <= 0:
        return 0
    mean = min(mean, 1 - 1e-9)
    rates = mean * np.logspace(-6, 0, 600)
    divergence = mean * np.log(mean / rates) + (1 - mean) * np.log((1 - mean) / (1 - rates))
    return float(rates[photos * divergence >= -math.log(_TAIL)].max(initial=0))


def _points(value: float, low: float, high: float) -> Interval:
    ends = value, max(min(low, value), -1), min(max(high, value), 1)
    return Interval(*(100 * float(end) for end in ends))
