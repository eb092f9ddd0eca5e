"""Networks outside our operator set, and .onnx files, on each converter's real program."""

import copy
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import mobileflower
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.exporting.fallback.onnx2tf import REQUIREMENT
from mobileflower.exporting.fallback.source import load_onnx_model
from mobileflower.formats.registry import open_exported
from mobileflower.formats.tflite.file import TfliteFile
from mobileflower.gate.statistics import likely_drop
from tests import networks, support

PREPROCESSING = Preprocessing(32)
PIXELS = networks.drawn_pixels(9, 700, PREPROCESSING)
pytestmark = pytest.mark.filterwarnings("ignore")


def _attend(maps, norm, mix):
    tokens = maps.flatten(2).transpose(1, 2)
    keys = norm(tokens)
    attended = (keys @ keys.transpose(1, 2) / 4).softmax(-1) @ nn.functional.gelu(mix(keys))
    return (tokens + attended / 20).transpose(1, 2).reshape(maps.shape)


@pytest.fixture(scope="module")
def unusual(tiny_module):
    """The tiny classifier, with the layers of ConvNeXt and ViT in its middle."""
    torch.manual_seed(0)
    layers = list(copy.deepcopy(tiny_module))
    attention = networks.Apply(_attend, nn.LayerNorm(16), nn.Linear(16, 16))
    return nn.Sequential(*layers[:3], attention, *layers[3:]).eval()


@pytest.fixture(scope="module")
def onnx2tf():
    with pytest.MonkeyPatch.context() as patch:
        if not shutil.which("onnx2tf"):
            # uv finds or downloads a Python, but can't see those that pyenv hasn't selected.
            python = next(Path.home().glob(".pyenv/versions/3.13*/bin/python"), "3.13")
            folder = support.separate_python("onnx2tf", REQUIREMENT, python=python).parent
            patch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{folder}")
        yield


def as_onnx(module, path, shape=(1, 3, 32, 32), **options):
    torch.onnx.export(module, (torch.zeros(shape),), path, **options)
    return path


def keras_like(module, path):
    """Channels last, any batch, a softmax at the end, and the names that we use ourselves."""
    whole = networks.Apply(lambda x, f: f(x.permute(0, 3, 1, 2)).softmax(1), module).eval()
    names = {"input_names": ["image"], "output_names": ["probabilities"], "opset_version": 12}
    return as_onnx(whole, path, (1, 32, 32, 3), dynamic_axes={"image": {0: "N"}}, **names)


def assert_exported(report, out, module, route):
    (file,) = report.files
    assert route in file.route and report.verdict != "failed"
    model = open_exported(out / file.file)
    assert (model.labels, model.preprocessing) == (support.CLASSES, PREPROCESSING)
    expected = networks.probabilities_of(module, PIXELS, PREPROCESSING)
    np.testing.assert_allclose(model.probabilities(PIXELS), expected, atol=0.1)


def test_an_unusual_network_reaches_onnx_and_verifies(unusual, photo_folder, tmp_path):
    out = tmp_path / "out"
    report = mobileflower.export(
        unusual, targets="onnx", calibration=photo_folder, size=32, out=out
    )
    assert_exported(report, out, unusual, "ONNX Runtime's quantizer")
    others = support.draw_class_folders(tmp_path / "others", 4, first_seed=900)
    assert support.cli("verify", out, "--data", others).exit_code == 0


def test_an_onnx_model_of_either_layout_keeps_its_answers(tiny_module, photo_folder, tmp_path):
    expected = networks.probabilities_of(tiny_module, PIXELS, PREPROCESSING)
    for make in (as_onnx, keras_like):
        path = make(tiny_module, tmp_path / "model.onnx")
        np.testing.assert_allclose(load_onnx_model(path).probabilities(PIXELS), expected, atol=1e-5)
    out = tmp_path / "out"
    report = mobileflower.export(path, targets="onnx", calibration=photo_folder, out=out)
    assert_exported(report, out, tiny_module, "ONNX Runtime's quantizer")


def test_unfit_onnx_models_are_refused(tiny_module, tmp_path):
    path = tmp_path / "model.onnx"
    cases = [
        (lambda: path.write_bytes(as_onnx(tiny_module, path).read_bytes()[:900]), "cut short"),
        (lambda: path.write_bytes(b""), "cut short"),
        (lambda: as_onnx(nn.Conv2d(1, 2, 3), path, (1, 1, 32, 32)), "RGB"),
        (lambda: as_onnx(tiny_module, path, (1, 3, 32, 48)), "square"),
        (lambda: as_onnx(nn.Conv2d(3, 2, 3), path), "Give a classifier"),
    ]
    for make, cause in cases:
        make()
        with pytest.raises(InputError, match=cause):
            load_onnx_model(path)
    with pytest.raises(InputError, match="Leave --size out"):
        load_onnx_model(as_onnx(tiny_module, path), size=64)


def test_routes_that_are_closed_say_so_at_once(tiny_module, photo_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    path = as_onnx(tiny_module, tmp_path / "model.onnx")
    arguments = "export", path, "--calibration", photo_folder, "-o", tmp_path / "out"
    support.assert_one_line_error(support.cli(*arguments), 3, "uv tool install", REQUIREMENT)
    result = support.cli(*arguments, "--target", "executorch")
    support.assert_one_line_error(result, 2, "PyTorch checkpoint")


def test_noise_counts_even_where_no_answer_changes():
    logits = torch.tensor([[12.0, 0, -1]]).repeat(40, 1)
    noise = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0))
    sure, slight, heavy = ((logits + size * noise).softmax(1).numpy() for size in (0, 0.1, 1.5))
    assert likely_drop(sure, slight) < 0.1 < 1 < likely_drop(sure, heavy)


@pytest.mark.slow
def test_an_unusual_network_reaches_executorch(unusual, photo_folder, tmp_path):
    report = mobileflower.export(
        unusual, targets="executorch", calibration=photo_folder, size=32, out=tmp_path
    )
    assert_exported(report, tmp_path, unusual, "ExecuTorch's quantizer")


@pytest.mark.slow
def test_an_unusual_network_reaches_tflite(unusual, onnx2tf, photo_folder, tmp_path):
    report = mobileflower.export(unusual, calibration=photo_folder, size=32, out=tmp_path)
    assert_exported(report, tmp_path, unusual, "onnx2tf")
    assert "GELU" in TfliteFile(tmp_path / "model.tflite").operators()


@pytest.mark.slow
def test_an_onnx_model_reaches_tflite(tiny_module, onnx2tf, photo_folder, tmp_path):
    path, out = keras_like(tiny_module, tmp_path / "model.onnx"), tmp_path / "out"
    onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=64)
    report = mobileflower.export(path, calibration=photo_folder, out=out)
    assert_exported(report, out, tiny_module, "onnx2tf")
