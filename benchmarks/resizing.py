"""What the way that an app scales its photos costs an exported model.

    python benchmarks/resizing.py MODEL_FILE RUN DATA

It scores the photos of DATA that RUN never trained on, at their stored size.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from mobileflower.data.labels.matching import relabelled
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import open_photo
from mobileflower.formats.registry import open_exported
from mobileflower.models.runs import load_run

# Each doubling of a natural photo's resolution adds about as much detail as the last one did. A
# 12-megapixel photo is between three and four doublings above a 256-pixel one.
DOUBLINGS, SENSOR_NOISE = 3.5, 3


def views(image: Image.Image, size: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    def scaled(source: Image.Image, method: Image.Resampling) -> np.ndarray:
        return np.asarray(source.resize((size, size), method), np.float32)

    nearest = scaled(image, Image.Resampling.NEAREST)
    halved = image.reduce(2).resize(image.size, Image.Resampling.BICUBIC)
    finest = nearest - scaled(halved, Image.Resampling.NEAREST)
    lost_detail = finest * random.normal(0, DOUBLINGS**0.5, (size, size, 1))
    noise = random.normal(0, SENSOR_NOISE, nearest.shape)
    return {
        "antialiased": scaled(image, Image.Resampling.BILINEAR),
        "nearest neighbour": nearest,
        "nearest neighbour, simulated 12 megapixels": nearest + lost_detail + noise,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "run", "data"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    model, seen = open_exported(given.model), load_run(given.run).trained_on
    everything = relabelled(open_dataset(given.data).everything, model.labels)
    photos = [photo for photo in everything.photos if photo.digest() not in seen]
    right, random = Counter(), np.random.default_rng(0)
    for photo in photos:
        made = views(open_photo(photo), model.preprocessing.size, random)
        pixels = np.stack(list(made.values())).round().clip(0, 255).astype(np.uint8)
        for name, answer in zip(made, model.probabilities(pixels).argmax(1), strict=True):
            right[name] += answer == photo.label
    for name, count in right.items():
        print(f"{name}: {count / len(photos):.2%} of {len(photos):,} photos")


if __name__ == "__main__":
    main()
