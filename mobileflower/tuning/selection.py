"""What a search has measured, and the rules that keep, drop and choose candidates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mobileflower.errors import InputError

# Distillation narrows the gaps between candidates, so one that is this far behind may catch up.
_CATCH_UP = 3


@dataclass(frozen=True)
class Trial:
    """One candidate as an int8 file, scored on the validation photos."""

    arch: str
    size: int
    cost: float
    epochs: int
    """Of distillation so far. Zero is the frozen backbone with a new head."""
    top1: float
    """A percentage."""
    log_loss: float

    @property
    def name(self) -> str:
        return f"{self.arch} at {self.size}"

    @property
    def training(self) -> str:
        return f"distilled for {self.epochs} epochs" if self.epochs else "frozen"


@dataclass(frozen=True)
class Goal:
    """Either the most accurate within `max_cost`, or the cheapest within `max_drop` points."""

    max_cost: float = math.inf
    max_drop: float | None = None

    def choose(self, trials: Sequence[Trial], photos: int) -> Trial:
        """`photos` is how many validation photos the scores come from."""
        affordable = self.affordable(trials)
        best = max(trial.top1 for trial in affordable)
        if self.max_drop is not None:
            close = _within(affordable, best, self.max_drop)
            return min(close, key=lambda trial: (trial.cost, trial.log_loss))
        # A lead in top-1 of under one standard error is luck. Log loss is the steadier judge.
        tied = _within(affordable, best, math.sqrt(best * (100 - best) / photos))
        return min(tied, key=lambda trial: trial.log_loss)

    def survivors(self, trials: Sequence[Trial], count: int) -> list[Trial]:
        """The candidates most worth more training, the best first."""
        leader, *others = sorted(self.affordable(trials), key=lambda trial: trial.log_loss)
        if self.max_drop is not None:
            close = _within(others, leader.top1, self.max_drop + _CATCH_UP)
            cheaper = sorted((t for t in close if t.cost < leader.cost), key=lambda t: t.cost)
            others = cheaper + [trial for trial in others if trial not in cheaper]
        return [leader, *others][:count]

    def affordable(self, trials: Sequence[Trial]) -> list[Trial]:
        return [trial for trial in trials if trial.cost <= self.max_cost]


def goal_of(costs: dict[str, float | None], max_drop: float | None, minutes: float) -> Goal:
    """`costs` holds each option that limits the cost."""
    if sum(value is not None for value in (*costs.values(), max_drop)) > 1:
        raise InputError(f"Pass only one of {', '.join(costs)} and --max-drop.")
    positive = costs | {"--minutes": minutes}
    for option, value in positive.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{option} is {value:g}. Give a number above zero.")
    if max_drop is not None and not 0 <= max_drop <= 100:
        raise InputError(f"--max-drop is {max_drop:g}. Give 0 to 100 points.")
    limit = next(filter(None, costs.values()), None)
    return Goal(limit) if limit else Goal(max_drop=1.0 if max_drop is None else max_drop)


def best_of_each(trials: Sequence[Trial]) -> list[Trial]:
    """Each candidate's trial of least validation loss, a distilled one if it has any."""
    worst_first = sorted(trials, key=lambda trial: (trial.epochs > 0, -trial.log_loss))
    return list({trial.name: trial for trial in worst_first}.values())


def _within(trials: Sequence[Trial], top1: float, margin: float) -> list[Trial]:
    return [trial for trial in trials if trial.top1 >= top1 - margin - 1e-9]
