"""Racing other settings against a model's own, on labelled photos.

Only the photos that the model gets wrong can show that another setting is better, so each rival
meets a few of those first. Most go no further, which keeps the check cheap when all is well.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.model import Model, Probabilities
from mobileflower.models.checking.alternatives import Setting, neighbours

type Indices = NDArray[np.int64]
type Leads = NDArray[np.float64]
"""For each photo, its label's share of that score and the best other: over a half is right."""

_MOST_PHOTOS = 256
# Photos that are wrong and right, and the rise in the wrong ones' lead that a rival must show.
_HEATS = ((4, 0, 0.1), (8, 0, 0.15), (12, 12, 0.15), (32, 32, 0.1))
_CLEAR_GAIN = 0.05
_CLEAR_LEAD = 2.5
_CLEAR_COUNT = 2.0
_BARELY_WORKING = 0.5
_COST_OF_A_CHANGE = 0.02


@dataclass(frozen=True)
class Better:
    setting: Setting
    photos: int
    before: float
    after: float
    """Percent right."""


def better_setting(
    model: Model, doubted: frozenset[str], photos: PhotoSet, answers: Probabilities
) -> Better | None:
    """The best of the usual settings, if it is clearly better than the model's own."""
    labels = photos.labels
    if labels is None or len(set(labels.tolist())) < 2:
        return None
    chosen = np.random.default_rng(0).permutation(len(photos))[:_MOST_PHOTOS]
    own = Setting(model.preprocessing)
    race = _Race(model, photos.subset(chosen), labels[chosen])
    race.leads[own] = _leads(answers[chosen], race.labels)
    before, chance = race.accuracy(own), 1 / len(model.labels)
    thorough = before < chance + _BARELY_WORKING * (1 - chance)
    rivals = [each for each in neighbours(own, doubted, thorough=thorough) if race.heats(each, own)]
    best = race.best(rivals)
    if best is None or not race.clearly_beats(best, own):
        return None
    # The export will stop, so there is time to find the right settings, not just better ones.
    for _ in range(2):
        others = [each for each in neighbours(best, doubted, thorough=True) if each != own]
        challenger = race.best([best, *others])
        if challenger is None or race.merit(challenger) <= race.merit(best):
            break
        best = challenger
    return Better(best, len(chosen), 100 * before, 100 * race.accuracy(best))


def does_as_well(setting: Setting, model: Model, photos: PhotoSet, answers: Probabilities) -> bool:
    """Whether the labels, if there are any, have nothing against `setting`."""
    if (labels := photos.labels) is None:
        return True
    race = _Race(model, photos, labels)
    some = np.random.default_rng(0).permutation(len(photos))[:64]
    theirs, ours = race.on(setting, some), _leads(answers[some], labels[some])
    return bool(theirs.mean() > ours.mean() or (theirs > 0.5).sum() >= (ours > 0.5).sum())


@dataclass
class _Race:
    model: Model
    photos: PhotoSet
    labels: Indices
    leads: dict[Setting, Leads] = field(default_factory=dict)
    """NaN until they are needed."""

    def on(self, setting: Setting, indices: Indices | None = None) -> Leads:
        indices = np.arange(len(self.photos)) if indices is None else indices
        leads = self.leads.setdefault(setting, np.full(len(self.photos), np.nan))
        if len(new := indices[np.isnan(leads[indices])]):
            pixels = load_pixels(self.photos.subset(new).photos, setting.preprocessing)
            try:
                leads[new] = _leads(setting.of(self.model).probabilities(pixels), self.labels[new])
            # A network that is built for one size may raise anything at another.
            except Exception:
                if setting.preprocessing.shape == self.model.preprocessing.shape:
                    raise
                leads[:] = 0
        return leads[indices]

    def accuracy(self, setting: Setting) -> float:
        return float((self.on(setting) > 0.5).mean())

    def merit(self, setting: Setting, indices: Indices | None = None) -> float:
        """Of two that do about equally well, the one with fewer changes is likelier."""
        leads, changes = self.on(setting, indices), setting.changes(self.model) - {"std"}
        return float(leads.mean() + (leads > 0.5).mean()) / 2 - _COST_OF_A_CHANGE * len(changes)

    def heats(self, rival: Setting, own: Setting) -> bool:
        """Whether `rival` keeps looking promising, on more and more photos."""
        leads = self.on(own)
        wrong, right = np.flatnonzero(leads <= 0.5), np.flatnonzero(leads > 0.5)
        share = len(wrong) / len(leads)
        if len(wrong) < _CLEAR_COUNT**2 or share < _CLEAR_GAIN:
            return False
        for wrong_photos, right_photos, least in _HEATS:
            some, others = wrong[:wrong_photos], right[:right_photos]
            rise = (self.on(rival, some) - leads[some]).mean()
            if rise < least:
                return False
            fall = (leads[others] - self.on(rival, others)).mean() if len(others) else 0
            if len(others) and share * rise < (1 - share) * fall:
                return False
        return True

    def best(self, settings: list[Setting]) -> Setting | None:
        """By keeping the better third, on twice as many photos each time."""
        count = 12
        while len(settings) > 1:
            some = np.arange(min(count, len(self.photos)))
            ranked = sorted(settings, key=lambda setting: -self.merit(setting, some))
            settings, count = ranked[: -(-len(ranked) // 3)], 2 * count
        return settings[0] if settings else None

    def clearly_beats(self, rival: Setting, own: Setting) -> bool:
        """In right answers, and in their leads, which are the surer witness on few photos."""
        theirs, ours = self.on(rival), self.on(own)
        changes, rises = (theirs > 0.5).astype(int) - (ours > 0.5), theirs - ours
        return bool(
            changes.mean() >= _CLEAR_GAIN
            and changes.sum() >= _CLEAR_COUNT * np.sqrt(np.abs(changes).sum())
            and rises.mean() * np.sqrt(len(rises)) >= _CLEAR_LEAD * rises.std()
        )


def _leads(answers: Probabilities, labels: Indices) -> Leads:
    scores, rows = np.nan_to_num(answers.astype(np.float64)), np.arange(len(labels))
    own = scores[rows, labels]
    scores[rows, labels] = 0
    leads: Leads = own / np.maximum(own + scores.max(1), 1e-300)
    return leads
