"""How often emulated ARM and this machine give the same answer: OUT DATA [PHOTOS]."""

import sys
import time

import numpy as np

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.splits import balanced_sample
from mobileflower.devices.answers import probabilities_on
from mobileflower.exporting.folder import open_export
from mobileflower.formats.registry import PHONE_TARGETS


def main(out: str, data: str, count: str = "200") -> None:
    export = open_export(out)
    photos = balanced_sample(open_dataset(data).for_scoring, int(count))
    pixels = load_pixels(photos.photos, export.preprocessing)
    for target, file in export.files.items():
        if target not in PHONE_TARGETS:
            continue
        [host] = probabilities_on("host", file, [pixels])
        start = time.perf_counter()
        [arm] = probabilities_on("emulated", file, [pixels])
        seconds = time.perf_counter() - start
        same = np.sum(arm.probabilities.argmax(1) == host.probabilities.argmax(1))
        gap = np.abs(arm.probabilities - host.probabilities).max()
        print(f"{file.name}: {same} of {len(pixels)} agree; largest gap {gap:.4f}; {seconds:.0f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
