"""The figures that the headline rests on, measured on inputs that every installation has.

After replacing the built-in model, or changing the quantizer on purpose, renew the reference and
read its diff before you commit it:

    python -m tests.headline.figures
"""

import json
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn.datasets import load_sample_images

import mobileflower
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.formats.description import Description
from mobileflower.formats.registry import FORMATS, open_exported
from mobileflower.graph.importers.pytorch.capture import capture
from mobileflower.graph.passes.pipeline import simplify
from mobileflower.models.architectures.catalogue import build
from mobileflower.models.classifier import Classifier
from mobileflower.models.runs import BUILTIN, load_run
from mobileflower.quantize.pipeline import quantize
from tests.support import draw_flower

REFERENCE = Path(__file__).with_name("reference.json")
# One with ReLU6, and one with hard-swish that the stock exporters ruin.
PRETRAINED = ("mobilenet_v2", "mobilenet_v3_small")


@cache
def real_photos():
    """A temple and a dahlia from scikit-learn (CC BY 2.0), and a portrait from Matplotlib."""
    temple, dahlia = map(Image.fromarray, load_sample_images().images)
    portrait = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False))
    return {"dahlia": dahlia, "temple": temple, "portrait": portrait}


def views(count, seed, preprocessing):
    """Seeded crops and turns of the real photos, with a drawn flower for every fourth."""
    random, made = np.random.default_rng(seed), []
    for number in range(count):
        photo = [*real_photos().values(), draw_flower(number % 3, 1000 * seed + number)][number % 4]
        side = random.uniform(0.35, 1) * min(photo.size)
        left, top = (random.uniform(0, length - side) for length in photo.size)
        view = photo.crop((left, top, left + side, top + side)).rotate(90 * random.integers(4))
        made.append(preprocessing.fit(view))
    return np.stack(made)


def distance(model, path, pixels):
    """The percent of probability that the file moves to other classes, over the photos."""
    moved = open_exported(path).probabilities(pixels) - model.probabilities(pixels)
    return round(50 * float(np.abs(moved).sum(1).mean()), 2)


def pretrained_distances(arch, folder):
    """For each format, the int8 file of an ImageNet network against the float one."""
    preprocessing, labels = Preprocessing(128), tuple(map(str, range(1000)))
    model = Classifier(build(arch, 1000, pretrained=True), arch, labels, preprocessing)
    graph = simplify(capture(model.module, preprocessing))
    graph = quantize(graph, views(96, 0, preprocessing)).graph
    unseen, distances = views(64, 1, preprocessing), {}
    for target, each in FORMATS.items():
        path = folder / each.file_name
        each.write(graph, Description(arch, labels, preprocessing, "int8"), path)
        distances[target] = distance(model, path, unseen)
    return distances


def builtin_answers():
    """The built-in model's three best scores for each real photo."""
    model, answers = load_run(BUILTIN), {}
    for name, photo in real_photos().items():
        (scores,) = model.probabilities(model.preprocessing.fit(photo)[None])
        answers[name] = {
            model.labels[i]: round(float(scores[i]), 4) for i in (-scores).argsort()[:3]
        }
    return answers


def builtin_distance(folder):
    """The file that `mobileflower export` makes with no arguments, against the float model."""
    mobileflower.export(out=folder / "out")
    model = load_run(BUILTIN)
    return distance(model, folder / "out/model.tflite", views(64, 1, model.preprocessing))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        figures = {
            "builtin_answers": builtin_answers(),
            "builtin_distance": builtin_distance(Path(scratch)),
            **{arch: pretrained_distances(arch, Path(scratch)) for arch in PRETRAINED},
        }
    REFERENCE.write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")
