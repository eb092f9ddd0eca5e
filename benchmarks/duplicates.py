"""How many edited copies the duplicate search finds, and how many it finds in the set itself.

    python benchmarks/duplicates.py DATA [CROWD]

CROWD is another set, mixed in to make the search a large one.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from mobileflower.data.duplicates.finding import duplicate_groups, straddling
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import open_photo
from mobileflower.data.photos.screening import without_broken
from mobileflower.data.photos.sets import Photo

COPIES = 200
EDITS = {
    "saved again": lambda image: image,
    "half size": lambda image: image.reduce(2),
    "20% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "mirrored": ImageOps.mirror,
    "turned 90 degrees": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "5% cut from each side": lambda image: ImageOps.crop(image, min(image.size) // 20),
    "10% cut from each side": lambda image: ImageOps.crop(image, min(image.size) // 10),
}


def main() -> None:
    dataset = open_dataset(sys.argv[1])
    everything = without_broken(dataset.everything)
    count = len(everything)
    own = int((duplicate_groups(everything.photos) != np.arange(count)).sum())
    print(f"{own} of {count} photos are copies; {len(straddling(dataset.splits))} cross a split")
    crowd = [photo for data in sys.argv[2:] for photo in open_dataset(data).everything.photos]
    places = np.random.default_rng(1).permutation(count)[: len(EDITS) * COPIES].reshape(-1, COPIES)
    with tempfile.TemporaryDirectory() as scratch:
        copies = []
        for edit, chosen in zip(EDITS.values(), places, strict=True):
            for place in chosen:
                copies.append(Photo(Path(scratch, f"{place}.jpg"), "copy"))
                edit(open_photo(everything.photos[place])).save(copies[-1].path, quality=60)
        groups = duplicate_groups([*everything.photos, *crowd, *copies])
    found = groups[-len(copies) :].reshape(places.shape) == groups[places]
    for name, share in zip(EDITS, found.mean(1), strict=True):
        print(f"{name}: {share:.1%} found among {len(groups):,} photos")


if __name__ == "__main__":
    main()
