"""How a run's int8 file treats its own held-out photos and others, and what that costs.

    python benchmarks/none_of_these.py RUN OTHERS... [--instructions]

Each of OTHERS is a folder of photos that show none of the run's classes, and that it never saw.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.devices.qemu.instructions import count_instructions
from mobileflower.formats.description import Description
from mobileflower.formats.registry import FORMATS, open_exported
from mobileflower.graph.graph import Graph
from mobileflower.graph.passes.pipeline import simplify
from mobileflower.memory import keep_freed_memory
from mobileflower.models.runs import load_run
from mobileflower.quantize.pipeline import quantize
from mobileflower.scoring.metrics import calibration_error
from mobileflower.training.unknown.frames import empty_frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("others", type=Path, nargs="+")
    parser.add_argument("--instructions", action="store_true", help="count them, under QEMU")
    options = parser.parse_args()
    keep_freed_memory()
    run = load_run(options.run)

    def pixels(photos):
        return load_pixels(photos, run.preprocessing)

    graph = quantize(simplify(run.graph()), pixels(run.calibration.photos[:128])).graph
    closed = Graph(graph).ending_at(graph.output.inputs[0])
    description = Description(run.arch, run.labels, run.preprocessing, "int8", "open")
    with tempfile.TemporaryDirectory() as scratch:
        path, without = Path(scratch, "open.tflite"), Path(scratch, "closed.tflite")
        FORMATS["tflite"].write(graph, description, path)
        FORMATS["tflite"].write(closed, replace(description, ending="softmax"), without)
        file, own = open_exported(path), pixels(run.held_out.photos)
        scores = file.probabilities(own)
        right, kept = scores.argmax(1) == run.held_out.labels, scores.sum(1) >= 0.5
        print(f"{len(own)} held-out photos: top-1 {right.mean():.1%}, kept {kept.mean():.1%}")
        print(f"Calibration error: {calibration_error(scores.max(1), right):.3f}")
        unwanted = {"blank, dark and blurred frames": empty_frames(own[:90], seed=1)}
        unwanted |= {f.name: pixels(open_dataset(f).everything.photos) for f in options.others}
        for name, photos in unwanted.items():
            away = (file.probabilities(photos).sum(1) < 0.5).mean()
            print(f"Turned away {away:.1%} of {len(photos)}: {name}")
        print(f"File: {path.stat().st_size / without.stat().st_size - 1:+.1%}")
        if options.instructions:
            print(
                f"Instructions: {count_instructions(path) / count_instructions(without) - 1:+.2%}"
            )


if __name__ == "__main__":
    main()
