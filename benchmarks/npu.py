"""mobileflower beside the stock 8-bit quantizers for the NPU, on Qualcomm's simulator.

    python -m benchmarks.npu MODEL CALIBRATION TEST RESULTS [--photos N] [--pool N]

MODEL is a checkpoint, a run folder or "builtin". Each exporter is a process of its own, timed
whole, from the float model to a compiled file. RESULTS keeps the files and answers, so a second
run with more photos simulates only those.

The simulator takes about a second for a photo, and answers change almost only near a tie. So it
is given the --photos on which the float model is least sure, out of a random --pool from TEST.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.devices.npu import native
from mobileflower.devices.npu.process import QnnProcess, qnn_environment
from mobileflower.models.classifier import normalised
from mobileflower.models.loading import load_classifier

EXPORTERS = {"executorch": "model.pte", "onnxruntime": "model.onnx", "mobileflower": "model.pte"}


def make(exporter: str, options: argparse.Namespace) -> dict:
    home = options.results / exporter
    record = home / "figures.json"
    if not record.exists():
        home.mkdir(exist_ok=True)
        command = [sys.executable, "-m", "benchmarks.npu_exporters", exporter]
        command += [options.model, options.calibration, home]
        with (home / "log").open("w") as log:
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=log, stderr=log, env=qnn_environment())
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{exporter} failed; see {home / 'log'}")
        times = {"seconds": time.perf_counter() - start, "cpu": usage.ru_utime + usage.ru_stime}
        record.write_text(json.dumps({"cycles": int((home / "cycles").read_text()), **times}))
    return json.loads(record.read_text())


def answers(exporter: str, home: Path, inputs: np.ndarray) -> np.ndarray:
    kept = home / "answers.npy"
    known = list(np.load(kept)) if kept.exists() else []
    file = home / EXPORTERS[exporter]
    if len(known) < len(inputs):
        with QnnProcess() as qnn:
            if file.suffix == ".pte":
                qnn.call(native.load_pte, file)
            else:
                qnn.call(native.load_onnx, file, {"soc_model": "52"})
            for photo in inputs[len(known) :]:
                known.append(qnn.call(native.classify, photo)[0])
                np.save(kept, known)
    return np.array(known[: len(inputs)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    for name in ("calibration", "test", "results"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--photos", type=int, default=100, help="0 only makes the files")
    parser.add_argument("--pool", type=int, default=600)
    parser.add_argument("--exporter", nargs="+", choices=EXPORTERS, default=list(EXPORTERS))
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    rows = {exporter: make(exporter, options) for exporter in options.exporter}
    if options.photos:
        model = load_classifier(None if options.model == "builtin" else options.model)
        photos = open_dataset(options.test).everything.photos
        pool = np.random.default_rng(0).permutation(len(photos))[: options.pool]
        pixels = load_pixels([photos[number] for number in pool], model.preprocessing)
        if not (kept := options.results / f"float-{options.pool}.npy").exists():
            np.save(kept, model.probabilities(pixels))
        reference = np.load(kept)
        second, best = np.sort(reference)[:, -2:].T
        closest = np.argsort(-second / best, kind="stable")[: options.photos]
        pixels, expected = pixels[closest], reference[closest].argmax(1)
        real = normalised(torch.tensor(pixels), model.preprocessing).permute(0, 2, 3, 1).numpy()
        for exporter, row in rows.items():
            inputs = pixels if exporter == "mobileflower" else np.ascontiguousarray(real)
            found = answers(exporter, options.results / exporter, inputs).argmax(1)
            row["changed"] = f"{np.sum(found != expected)} of {len(expected)}"
    for exporter, row in rows.items():
        print(
            f"{exporter:13} changed {row.get('changed', '-'):11} {row['cycles']:9,} cycles  "
            f"{row['seconds']:5.1f} s, {row['cpu']:5.1f} s of CPU"
        )


if __name__ == "__main__":
    main()
