"""How often the gate gives each verdict to files whose true loss is known.

    python benchmarks/gate_trials.py FOLDER/NETWORK.safetensors... --cache DIR

Each FOLDER is from checkpoints.py. A network is exported as it is, and then damaged in three ways,
each just enough to lose 3 points on a population of test photos. A trial draws photos from that
population, or from those that the head was fitted to, and gives the gate's statistics the files'
real answers on them.
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from mobileflower.data.labels.matching import relabelled
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.formats.description import Description
from mobileflower.formats.registry import FORMATS, open_exported
from mobileflower.gate.statistics import Evidence, judge
from mobileflower.gate.views import MOST_VIEWS, view
from mobileflower.graph import ops
from mobileflower.graph.importers.pytorch.capture import capture
from mobileflower.graph.passes.pipeline import simplify
from mobileflower.models.loading import load_classifier
from mobileflower.quantize.pipeline import finish, prepare

POPULATION, CALIBRATION, TRIALS = 1200, 64, 200
SEVERITIES = 2 ** np.linspace(0, 4, 65)


def coarse_activations(prepared, severity):
    def widened(name, chosen):
        op, steps = prepared.graph[name].op, chosen.quantization
        free = isinstance(op, ops.Conv) and op.bounds == ops.UNBOUNDED
        return replace(chosen, quantization=replace(steps, scale=steps.scale * severity**free))

    ranges = {name: widened(name, chosen) for name, chosen in prepared.ranges.items()}
    return finish(replace(prepared, ranges=ranges)).graph


def coarse_weights(graph, severity):
    def rounded(node):
        steps = np.round(node.op.integer.weight / severity) * severity
        integer = replace(node.op.integer, weight=steps.round().clip(-127, 127).astype(np.int8))
        return replace(node, op=replace(node.op, integer=integer))

    return graph.with_nodes(rounded(node) for node in graph if isinstance(node.op, ops.Conv))


def dull_calibration(graph, pixels, severity):
    return finish(prepare(graph, (128 + (pixels[:16] - 128.0) / severity).astype(np.uint8))).graph


def measure(checkpoint):
    """Labels, and each file's `[views, photos, classes]` answers: test photos, then fitted ones."""
    folder = checkpoint.parent
    model = load_classifier(checkpoint, labels=folder / "labels.txt")
    test = relabelled(open_dataset(folder / "test").everything, model.labels)
    test = test.subset(np.random.default_rng(0).permutation(len(test))[:POPULATION])
    fitted = open_dataset(folder / "calibration").everything.photos
    calibration = load_pixels(fitted[:CALIBRATION], model.preprocessing)
    pixels = load_pixels([*test.photos, *fitted[CALIBRATION:]], model.preprocessing)
    views = [view(pixels, number) for number in range(MOST_VIEWS)]

    def answers(graph, precision="int8", count=MOST_VIEWS):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.tflite")
            description = Description(model.arch, model.labels, model.preprocessing, precision)
            FORMATS["tflite"].write(graph, description, path)
            return np.stack([open_exported(path).probabilities(each) for each in views[:count]])

    graph = simplify(capture(model.module, model.preprocessing))
    good = finish(prepare(graph, calibration)).graph
    prepared = prepare(graph, calibration[:16])
    found = {
        "labels": test.labels,
        "float": answers(graph, "float32"),
        "as exported": answers(good),
    }
    for name, damaged in {
        "coarse activations": lambda severity: coarse_activations(prepared, severity),
        "coarse weights": lambda severity: coarse_weights(good, severity),
        "dull calibration": lambda severity: dull_calibration(graph, calibration, severity),
    }.items():
        low, high = 0, len(SEVERITIES) - 1
        while low + 1 < high:
            middle = (low + high) // 2
            enough = loss(found, answers(damaged(SEVERITIES[middle]), count=1)) >= 3
            low, high = (low, middle) if enough else (middle, high)
        found[name] = answers(damaged(SEVERITIES[high]))
    return found


def loss(found, answers):
    labels = found["labels"]
    before, after = (
        each[0, : len(labels)].argmax(1) == labels for each in (found["float"], answers)
    )
    return 100 * (before.mean() - after.mean())


def verdicts(found, answers, count, labelled, fitted):
    random, population = np.random.default_rng(0), len(found["labels"])
    pool = np.arange(population, answers.shape[1]) if fitted else np.arange(population)
    for _ in range(TRIALS):
        chosen = random.choice(pool, count, replace=False)
        labels = found["labels"][chosen] if labelled else None
        for views in range(1, MOST_VIEWS + 1):
            before, after = (each[:views, chosen] for each in (found["float"], answers))
            judgement = judge(Evidence(before, after, labels, familiar=fitted), 1)
            if not judgement.wants_views:
                break
        yield judgement.verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoints", nargs="+", type=Path)
    parser.add_argument("--cache", type=Path, required=True, help="where the answers are kept")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    arguments.cache.mkdir(parents=True, exist_ok=True)
    files = []
    for checkpoint in arguments.checkpoints:
        files.append(arguments.cache / f"{checkpoint.parent.name}-{checkpoint.stem}.npz")
        if not files[-1].exists():
            np.savez(files[-1], **measure(checkpoint))
    settings = {
        "30 fitted": (30, False, True),
        "60 unlabelled": (60, False, False),
        "60 labelled": (60, True, False),
        "200 labelled": (200, True, False),
    }
    print("| Photos, network | File | Loses |", " | ".join(settings), "|")
    totals = defaultdict(Counter)
    for file in files:
        found = dict(np.load(file))
        for name in list(found)[2:]:
            cells = []
            for setting, arguments in settings.items():
                counts = Counter(verdicts(found, found[name], *arguments))
                totals[name == "as exported", setting] += counts
                cells.append(shares(counts))
            print(
                f"| {file.stem} | {name} | {loss(found, found[name]):.1f} |", " | ".join(cells), "|"
            )
    for good in (True, False):
        cells = (shares(totals[good, setting]) for setting in settings)
        print(f"| all | {'as exported' if good else 'damaged'} | |", " | ".join(cells), "|")


def shares(counts):
    return " / ".join(
        f"{100 * counts[verdict] / counts.total():.0f}"
        for verdict in ("passed", "inconclusive", "failed")
    )


if __name__ == "__main__":
    main()
