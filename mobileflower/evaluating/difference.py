"""Whether two models' answers on the same photos differ by more than chance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from mobileflower.gate.statistics import Interval, paired_interval

# A little under 1 in 20, which leaves room for the verdict's other grounds.
LEVEL = 0.04


@dataclass(frozen=True)
class Difference:
    points: Interval
    chance: float
    """That equal models would differ this much or more, in either direction."""


def difference(
    old: NDArray[np.bool_], new: NDArray[np.bool_], groups: NDArray[np.intp]
) -> Difference:
    """New less old. Photos in one of `groups` are copies, so together they are one witness."""
    changes = new.astype(np.int64) - old
    witnesses = np.bincount(np.unique(groups, return_inverse=True)[1], changes)
    gained, lost = int((witnesses > 0).sum()), int((witnesses < 0).sum())
    chance = min(2 * float(bdtr(min(gained, lost), gained + lost, 0.5)), 1.0)
    if (gained - lost) * changes.sum() <= 0:
        chance = 1.0
    points = paired_interval(changes, len(witnesses))
    if chance > LEVEL:
        # The interval is approximate and the sign test exact, so the test has the last word.
        points = Interval(points.value, min(points.low, 0.0), max(points.high, 0.0))
    return Difference(points, chance)
