"""A run folder of each version exports with the scores that it was made with."""

from pathlib import Path

import numpy as np

from mobileflower.formats.description import Description
from mobileflower.formats.registry import FORMATS, open_exported
from mobileflower.graph.passes.pipeline import simplify
from mobileflower.models.runs import load_run
from tests import networks

STORED = Path(__file__).parents[1] / "stored"


def exported_scores(name, folder):
    """For a flower of each class, and then a black frame."""
    run, path = load_run(STORED / name), folder / "model.tflite"
    description = Description(run.arch, run.labels, run.preprocessing, "float32")
    FORMATS["tflite"].write(simplify(run.graph()), description, path)
    flowers, file = networks.drawn_pixels(3, 0, run.preprocessing), open_exported(path)
    return file.ending, file.probabilities(np.concatenate([flowers, flowers[:1] * 0]))


def test_a_run_of_version_1_still_ends_in_a_softmax(tmp_path):
    ending, scores = exported_scores("run-1", tmp_path)
    assert (ending, scores[:3].argmax(1).tolist()) == ("softmax", [0, 1, 2])
    np.testing.assert_allclose(scores.sum(1), 1, atol=1e-5)


def test_a_run_of_version_2_keeps_its_none_of_these(tmp_path):
    ending, scores = exported_scores("run-2", tmp_path)
    expected = [[0.999, 0, 0], [0.011, 0.961, 0.026], [0.022, 0.013, 0.963], [0, 0, 0]]
    assert ending == "open"
    np.testing.assert_allclose(scores, expected, atol=2e-3)
