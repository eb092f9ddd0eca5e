"""How many wrong labels `audit` finds, beside cleanlab on the same features; and what it costs.

python benchmarks/audit.py labels DATA [--cleanlab PYTHON]
python benchmarks/audit.py scale DATA --photos 30000

PYTHON is the interpreter of an environment that has cleanlab. `scale` makes that many different
crops of DATA's photos, and times the command on them with an empty cache and then a full one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import open_photo
from mobileflower.data.photos.screening import without_broken
from mobileflower.data.photos.sets import PhotoSet

NOISE = 0.04
SEEDS = range(100, 105)


def labels(photos: PhotoSet, cleanlab: str | None, scratch: Path) -> None:
    from mobileflower.auditing.features import features_of
    from mobileflower.auditing.findings import audit_of, groups_of

    photos = without_broken(photos)
    features, groups = features_of(photos, 112), groups_of(photos)
    row_of = {photo.name: row for row, photo in enumerate(photos.photos)}
    count, classes = round(NOISE * len(photos)), len(photos.classes)
    trials, lists = [], {"audit": []}
    for seed in SEEDS:
        random, noisy = np.random.default_rng(seed), photos.labels
        wrong = random.choice(len(photos), count, replace=False)
        noisy[wrong] = (noisy[wrong] + random.integers(1, classes, count)) % classes
        moved = (replace(p, label=n) for p, n in zip(photos.photos, noisy.tolist(), strict=True))
        found = audit_of(
            replace(photos, photos=tuple(moved)), features, groups, dict.fromkeys(row_of, "all")
        )
        lists["audit"].append([row_of[each.photo] for each in found.wrong_labels])
        trials.append((wrong, noisy))
    if cleanlab:
        np.savez(scratch / "in.npz", features=features, labels=[noisy for _, noisy in trials])
        peer = Path(__file__).parent / "peers/with_cleanlab.py"
        subprocess.run([cleanlab, peer, scratch / "in.npz", scratch / "out.npz"], check=True)
        for key, rows in np.load(scratch / "out.npz").items():
            lists.setdefault(key.rpartition(" ")[0], []).append(rows.tolist())

    print(f"{photos.description}: {count} of {len(photos):,} mislabelled, {len(SEEDS)} trials")
    for name, listed in lists.items():
        pairs = zip(trials, listed, strict=True)
        found = [[np.isin(w, rows[: n * count]).mean() for n in (1, 2)] for (w, _), rows in pairs]
        once, twice = np.mean(found, 0)
        print(
            f"{name}: lists {np.mean([len(rows) for rows in listed]):.0f}; finds {once:.1%} in its "
            f"first {count} and {twice:.1%} in its first {2 * count}"
        )


def scale(photos: PhotoSet, count: int, scratch: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(count):
        photo = photos.photos[number % len(photos)]
        image = open_photo(photo)
        if number >= len(photos):
            side = random.uniform(0.4, 0.7)
            corner = random.uniform(0, 1 - side, 2)
            box = (*(corner * image.size), *((corner + side) * image.size))
            image = image.resize(image.size, box=box)
        (folder := scratch / "data" / str(photo.label)).mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{number}.jpg")
    command = [
        sys.executable,
        "-m",
        "mobileflower",
        "audit",
        scratch / "data",
        "-o",
        scratch / "out",
    ]
    environment = os.environ | {"MOBILEFLOWER_CACHE": str(scratch / "cache")}
    for cache in ("empty", "full"):
        start = time.perf_counter()
        child = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        print(
            f"{count:,} photos, {cache} cache: {time.perf_counter() - start:.0f} s, "
            f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 1024:,.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["labels", "scale"])
    parser.add_argument("data")
    parser.add_argument("--cleanlab", metavar="PYTHON")
    parser.add_argument("--photos", type=int, default=3000)
    given = parser.parse_args()
    everything = open_dataset(given.data).everything
    with tempfile.TemporaryDirectory() as temporary:
        if given.what == "labels":
            labels(everything, given.cleanlab, Path(temporary))
        else:
            scale(everything, given.photos, Path(temporary))
