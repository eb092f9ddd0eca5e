"""Did the exported file lose more than the allowed points of top-1?

There are two witnesses. Labels measure the drop directly, but noisily. The estimate, from
`noise.py`, is steadier, but takes the float model's probabilities at their word. The verdict weighs
each by its precision. Intervals are at 95%.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from mobileflower.gate.noise import Choices, direct_losses, likely_loss
from mobileflower.model import Ending, Probabilities
from mobileflower.scoring.metrics import Labels

Verdict = Literal["passed", "inconclusive", "failed"]
SEVERITY: tuple[Verdict, ...] = ("passed", "inconclusive", "failed")
_Z = 1.96
_MOST_PHOTOS = 100_000
# A model can be surer, or less sure, than it has reason to be. This is the estimate's relative
# standard error from that, however many the photos.
_MISCALIBRATION = 0.25
# Half an imagined wrong answer stands for faults that strike too few photos to have shown.
_UNSEEN_FAULT = 0.5
# The logit of "none of these" is made steep, at 8 for each standard deviation of the classes' own
# photos, to keep their scores high. At its threshold their density falls by only about 2.
_DETECTOR_STEEPNESS = 4
# Beyond this many answers, another view costs more time than it adds evidence.
_ENOUGH_ANSWERS = 256
# A class has collapsed if it loses this share of its right answers, and they weren't all near-ties.
_COLLAPSE, _SURE_LOSSES, _MANY_LOSSES = 0.75, 1.5, 5


@dataclass(frozen=True)
class Interval:
    """In percentage points."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Evidence:
    before: Probabilities
    after: Probabilities
    """The float model's and the file's `[views, photos, classes]`. View 0 is the photo itself."""
    labels: Labels | None = None
    ending: Ending = "softmax"
    familiar: bool = False
    """Whether the model may have been trained on the photos."""
    synthetic: bool = False

    @cached_property
    def choices(self) -> list[tuple[Choices, Choices]]:
        """Each kind of question that the model answers, with both sides' answers."""
        sides = (_choices(np.nan_to_num(each), self.ending) for each in (self.before, self.after))
        return list(zip(*sides, strict=True))

    @cached_property
    def changed(self) -> NDArray[np.bool_]:
        differing = [(a[0].argmax(-1) != b[0].argmax(-1)).any(1) for a, b in self.choices]
        return np.logical_or.reduce(differing)

    @cached_property
    def losses(self) -> NDArray[np.float64]:
        """For each photo, how much less likely the file's answer is to be right."""
        return np.max([direct_losses(a[0], b[0]).sum(1) for a, b in self.choices], 0).clip(max=1)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    drop: Interval | None
    estimated_drop: Interval
    photos_needed: int | None
    """If inconclusive: how many photos like these would decide it, unless that is over 100,000."""
    collapsed: list[int]
    """The classes that the file no longer recognises."""
    wants_views: bool
    """Whether another view of each photo could change the verdict."""


