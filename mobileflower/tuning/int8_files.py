"""A candidate as the int8 file that it would ship as."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mobileflower.data.photos.decoding import load_pixels, pixel_batches
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.formats.description import Description
from mobileflower.formats.registry import open_exported
from mobileflower.formats.tflite import writer as tflite
from mobileflower.graph.importers.pytorch.capture import UnsupportedOperator, capture
from mobileflower.graph.passes.pipeline import simplify
from mobileflower.models.classifier import Classifier
from mobileflower.quantize.pipeline import quantize
from mobileflower.training.scores import Scores, scores_of


@contextmanager
def int8_file(model: Classifier, calibration: PhotoSet) -> Iterator[Path]:
    try:
        graph = simplify(capture(model.module, model.preprocessing))
    except UnsupportedOperator as refusal:
        raise InputError(
            f"tune can't measure {model.arch}, because {refusal.cause}. Choose another --arch, or "
            "use train."
        ) from refusal
    graph = quantize(graph, load_pixels(calibration.photos, model.preprocessing)).graph
    with tempfile.TemporaryDirectory(prefix="mobileflower-") as folder:
        path = Path(folder, "model.tflite")
        tflite.write(
            graph, Description(model.arch, model.labels, model.preprocessing, "int8"), path
        )
        yield path


def int8_scores(file: Path, photos: PhotoSet) -> Scores:
    """On the real runtime."""
    model = open_exported(file)
    batches = pixel_batches(photos.photos, model.preprocessing)
    return scores_of(np.concatenate([model.probabilities(batch) for batch in batches]), photos)
