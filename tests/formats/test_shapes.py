"""Every ending and kind of input, in all three formats, against the PyTorch model."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.formats.description import Description
from mobileflower.formats.registry import FORMATS, open_exported
from mobileflower.graph import ops
from mobileflower.graph.execution import probabilities
from mobileflower.graph.passes.pipeline import simplify
from mobileflower.graph.storage import load_graph, save_graph
from mobileflower.models.classifier import Classifier, normalised
from mobileflower.quantize.pipeline import quantize
from mobileflower.quantize.recovery.escalation import escalate
from mobileflower.quantize.synthesis import synthesise
from tests import networks

GREY = Preprocessing(24, (0.4,) * 3, (0.3,) * 3, channels="grey")
CASES = {
    "several labels": (Preprocessing(24), "sigmoid"),
    "none of these": (Preprocessing(24), "open"),
    "wide": (Preprocessing(20, width=34), "softmax"),
    "bgr": (Preprocessing(24, (0.2, 0.5, 0.7), channels="bgr"), "softmax"),
    "grey": (GREY, "softmax"),
}


def classifier(preprocessing, ending):
    stem = networks.unit(1 if preprocessing.channels == "grey" else 3, 8, 3, 2)
    pool = nn.MaxPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(8)
    module = nn.Sequential(stem, *pool, nn.Linear(8, 6 + (ending == "open")))
    networks.with_statistics(module, preprocessing)
    return Classifier(module, "test", tuple("abcdef"), preprocessing, ending=ending)


@pytest.mark.parametrize("case", CASES)
def test_every_format_gives_the_models_scores(case, tmp_path):
    preprocessing, ending = CASES[case]
    model = classifier(preprocessing, ending)
    pixels = networks.drawn_pixels(60, 0, preprocessing)
    save_graph(simplify(model.graph()), tmp_path / "graph")
    graph, expected = load_graph(tmp_path / "graph"), model.probabilities(pixels[48:])
    assert [type(node.op) for node in graph][:4] == [ops.Input, ops.Shift, ops.Conv, ops.MaxPool]
    for precision, written, limit in (
        ("float32", graph, 1e-3),
        ("int8", quantize(graph, pixels[:48]).graph, 0.15),
    ):
        for each in FORMATS.values():
            path = tmp_path / f"{precision}{each.suffix}"
            each.write(written, Description("test", model.labels, preprocessing, precision), path)
            file = open_exported(path)
            assert (file.ending, file.preprocessing) == (ending, preprocessing)
            error = np.abs(file.probabilities(pixels[48:]) - expected).mean()
            assert error < limit * expected.std(0).mean(), path.name
            assert file.structure().partitions in (1, None)


def test_a_network_gets_the_colours_that_it_was_trained_on():
    pixels = networks.drawn_pixels(1)
    grey = np.asarray(Image.fromarray(pixels[0]).convert("L")) / 255
    np.testing.assert_allclose(
        normalised(torch.tensor(pixels), GREY)[0, 0], (grey - 0.4) / 0.3, atol=0.01
    )
    blue = normalised(torch.tensor(pixels), CASES["bgr"][0])[0, 0]
    np.testing.assert_allclose(blue, (pixels[0, ..., 2] / 255 - 0.2) / 0.229, atol=1e-5)


def test_the_callers_gradient_mode_changes_nothing():
    pixels, results = networks.drawn_pixels(16), []
    for mode in (nullcontext, torch.no_grad, torch.inference_mode):
        torch.manual_seed(0)
        with mode():
            model = classifier(Preprocessing(24), "softmax")
            made = synthesise(model, count=8, steps=2)
            graph = escalate(simplify(model.graph()), np.concatenate([pixels, made]), pixels, 100)
            results.append(probabilities(graph.graph, pixels))
    np.testing.assert_allclose(results[1:], results[:1] * 2, atol=1e-6)
