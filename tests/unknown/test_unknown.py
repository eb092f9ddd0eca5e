""" "None of these" and calibrated scores, from fitting to the int8 files."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.data.splits import split
from mobileflower.errors import InputError
from mobileflower.formats.description import Description
from mobileflower.formats.registry import FORMATS, open_exported
from mobileflower.graph.passes.pipeline import simplify
from mobileflower.models.classifier import Classifier
from mobileflower.quantize.pipeline import quantize
from mobileflower.training.hardware import Hardware
from mobileflower.training.unknown.detecting import Unwanted, fit_detector
from mobileflower.training.unknown.finishing import finished, fit_temperature
from mobileflower.training.unknown.frames import empty_frames
from tests import networks, support

PREPROCESSING, CPU = Preprocessing(32), Hardware(torch.device("cpu"))
OWN = networks.drawn_pixels(120, 2000, PREPROCESSING)


def stripes(count, seed):
    random = np.random.default_rng(seed)
    rows = random.integers(0, 256, (count, 8, 1, 3), dtype=np.uint8)
    return rows.repeat(4, 1).repeat(32, 2)


def turned_away(model, pixels):
    return (model.probabilities(pixels).sum(1) < 0.5).mean()


@pytest.fixture(autouse=True, scope="module")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOBILEFLOWER_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def plain():
    torch.manual_seed(0)
    body = networks.unit(3, 16, 3, 2), networks.unit(16, 96, 3, 2)
    # Bounded, since a trained network's features are about as long for every photo.
    last = networks.unit(96, 256, activation=lambda: nn.Hardtanh(0, 2))
    pooled = nn.AdaptiveAvgPool2d(1), last, nn.Flatten()
    module = nn.Sequential(*body, *pooled, nn.Linear(256, 3))
    networks.with_statistics(module, PREPROCESSING)
    return Classifier(module, "test", support.CLASSES, PREPROCESSING)


@pytest.fixture(scope="module")
def parts(photo_folder):
    return split(open_dataset(photo_folder).everything, (3, 1), seed=0)


@pytest.fixture(scope="module")
def model(plain, parts):
    return finished(plain, *parts, CPU)


def test_it_keeps_its_own_photos_and_turns_away_the_rest(plain, model):
    assert turned_away(model, OWN) <= 0.1
    assert turned_away(model, stripes(60, 0)) >= 0.95
    blank, dark, blurred = (empty_frames(OWN[:90], seed=1)[kind::3] for kind in range(3))
    assert min(turned_away(model, blank), turned_away(model, dark)) >= 0.9
    # Drawn flowers have little detail for a blur to remove.
    assert turned_away(model, blurred) >= 0.4
    before, after = plain.probabilities(OWN), model.probabilities(OWN)
    np.testing.assert_array_equal(before.argsort(), after.argsort())
    np.testing.assert_allclose(before.sum(1), 1, atol=1e-5)


def test_every_int8_file_agrees_though_calibration_saw_nothing_to_turn_away(model, tmp_path):
    sure = OWN[model.probabilities(OWN).sum(1) > 0.998]
    graph = quantize(simplify(model.graph()), sure[:48]).graph
    pixels = np.concatenate([OWN, stripes(40, 1), empty_frames(OWN[:39], seed=2)])
    expected = model.probabilities(pixels).sum(1)
    for each in FORMATS.values():
        path = tmp_path / each.file_name
        each.write(graph, Description("test", model.labels, PREPROCESSING, "int8"), path)
        file = open_exported(path)
        known = file.probabilities(pixels).sum(1)
        assert ((known < 0.5) != (expected < 0.5)).mean() <= 0.05, each.target
        assert np.median(known[len(OWN) :]) < 0.01 and np.median(known[: len(OWN)]) > 0.99
        assert file.structure().partitions in (1, None)


def test_others_turn_away_what_distance_alone_lets_through(plain, parts, tmp_path):
    def paled(pixels):
        return (pixels * 0.85 + 35).astype(np.uint8)

    for number, pixels in enumerate(paled(networks.drawn_pixels(30, 3000, PREPROCESSING))):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    others = open_dataset(tmp_path).everything.photos
    lenient = finished(plain, *parts, CPU, kept=1 - 1e-15)
    taught = finished(plain, *parts, CPU, others, kept=1 - 1e-15)
    assert turned_away(lenient, paled(OWN)) < 0.5 < 0.9 <= turned_away(taught, paled(OWN))
    assert turned_away(taught, OWN) <= 0.05
    with pytest.raises(InputError, match="at least 8"):
        finished(plain, *parts, CPU, others[:3])


def test_it_needs_no_validation_photos(plain, parts):
    model = finished(plain, parts[0], parts[1].subset([]), CPU)
    assert turned_away(model, OWN) <= 0.05 and turned_away(model, stripes(60, 0)) >= 0.9


@settings(max_examples=6)
@given(st.integers(0, 999), st.sampled_from([1.0, 1.5]))
def test_the_threshold_follows_new_photos_and_not_the_training_ones(seed, looser):
    torch.manual_seed(seed)
    mix = torch.rand(6, 64)

    def photos(count, noise):
        return torch.rand(count, 6) @ mix + 0.2 * noise * torch.randn(count, 64)

    frames = [Unwanted(torch.randn(40, 64), 0.998)]
    detector = fit_detector(photos(400, 1), photos(200, looser), frames, 16, kept=0.95)
    assert 0.9 < (detector(photos(2000, looser)) > 0).float().mean() < 0.99


@pytest.mark.parametrize("temperature", [0.5, 3])
def test_the_temperature_undoes_a_wrong_confidence(temperature):
    true = 2 * torch.randn(4000, 5)
    labels = true.softmax(1).multinomial(1)[:, 0]
    assert fit_temperature(true * temperature, labels) == pytest.approx(temperature, rel=0.08)