def judge(evidence: Evidence, max_drop: float) -> Judgement:
    views, photos = evidence.before.shape[:2]
    before, after = evidence.before[0].argmax(1), np.nan_to_num(evidence.after[0]).argmax(1)
    labels = evidence.labels
    outcomes = None if labels is None else (before == labels).astype(int) - (after == labels)
    losses = [likely_loss(*each, familiar=evidence.familiar) for each in evidence.choices]
    # Labels speak only to which class is best, and say little of photos that were trained on.
    labels_count = evidence.ending != "sigmoid" and not evidence.familiar

    def at(count: int) -> tuple[Verdict, Interval | None, Interval]:
        drop = None if outcomes is None else paired_interval(outcomes, count)
        estimates = [_estimate(loss.share, loss.spread, count) for loss in losses]
        verdicts = [_verdict(drop if labels_count else None, estimates[0], max_drop)]
        verdicts += [_verdict(None, estimate, max_drop) for estimate in estimates[1:]]
        verdicts += ["failed"] if drop and drop.low > max_drop else []
        return max(verdicts, key=SEVERITY.index), drop, max(estimates, key=lambda e: e.value)

    verdict, drop, estimate = at(photos)
    collapsed = _collapsed(evidence, before, after) if max_drop < 100 * _COLLAPSE else []
    if max_drop >= 100:
        verdict = "passed"
    elif evidence.synthetic:
        # Their gaps are nothing like real photos', so they can only expose a collapse.
        verdict, collapsed = "failed" if evidence.changed.mean() > 0.5 else "inconclusive", []
    elif collapsed or (evidence.changed.mean() > 0.5 and 100 * evidence.losses.mean() > max_drop):
        verdict = "failed"

    needed = None
    if verdict == "inconclusive" and not evidence.synthetic:
        counts = range((photos // 10 + 1) * 10, _MOST_PHOTOS, 10)
        first = bisect_left(counts, True, key=lambda count: at(count)[0] != "inconclusive")
        needed = counts[first] if first < len(counts) else None
    # More views sharpen the estimate. They can't make up for photos, which a pass also needs.
    could_pass = estimate.value + 100 * _UNSEEN_FAULT / (photos + 1) < max_drop
    could_fail = estimate.low <= max_drop < 3 * estimate.value
    in_doubt = verdict != "passed" and (
        could_fail or (could_pass and max_drop < 8 * estimate.value)
    )
    wants_views = in_doubt and not evidence.synthetic and views * photos < _ENOUGH_ANSWERS
    return Judgement(verdict, drop, estimate, needed, collapsed, wants_views)


def likely_drop(
    reference: Probabilities, exported: Probabilities, ending: Ending = "softmax"
) -> float:
    """The gate's estimate alone, in points, for choosing among files on calibration photos."""
    choices = Evidence(reference[None], exported[None], ending=ending).choices
    return 100 * max(likely_loss(*each, familiar=True).share for each in choices)


def paired_interval(outcomes: NDArray[np.int64], photos: int) -> Interval:
    """Bonett and Price's interval for the difference of two paired proportions."""
    lost, gained = ((np.mean(outcomes == sign) * photos + 1) / (photos + 2) for sign in (1, -1))
    centre = lost - gained
    reach = _Z * math.sqrt((lost + gained - centre**2) / (photos + 2))
    return _points(outcomes.mean(), centre - reach, centre + reach)


def _choices(scores: Probabilities, ending: Ending) -> list[Choices]:
    """Which class is best; whether there is any class; or whether each label applies."""
    total = scores.sum(-1, keepdims=True)
    which = (scores / total.clip(1e-30))[:, :, None]
    if ending == "softmax":
        return [which]
    yes = (total if ending == "open" else scores).clip(1e-6, 1 - 1e-6)
    whether = np.stack([1 - yes, yes], -1)
    if ending == "sigmoid":
        return [whether]
    softened = whether ** (1 / _DETECTOR_STEEPNESS)
    return [which, softened / softened.sum(-1, keepdims=True)]


def _estimate(share: float, spread: float, photos: int) -> Interval:
    factor = math.exp(_Z * math.sqrt(math.log1p(spread**2 / photos) + _MISCALIBRATION**2))
    return _points(min(share, 1), share / factor, share * factor + _UNSEEN_FAULT / (photos + 1))


def _verdict(drop: Interval | None, estimate: Interval, limit: float) -> Verdict:
    if drop and drop.high <= limit:
        return "passed"
    witnesses = [estimate, drop] if drop else [estimate]
    weights = [max(each.high - each.value, 1e-9) ** -2 for each in witnesses]
    likeliest = np.average([each.value for each in witnesses], weights=weights)
    if likeliest > limit:
        return "failed"
    return "passed" if likeliest + sum(weights) ** -0.5 <= limit else "inconclusive"


def _collapsed(evidence: Evidence, before: Labels, after: Labels) -> list[int]:
    if evidence.ending == "sigmoid":
        was, now = evidence.before[0] > 0.5, np.nan_to_num(evidence.after[0]) > 0.5
        right, lost = was.sum(0), was & ~now
        counts, weights = lost.sum(0), (lost * (2 * evidence.before[0] - 1)).sum(0)
    else:
        classes = before if evidence.labels is None else evidence.labels
        was, now = before == classes, after == classes
        right, counts, weights = (
            np.bincount(classes, each, evidence.before.shape[2])
            for each in (was, was.astype(int) - now, evidence.losses * (was & ~now))
        )
    telling = (weights >= _SURE_LOSSES) | (counts >= _MANY_LOSSES)
    return list(map(int, np.flatnonzero((counts >= _COLLAPSE * right) & telling)))


def _points(value: float, low: float, high: float) -> Interval:
    ends = value, max(min(low, value), -1), min(max(high, value), 1)
    return Interval(*(100 * float(end) for end in ends))
