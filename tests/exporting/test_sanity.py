import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import mobileflower
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError
from mobileflower.exporting.photo_plan import without_labels
from mobileflower.exporting.sanity import _check_above_chance, check_model, check_settings
from mobileflower.models.checking.first_layer import FirstLayer
from mobileflower.models.classifier import Classifier, normalised
from mobileflower.models.importing.heads import GuessedActivation
from mobileflower.models.loading import load_classifier
from tests import support

UNIT = {"mean": (0, 0, 0), "std": (1, 1, 1)}


@pytest.fixture(scope="module")
def photos(photo_folder):
    return open_dataset(photo_folder).everything


def trained(photos, **settings):
    """Its BatchNorm follows the photos."""
    preprocessing = replace(Preprocessing(32), **settings)
    inputs = normalised(torch.tensor(load_pixels(photos.photos, preprocessing)), preprocessing)
    stem = nn.Conv2d(inputs.shape[1], 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()
    module = nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3))
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(60):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(inputs), torch.tensor(photos.labels)).backward()
        optimiser.step()
    torch.optim.swa_utils.update_bn([inputs], module)
    return module.eval()


def check(module, photos, calibration=None, **options):
    model = load_classifier(module, support.CLASSES, size=32, **options)
    pixels = load_pixels(photos.photos, model.preprocessing)
    answers = model.probabilities(pixels)
    check_model(model, options, photos, answers, pixels if calibration is None else calibration)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    ("settings", "advice"),
    [(UNIT, "--mean 0 0 0 --std 1 1 1"), ({"channels": "bgr"}, "--channels bgr")],
)
def test_wrong_settings_stop_and_the_right_ones_pass(photos, settings, advice, labelled):
    module = trained(photos, **settings)
    photos = photos if labelled else without_labels(photos)
    with pytest.raises(InputError, match=f"Pass {advice},"):
        check(module, photos)
    check(module, photos, **settings)


def test_labels_overrule_a_typed_mean_but_the_batchnorm_alone_does_not(photos):
    module, typed = trained(photos, **UNIT), {"mean": (0, 1, 1), "std": (1, 1, 1)}
    with pytest.raises(InputError, match="your settings"):
        check(module, photos, **typed)
    check(module, without_labels(photos), **typed)


def test_right_settings_cost_no_forward_pass_when_the_model_is_right(photos, tiny_module):
    model = load_classifier(tiny_module, support.CLASSES, size=32)
    model.probabilities = None
    check_model(model, {}, photos, np.eye(3, dtype=np.float32)[photos.labels])


class NeedsItsSize(nn.Module):
    """Gives its classes in another order at any size but 64."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, photos):
        logits = self.network(nn.functional.interpolate(photos, 32, mode="area"))
        return logits if photos.shape[2] == 64 else logits.roll(1, 1)


def test_an_assumed_size_is_tested(photos, tiny_module):
    model = load_classifier(NeedsItsSize(tiny_module), support.CLASSES)
    model, photos = replace(model, assumed=frozenset({"size"})), photos.subset(range(0, 90, 6))
    answers = model.probabilities(load_pixels(photos.photos, model.preprocessing))
    with pytest.raises(InputError, match="Pass --size 64"):
        check_settings(model, {}, photos, answers)


def test_a_guessed_activation_is_tested(photos, tiny_module):
    # Only negative values carry the answer.
    lower = nn.Linear(3, 3)
    lower.weight.data, lower.bias.data = torch.eye(3), torch.full([3], -100.0)
    with pytest.raises(InputError, match="--activation none"):
        check(nn.Sequential(tiny_module, lower, GuessedActivation("relu")), photos)


@pytest.mark.parametrize("channels", ["rgb", "bgr", "grey"])
def test_the_first_batchnorm_gives_back_the_training_photos_statistics(photos, channels):
    settings = {"channels": channels, "mean": (0.5,) * 3, "std": (0.3,) * 3}
    preprocessing = Preprocessing(32, **settings)
    model = Classifier(trained(photos, **settings), "tiny", support.CLASSES, preprocessing)
    pixels = load_pixels(photos.photos, preprocessing)
    reading = FirstLayer.of(model, pixels).reading(preprocessing)
    np.testing.assert_allclose(reading.contrast, 1, atol=0.05)
    np.testing.assert_allclose(reading.colour, pixels.mean((0, 1, 2)) / 255, atol=0.01)


@pytest.mark.parametrize("batchnorm", [True, False])
def test_dark_calibration_photos_are_refused(photo_folder, tiny_module, tmp_path, batchnorm):
    for path in photo_folder.glob("*/*.jpg"):
        dark = Image.open(path).point(lambda level: level * 0.06)
        dark.save(tmp_path / f"{path.parent.name}{path.stem}.png")
    module = copy.deepcopy(tiny_module)
    if not batchnorm:
        module[0] = nn.Sequential(nn.utils.fuse_conv_bn_eval(*module[0][:2]), nn.ReLU6())
    with pytest.raises(InputError, match="calibration photos are dark"):
        mobileflower.export(module, size=32, calibration=tmp_path, out=tmp_path / "out")


def test_dark_photos_suit_a_network_that_was_trained_on_them(photos):
    module, preprocessing = trained(photos), Preprocessing(32)
    dark = load_pixels(photos.photos, preprocessing) // 8
    module[0].padding_mode = "replicate"
    torch.optim.swa_utils.update_bn([normalised(torch.tensor(dark), preprocessing)], module)
    check(module, without_labels(photos), dark)


def test_grey_photos_are_refused_unless_the_model_is_at_home_or_the_gate_can_tell(
    photos, tiny_module, tmp_path
):
    model = replace(load_classifier(tiny_module, support.CLASSES, size=32), assumed=frozenset())
    grey = load_pixels(photos.photos, model.preprocessing)[..., :1].repeat(3, -1)
    unsure = np.full((len(photos), 3), 1 / 3, np.float32)
    check_model(model, {}, without_labels(photos), unsure, grey)
    Image.fromarray(grey[0]).save(tmp_path / "grey.png")
    photos = replace(photos, photos=(Photo(tmp_path / "grey.png", "grey.png", 0),))
    with pytest.raises(InputError, match="no colour"):
        check_model(model, {}, photos, np.eye(3, dtype=np.float32)[2:], grey)
    check_model(model, {}, photos, np.eye(3, dtype=np.float32)[:1], grey)


def above_chance(labels, answers):
    photos = tuple(Photo(Path(f"{n}.jpg"), f"{n}.jpg", label) for n, label in enumerate(labels))
    _check_above_chance(np.eye(3)[answers], PhotoSet(photos, ("a", "b", "c"), "photos"))


def test_one_answer_for_everything_is_refused_unless_the_photos_are_nearly_one_class():
    with pytest.raises(InputError, match="--mean and --std"):
        above_chance([0] * 14 + [1] * 4 + [2] * 4, [0] * 22)
    above_chance([0] * 21 + [1], [0] * 22)
