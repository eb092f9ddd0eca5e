"""Other tools' float files, exported by mobileflower and, if .tflite, by ai-edge-quantizer.

    python benchmarks/importers.py CALIBRATION TEST RESULTS MODEL... [--peer ENVIRONMENT]

CALIBRATION is a folder of about 128 photos, and TEST one of others, which need no labels. Each
export is a process of its own, timed whole. "Changed" counts the TEST photos on which a file's
answer isn't the float file's. The peer is installed on first use.
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from exporters import PEERS, environment

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.devices.qemu.instructions import count_instructions
from mobileflower.formats.foreign import pixel_transform
from mobileflower.models.imported.model import ImportedModel
from mobileflower.models.opening import open_model


def timed(*command: object) -> str:
    def processor_time() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start, used = time.perf_counter(), processor_time()
    run = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if run.returncode:
        print(run.stderr.strip().splitlines()[-1], file=sys.stderr)
    return f"{time.perf_counter() - start:.1f} s | {processor_time() - used:.1f} s"


def by_peer(source: ImportedModel, file: Path, options: argparse.Namespace) -> str:
    photos = open_dataset(options.calibration).everything.photos
    matrix, offsets = pixel_transform(source.preprocessing)
    inputs = load_pixels(photos, source.preprocessing) @ matrix + offsets
    stored = file.with_suffix(".npy")
    np.save(stored, inputs.transpose(0, 3, 1, 2) if source.network.channels_first else inputs)
    python = environment("litert-torch", options.peer, options.results) / "python"
    return timed(python, PEERS / "with_ai_edge_quantizer.py", source.path, stored, file)


def instructions(file: Path, counter: str | None) -> str:
    if counter:
        return f"{int(subprocess.check_output([counter, file]).split()[0]) / 1e6:.1f}M"
    return f"{count_instructions(file) / 1e6:.1f}M"


def compare(model: Path, home: Path, options: argparse.Namespace) -> None:
    # First, so that a Keras file's time includes its conversion.
    ours = [sys.executable, "-m", "mobileflower", "export", model, "-o", home, "--overwrite"]
    times = {"mobileflower": timed(*ours, "--calibration", options.calibration)}
    files, source = {"mobileflower": home / "model.tflite"}, open_model(model)
    title = f"{model.parent.name}/{model.name}"
    if source.path.suffix == ".tflite":
        print(f"| {title} | float | | {instructions(source.path, options.counter)} | | | |")
    if model.suffix == ".tflite" and not options.no_peer:
        files["ai-edge-quantizer"] = home.with_suffix(".tflite")
        times["ai-edge-quantizer"] = by_peer(source, files["ai-edge-quantizer"], options)
    pixels = load_pixels(open_dataset(options.test).everything.photos, source.preprocessing)
    reference = source.probabilities(pixels).argmax(1)
    settings = {name: getattr(source.preprocessing, name) for name in ("mean", "std")}
    for name, file in files.items():
        if not file.exists():
            print(f"| {title} | {name} | failed | | | {times[name]} |", flush=True)
            continue
        made = open_model(file, **({} if name == "mobileflower" else settings))
        changed = 100 * np.mean(made.probabilities(pixels).argmax(1) != reference)
        cost = f"{instructions(file, options.counter)} | {made.structure().partitions}"
        print(f"| {title} | {name} | {changed:.2f}% | {cost} | {times[name]} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("calibration", "test", "results"):
        parser.add_argument(name, type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--peer", type=Path, help="an environment that has ai-edge-quantizer")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--counter", help="a program that prints a file's ARM instructions")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    print("| File | Exporter | Changed | ARM instructions | Partitions | Time | Processor time |")
    print("| --- " * 7 + "|")
    for model in options.models:
        home = options.results / f"{model.parent.name}-{model.name}".replace(".", "-")
        compare(model, home, options)


if __name__ == "__main__":
    main()
