import copy

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.formats.registry import open_exported
from mobileflower.models.classifier import Classifier
from mobileflower.scoring.cost import cost_of_classifier
from mobileflower.scoring.drawing import picture
from mobileflower.scoring.explanations import explain
from tests.colour_models import write_colour_model
from tests.support import CLASSES

BLUE = CLASSES.index("cornflower")


def blue_at_top_right():
    pixels = np.full((32, 32, 3), (60, 110, 50), np.uint8)
    pixels[3:13, 19:29] = (30, 80, 230)
    pixels[19:29, 3:13] = (230, 30, 50)
    return pixels


def hottest_quarter(heat):
    quarters = heat.reshape(2, len(heat) // 2, 2, -1).mean((1, 3))
    return np.unravel_index(quarters.argmax(), (2, 2))


@pytest.mark.parametrize(("output", "quarter"), [(BLUE, (0, 1)), (CLASSES.index("poppy"), (1, 0))])
def test_grad_cam_points_at_the_class_asked_about(tiny_module, output, quarter):
    frozen = copy.deepcopy(tiny_module).requires_grad_(False)
    found = explain(Classifier(frozen, "", CLASSES, Preprocessing(32)), blue_at_top_right(), output)
    assert (found.method, hottest_quarter(found.heat)) == ("Grad-CAM", quarter)


def test_a_wide_photo_is_explained_and_counted_by_a_grey_or_a_colour_model(tiny_module, tmp_path):
    pixels = np.asarray(Image.fromarray(blue_at_top_right()).resize((64, 32)))
    wide = Classifier(tiny_module, "", CLASSES, Preprocessing(32, width=64))
    with torch.inference_mode():
        found = explain(wide, pixels, BLUE)
    assert (found.heat.shape, hottest_quarter(found.heat)) == ((8, 16), (0, 1))

    path = write_colour_model(tmp_path / "wide.tflite", ending="sigmoid", shape=(32, 64))
    assert hottest_quarter(explain(open_exported(path), pixels, BLUE).heat) == (0, 1)

    layers = nn.Conv2d(1, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    grey = Classifier(
        nn.Sequential(*layers), "", CLASSES, Preprocessing(32, width=64, channels="grey")
    )
    assert explain(grey, pixels, BLUE).method == "Grad-CAM"
    assert cost_of_classifier(grey).macs == 3 * 32 * 64


def test_an_exported_file_is_explained_by_occlusion(export_folder):
    found = explain(open_exported(export_folder / "model.tflite"), blue_at_top_right(), BLUE)
    assert (found.method, hottest_quarter(found.heat)) == ("occlusion", (0, 1))


def test_a_models_own_mask_is_drawn_over_the_part_that_it_saw(tiny_module):
    masked = copy.deepcopy(tiny_module)
    masked.mask = lambda inputs: inputs[:, 2, 8::16, 8::16] > 1
    cropping = Preprocessing(32, resize="crop")
    found = explain(Classifier(masked, "", CLASSES, cropping), blue_at_top_right(), BLUE)
    assert (found.method, found.heat.tolist()) == ("SCDA mask", [[0, 1], [0, 0]])

    drawn = np.asarray(picture(Image.new("RGB", (600, 200), "white"), [], cropping, found))
    assert drawn[-150, [100, 190, 290, 380], 0].tolist() == [24, 63, 255, 24]
