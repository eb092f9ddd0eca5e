"""How well a lasting split survives added photos, over 20 seeded trials of each kind.

python benchmarks/splits.py DATA [PHOTOS]
"""

import sys

import numpy as np

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.screening import without_broken
from mobileflower.data.splits import split

TRIALS = 20


def main() -> None:
    photos = without_broken(open_dataset(sys.argv[1]).everything)
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 1000
    labels = np.array([photo.label for photo in photos.photos])

    def parts(indices: np.ndarray, seed: int) -> list[set]:
        made = split(photos.subset(indices), (70, 10, 20), seed, lasting=True)
        return [set(part.photos) for part in made]

    for kind in ("2% more photos", "a new class"):
        stayed, joined, shares = [], 0, []
        for seed in range(TRIALS):
            after = np.random.default_rng(seed).permutation(len(photos))[: round(1.02 * count)]
            before = after[labels[after] != labels[after[0]]] if "class" in kind else after[:count]
            (*seen, held_out), (*_, later) = parts(before, seed), parts(after, seed)
            stayed.append(len(held_out & later) / len(held_out))
            joined += len(later & set.union(*seen))
            sizes = np.bincount(labels[after], minlength=len(photos.classes))
            held = np.bincount([photo.label for photo in later], minlength=len(sizes))
            shares += (held[sizes > 0] / sizes[sizes > 0]).tolist()
        low, high = np.percentile(shares, [2.5, 97.5])
        print(
            f"{kind}: at worst {min(stayed):.1%} stayed held out, and {joined} seen photos joined "
            f"in all. 95% of classes hold out {low:.0%} to {high:.0%}."
        )


if __name__ == "__main__":
    main()
