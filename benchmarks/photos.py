"""Time and memory of the photo paths, on few and many files and on large photos.

    python benchmarks/photos.py DATA MODEL.tflite SCRATCH [CASE...]

The inputs are made once in SCRATCH from DATA's photos. Each case runs in a process of its own.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import map_photos, open_photo
from mobileflower.data.photos.sets import Photo

LIST = (
    "from mobileflower.data.layouts.datasets import open_dataset; s = open_dataset({!r}).everything"
)
SPLIT = (
    LIST + "; from mobileflower.data import splits; from mobileflower.data.photos import screening"
    "; splits.split(screening.without_broken(s), (70, 10, 20), lasting=True)"
)
LOAD = (
    LIST + "; from mobileflower.data.photos import decoding, preprocessing as p"
    "; decoding.load_pixels(s.photos, p.Preprocessing())"
)
CHECK_AND_LOAD = (
    LIST + "; from mobileflower.data.photos import decoding, screening"
    "; decoding.load_pixels(screening.without_broken(s).photos, decoding.USUAL)"
)
# What torchvision's ImageFolder and Resize do to a photo, on as many threads as ours has.
PLAIN_LOAD = (
    LIST + "; from PIL import Image; from mobileflower.data.photos.decoding import map_photos"
    "; load = lambda p: Image.open(p.path).convert('RGB').resize((224, 224), Image.BILINEAR)"
    "; list(map_photos(load, s.photos))"
)


def make_many(sources: list[Image.Image], folder: Path, count: int) -> None:
    """Distinct 256-pixel photos in 1,000 classes, each a patchwork of four real ones."""

    def make(photo: Photo) -> None:
        random, sheet = np.random.default_rng(int(photo.name)), Image.new("RGB", (256, 256))
        for corner in ((0, 0), (128, 0), (0, 128), (128, 128)):
            left, top = random.integers(128, size=2).tolist()
            source = sources[random.integers(len(sources))]
            sheet.paste(source.crop((left, top, left + 128, top + 128)), corner)
        photo.path.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(photo.path)

    list(map_photos(make, [Photo(folder / f"c{n % 1000}/{n}.jpg", str(n)) for n in range(count)]))


def make_large(sources: list[Image.Image], folder: Path, size: tuple[int, int]) -> None:
    """Enlarged photos with a sensor's noise, which makes the files as heavy as a phone's."""
    noise = np.random.default_rng(0).integers(14, size=(size[1], size[0], 1), dtype=np.uint8)
    folder.mkdir(parents=True)
    for number, source in enumerate(sources):
        enlarged = np.asarray(source.point(lambda value: value * 240 // 255).resize(size))
        Image.fromarray(enlarged + noise).save(folder / f"{number}.jpg", quality=92)


def measure(arguments: list[str]) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - start, usage.ru_maxrss / (
        2**20 if sys.platform == "darwin" else 1024
    )


def make_inputs(data: str, scratch: Path) -> None:
    sources = [open_photo(photo) for photo in open_dataset(data).everything.photos[::2]]
    for count in (8_000, 80_000):
        make_many(sources, scratch / str(count), count)
    make_large(sources[:100], scratch / "12MP", (4000, 3000))
    make_large(sources[:1], scratch / "200MP", (16320, 12240))
    (scratch / "complete").touch()


def main() -> None:
    data, model, scratch, *wanted = sys.argv[1:]
    if not Path(scratch, "complete").exists():
        # Apart, because a child process starts with its parent's peak memory.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(make_inputs, data, Path(scratch)).result()
    predict = ["-m", "mobileflower", "predict", model]
    cases = {
        "predict-one": [*predict, f"{scratch}/8000/c0/0.jpg"],
        "predict-one-12MP": [*predict, f"{scratch}/12MP/0.jpg"],
        "predict-one-200MP": [*predict, f"{scratch}/200MP/0.jpg"],
        "predict-100-12MP": [*predict, f"{scratch}/12MP"],
        "predict-8000": [*predict, f"{scratch}/8000"],
        "predict-80000": [*predict, f"{scratch}/80000"],
        "evaluate": ["-m", "mobileflower", "evaluate", model, data, "--include-seen"],
        "load-100-12MP": ["-c", LOAD.format(f"{scratch}/12MP")],
        "plain-load-100-12MP": ["-c", PLAIN_LOAD.format(f"{scratch}/12MP")],
        "check-load-100-12MP": ["-c", CHECK_AND_LOAD.format(f"{scratch}/12MP")],
        "list-80000": ["-c", LIST.format(f"{scratch}/80000")],
        "split-8000": ["-c", SPLIT.format(f"{scratch}/8000")],
        "split-80000": ["-c", SPLIT.format(f"{scratch}/80000")],
    }
    for name in wanted or cases:
        seconds, megabytes = measure(cases[name])
        print(f"{name:22} {seconds:7.2f} s {megabytes:6.0f} MB", flush=True)


if __name__ == "__main__":
    main()
