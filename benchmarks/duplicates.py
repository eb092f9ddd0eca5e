"""How many edited copies a split finds and a model's marks recognise, and how many false alarms.

    python benchmarks/duplicates.py DATA [CROWD]

CROWD is a number of patchworks of those photos, mixed in to make the search a large one.
"""

import io
import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from mobileflower.data.duplicates.finding import duplicate_groups, image_signature, straddling
from mobileflower.data.duplicates.seen import marks_of, recognised
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import open_photo, thumbnail_of
from mobileflower.data.photos.screening import without_broken
from mobileflower.data.photos.sets import Photo, PhotoSet

COPIES = 200
EDITS = {
    "saved again": lambda image: image,
    "half size": lambda image: image.reduce(2),
    "enlarged": lambda image: ImageOps.scale(image, 1.95),
    "20% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "mirrored": ImageOps.mirror,
    "turned 90 degrees": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "5% cut from each side": lambda image: ImageOps.crop(image, min(image.size) // 20),
    "10% cut from each side": lambda image: ImageOps.crop(image, min(image.size) // 10),
}


def edited(photo: Photo, edit: str) -> Photo:
    file = io.BytesIO()
    EDITS[edit](open_photo(photo)).save(file, "JPEG", quality=60)
    return Photo(Path(edit), photo.name, content=file.getvalue())


def patchworks(photos: list[Photo], count: int) -> Iterator[Photo]:
    """Screened photos in 1,000 classes, each of four pieces of real ones. They need no files."""
    sources = [thumbnail_of(photo, 48) for photo in photos[:count][::4]]
    random = np.random.default_rng(0)
    for number in range(count):
        sheet = Image.new("RGB", (48, 48))
        pieces = random.integers((len(sources), 24, 24), size=(4, 3)).tolist()
        for corner, (source, left, top) in zip(product((0, 24), repeat=2), pieces, strict=True):
            sheet.paste(sources[source].crop((left, top, left + 24, top + 24)), corner)
        name = f"{number:016x}"
        yield Photo(Path(name), name, number % 1000, None, name, image_signature(sheet))


def main() -> None:
    splits = {s: without_broken(p) for s, p in open_dataset(sys.argv[1]).splits.items()}
    photos = [photo for split in splits.values() for photo in split.photos]
    crowd = list(patchworks(photos, int(sys.argv[2]) if sys.argv[2:] else 0))
    count, own = len(photos), duplicate_groups(photos)
    copied = (own != np.arange(count)).sum()
    print(f"{copied} of {count} photos are copies; {len(straddling(splits))} cross a split")

    order = np.random.default_rng(1).permutation(count)
    places = np.resize(order, (len(EDITS), COPIES))
    made = [edited(photos[n], edit) for edit, row in zip(EDITS, places, strict=True) for n in row]
    copies = without_broken(PhotoSet(tuple(made), (), "copies")).photos
    groups = duplicate_groups([*photos, *crowd, *copies])
    found = groups[-len(copies) :].reshape(places.shape) == groups[places]
    start = time.process_time()
    marks = marks_of([*photos, *crowd])
    print(f"Marking {count + len(crowd):,} photos: {time.process_time() - start:.2f} s of CPU")
    known = np.reshape(recognised(copies, marks), places.shape)
    for name, by_split, by_marks in zip(EDITS, found.mean(1), known.mean(1), strict=True):
        print(f"{name}: a split finds {by_split:.1%}, and marks recognise {by_marks:.1%}")

    # Half of the set stands for a model's training photos. The rest, less their copies, are new.
    marked, others = np.array_split(order, 2)
    new = [photos[n] for n in others[~np.isin(own[others], own[marked])]]
    marks = marks_of([*(photos[n] for n in marked), *crowd])
    alarms = [p.name for p, seen in zip(new, recognised(new, marks), strict=True) if seen]
    print(f"False alarms: {len(alarms)} of {len(new):,} new photos {alarms[:5]}")
    if crowd:
        marks, start = marks_of(crowd[::2]), time.process_time()
        recognised(crowd[1::2], marks)
        seconds = time.process_time() - start
        print(f"Checking half of the crowd against the other half: {seconds:.2f} s of CPU")


if __name__ == "__main__":
    main()
