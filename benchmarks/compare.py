"""How often `compare` calls two models different, in seeded trials on simulated answers.

python benchmarks/compare.py
"""

import numpy as np

from mobileflower.evaluating.comparison import class_changes, judge
from mobileflower.evaluating.difference import difference
from mobileflower.gate.statistics import Interval

NAMES = list("abcde")


def verdicts(photos: int, loss: float = 0, copies: int = 1, trials: int = 2000) -> list[str]:
    """Each model gets about 85% right, and they agree about which photos are hard."""
    found = []
    for seed in range(trials):
        random = np.random.default_rng([photos, copies, seed])
        ease, labels = random.beta(0.85, 0.15, photos), random.integers(len(NAMES), size=photos)
        old, new = random.random((2, photos)) < ease
        new &= random.random(photos) >= loss / 85
        old, new, labels, groups = (np.repeat(x, copies) for x in (old, new, labels, range(photos)))
        classes = class_changes(old, new, labels, groups, NAMES)
        found.append(judge(difference(old, new, groups).points, classes, Interval(0, 0, 0))[0])
    return found


if __name__ == "__main__":
    print(
        "| Photos | Equal models called different | 2 points worse, found | 5 points | 10 points |"
    )
    for photos in (60, 200, 1000, 5000):
        shares = [1 - np.mean(np.array(verdicts(photos)) == "no clear difference")]
        shares += [np.mean(np.array(verdicts(photos, n, 1, 500)) == "worse") for n in (2, 5, 10)]
        print(f"| {photos:,} | {' | '.join(f'{share:.1%}' for share in shares)} |")
