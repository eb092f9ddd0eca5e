"""The app's resize: its time beside an earlier release's, and the answers that it changes.

    python benchmarks/resizing.py speed
    python benchmarks/resizing.py full|large|yuv DATA MODEL_FILE... [--photos N]

The photos go to the app at their full size, as simulated 12-megapixel ones, or as 640x480 YUV
frames. The models must never have trained on them. It needs a JDK and this repository's history.
"""

import argparse
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from mobileflower.data.labels.matching import relabelled
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import open_photo
from mobileflower.data.splits import balanced_sample
from mobileflower.formats.registry import open_exported

ROOT = Path(__file__).parent.parent
FIRST_RELEASE = "0df3d42"
LARGE = (4032, 3024)
# Each doubling of a natural photo's resolution adds about as much detail as the last one did. A
# 12-megapixel photo is about three doublings above these photos.
DOUBLINGS, SENSOR_NOISE = 3, 3


def compiled(folder: Path) -> list[str | Path]:
    """The command that runs `app/Resizing.java`."""
    for name in ("PixelSource", "PixelResizer", "FrameSource"):
        path = f"android_assets/java/{name}.java.jinja"
        texts = {"current": (ROOT / path).read_text("utf-8")}
        if name != "FrameSource":
            show = ["git", "-C", ROOT, "show", f"{FIRST_RELEASE}:{path}"]
            texts["earlier"] = subprocess.check_output(show, text=True)
        for package, text in texts.items():
            (folder / package).mkdir(exist_ok=True)
            (folder / package / f"{name}.java").write_text(text.replace("{{ package }}", package))
    sources = [*folder.rglob("*.java"), ROOT / "benchmarks/app/Resizing.java"]
    subprocess.run(["javac", "-d", folder, *sources], check=True)
    return ["java", "-XX:+UseSerialGC", "-cp", folder, "Resizing"]


@cache
def grain() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(LARGE[::-1], np.float32)


def twelve_megapixels(image: Image.Image) -> Image.Image:
    """The photo enlarged, with detail in single pixels wherever it had fine detail of its own."""
    grey = image.convert("L")
    halved = grey.reduce(2).resize(grey.size, Image.Resampling.BICUBIC)
    finest = np.asarray(grey, np.float32) - np.asarray(halved)
    spread = np.sqrt(DOUBLINGS * finest**2 + SENSOR_NOISE**2)
    detail = np.asarray(Image.fromarray(spread).resize(LARGE, Image.Resampling.NEAREST)) * grain()
    detail += 128.5
    added = Image.fromarray(detail).convert("L").convert("RGB")
    return ImageChops.add(image.resize(LARGE, Image.Resampling.BILINEAR), added, offset=-128)


def case(kind: str, image: Image.Image) -> tuple[Image.Image, bytes]:
    """One way that a photo reaches the app: the image, and what `Resizing.java` reads."""
    if kind == "yuv":
        frame = image.resize((640, 480), Image.Resampling.LANCZOS)
        luma, *chroma = frame.convert("YCbCr").split()
        planes = luma.tobytes() + b"".join(plane.reduce(2).tobytes() for plane in chroma)
        return frame, struct.pack(">?ii", True, *frame.size) + planes
    if kind == "large":
        image = twelve_megapixels(image)
    return image, struct.pack(">?ii", False, *image.size) + image.tobytes("raw", "BGRX")


def answers(java: list[str | Path], kind: str, data: Path, files: list[Path], count: int) -> None:
    models = [open_exported(file, threads=1) for file in files]
    [((height, width), resize, labels)] = {
        (model.preprocessing.shape, model.preprocessing.resize, model.labels) for model in models
    }
    photos = balanced_sample(relabelled(open_dataset(data).everything, labels), count).photos
    command = [*java, str(width), str(height), str(resize == "crop")]
    given, errors = [], []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as app:
        for photo in photos:
            image, message = case(kind, open_photo(photo))
            app.stdin.write(message)
            app.stdin.flush()
            expected = models[0].preprocessing.fit(image)
            resized = np.frombuffer(app.stdout.read(expected.size), np.uint8)
            both = np.stack([expected, resized.reshape(expected.shape)])
            errors.append(np.abs(both[0].astype(int) - both[1]).mean())
            given.append([model.probabilities(both).argmax(1) for model in models])
    truth = np.array([photo.label for photo in photos])
    print(f"{kind}: {len(truth):,} photos, whose pixels differ by {np.mean(errors):.2f} levels")
    for file, (python, in_app) in zip(files, np.transpose(given, (1, 2, 0)), strict=True):
        print(
            f"{file}: top-1 {np.mean(python == truth):.2%} in Python and "
            f"{np.mean(in_app == truth):.2%} in the app; {np.sum(python != in_app)} answers change"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["speed", "full", "large", "yuv"])
    parser.add_argument("paths", type=Path, nargs="*")
    parser.add_argument("--photos", type=int, default=1000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        java = compiled(Path(scratch))
        if given.measure == "speed":
            subprocess.run(java, check=True)
        else:
            answers(java, given.measure, given.paths[0], given.paths[1:], given.photos)


if __name__ == "__main__":
    main()
