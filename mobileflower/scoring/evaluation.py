"""A model's scores on labelled photos, gathered a photo at a time so that memory stays flat."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mobileflower.scoring.metrics import NONE_ABOVE, Labels, calibration_error, f1_by_class, in_top

_Z = 1.96
_RESAMPLES = 1000
_LARGEST_MATRIX = 200
# A float32 probability can round to 0, and one such photo would make the log loss infinite.
_LEAST_PROBABILITY = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ClassScores:
    label: str
    photos: int
    precision: float | None
    """None if the model never gave this answer."""
    recall: float
    f1: float


@dataclass(frozen=True)
class Mistake:
    label: str
    answer: str
    photos: int


@dataclass(frozen=True)
class Confusion:
    labels: list[str]
    counts: list[list[int]]
    """A row for each true class, a column for each answer."""


class Outcomes:
    """Accuracies, precision and recall are percentages; F1 runs from 0 to 1.

    A photo's answer is its best class, even if the model would turn the photo away.
    """

    def __init__(self, scored: Iterable[tuple[int, NDArray[np.float32]]], names: Sequence[str]):
        rows = [
            (label, row.argmax(), _in_five(row, label), row[label], row.max(), row.sum())
            for label, row in scored
        ]
        columns = map(np.array, zip(*rows, strict=True))
        self.labels, self.answers, self._in_five, own, self.confidence, totals = columns
        self.right, self.turned_away = self.answers == self.labels, 1 - totals > NONE_ABOVE
        self._losses = -np.log(own.astype(np.float64).clip(_LEAST_PROBABILITY, 1))
        self._names = names
        self._pairs = Counter(zip(self.labels.tolist(), self.answers.tolist(), strict=True))

    def top1(self) -> Estimate:
        return share_of(self.right)

    def top5(self) -> Estimate:
        return share_of(self._in_five)

    def macro_f1(self) -> Estimate:
        """Over the classes that have photos."""

        def of(chosen: Labels) -> float:
            labels = self.labels[chosen]
            scores = f1_by_class(self.answers[chosen], labels, len(self._names))
            return float(scores[np.flatnonzero(np.bincount(labels))].mean())

        return self._bootstrap(of, most=1)

    def log_loss(self) -> Estimate:
        return self._bootstrap(lambda chosen: float(self._losses[chosen].mean()))

    def calibration_error(self) -> float:
        return calibration_error(self.confidence, self.right)

    def classes(self) -> list[ClassScores]:
        f1 = f1_by_class(self.answers, self.labels, len(self._names)).tolist()
        given = Counter(self.answers.tolist())
        return [
            ClassScores(
                self._names[label],
                photos,
                100 * self._pairs[label, label] / given[label] if given[label] else None,
                100 * self._pairs[label, label] / photos,
                f1[label],
            )
            for label, photos in sorted(Counter(self.labels.tolist()).items())
        ]

    def mistakes(self) -> list[Mistake]:
        """The commonest first."""
        return [
            Mistake(self._names[label], self._names[answer], photos)
            for (label, answer), photos in self._pairs.most_common()
            if label != answer
        ]

    def confusion(self) -> Confusion | None:
        """Among the classes that occur, unless there are over 200: `mistakes` has no such limit."""
        used = np.union1d(self.labels, self.answers).tolist()
        if len(used) > _LARGEST_MATRIX:
            return None
        counts = [[self._pairs[label, answer] for answer in used] for label in used]
        return Confusion([self._names[label] for label in used], counts)

    def _bootstrap(self, statistic: Callable[[Labels], float], most: float = math.inf) -> Estimate:
        count, random = len(self.labels), np.random.default_rng(0)
        value = statistic(np.arange(count))
        again = [statistic(random.integers(count, size=count)) for _ in range(_RESAMPLES)]
        # Resampling small classes drags macro-F1 down, so the spread is centred on the figure.
        low, high = (np.percentile(again, [2.5, 97.5]) - np.mean(again) + value).tolist()
        return Estimate(value, max(min(low, value), 0.0), min(max(high, value), most))


def _in_five(scores: NDArray[np.float32], label: int) -> bool:
    return bool(in_top(scores[None], np.array([label]), 5)[0])


def share_of(right: NDArray[np.bool_]) -> Estimate:
    """In percent, with Wilson's interval."""
    count, share = len(right), float(right.mean())
    centre = (share * count + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(share * (1 - share) * count + _Z**2 / 4) / (count + _Z**2)
    return Estimate(100 * share, 100 * max(centre - reach, 0), 100 * min(centre + reach, 1))
