"""How many edited copies the duplicate search finds, and how many it finds in the set itself.

python benchmarks/duplicates.py DATA
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from mobileflower.data.datasets import open_dataset
from mobileflower.data.decoding import open_photo
from mobileflower.data.duplicates import duplicate_groups, straddling
from mobileflower.data.photos import Photo
from mobileflower.data.screening import without_broken
from mobileflower.data.splits import balanced_sample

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
    originals = balanced_sample(everything, COPIES, seed=1).photos
    places = [everything.photos.index(photo) for photo in originals]
    with tempfile.TemporaryDirectory() as scratch:
        for name, edit in EDITS.items():
            copies = [Photo(Path(scratch, f"{n}.jpg"), name) for n in range(len(originals))]
            for original, copy in zip(originals, copies, strict=True):
                edit(open_photo(original)).save(copy.path, quality=60)
            groups = duplicate_groups([*everything.photos, *copies])
            print(f"{name}: {np.mean(groups[count:] == groups[places]):.1%} found")


if __name__ == "__main__":
    main()
