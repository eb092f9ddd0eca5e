"""Networks outside our operator set, on each converter's real program."""

import copy
import os
import shutil

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import mobileflower
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.exporting.fallback.onnx2tf import REQUIREMENT
from mobileflower.exporting.sources import choose_route, load_source
from mobileflower.formats.registry import open_exported
from mobileflower.formats.tflite.file import TfliteFile
from mobileflower.gate.statistics import likely_drop
from tests import networks, support
from tests.importers import files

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
def unusual_onnx(unusual, tmp_path_factory):
    """Channels last, any batch, a softmax at the end, and the names that we use ourselves."""
    whole = networks.Apply(lambda x, f: f(x.permute(0, 3, 1, 2)).softmax(1), unusual)
    names = {"input_names": ["image"], "output_names": ["probabilities"]}
    path = tmp_path_factory.mktemp("unusual") / "unusual.onnx"
    files.as_onnx(whole, path, (1, 32, 32, 3), dynamic_axes={"image": {0: "N"}}, **names)
    onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=64)
    return path


@pytest.fixture(scope="module")
def onnx2tf():
    with pytest.MonkeyPatch.context() as patch:
        if not shutil.which("onnx2tf"):
            folder = files.tensorflow_python().parent
            patch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{folder}")
        yield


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
    assert "float" in report.files[0].precision
    others = support.draw_class_folders(tmp_path / "others", 4, first_seed=900)
    assert support.cli("verify", out, "--data", others).exit_code == 0


def test_the_limit_decides_which_file_is_offered_first(unusual_onnx, tmp_path):
    route = choose_route(load_source(unusual_onnx, ()), ["onnx"], "int8")
    pixels, path = networks.drawn_pixels(12, 0, PREPROCESSING), tmp_path / "model.onnx"
    lenient = [w.precisions[path] for w in route.attempts(tmp_path, pixels, None, 100)]
    assert lenient == ["int8 with float layers", "int8 weights, float activations"]
    # Under a limit that nothing meets, it tries both at once and has nothing left to offer.
    (only,) = route.attempts(tmp_path, pixels, None, -1)
    assert "Runtime's quantizer" in only.routes[path]


@pytest.mark.parametrize("channels", ["bgr", "grey"])
def test_other_shapes_and_endings_survive_the_converters(channels, tmp_path):
    depth, outputs = (1, 1) if channels == "grey" else (3, 4)
    layers = nn.Conv2d(depth, 4, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    module = nn.Sequential(*layers, nn.Linear(4, outputs), nn.Sigmoid())
    path = files.as_onnx(module, tmp_path / "tanh.onnx", (1, depth, 24, 32))
    source = load_source(path, (), channels=channels, mean=(0.2, 0.4, 0.6), std=0.3)
    route = choose_route(source, ["onnx"], "float32")
    pixels = networks.drawn_pixels(3, 0, source.preprocessing)
    (written,) = route.attempts(tmp_path, pixels, None, 1)
    assert "uses tanh" in written.routes[tmp_path / "model.onnx"]
    given = open_exported(tmp_path / "model.onnx").probabilities(pixels)
    np.testing.assert_allclose(given, source.probabilities(pixels), atol=1e-5)


def test_a_tflite_file_with_other_operators_reaches_the_converters(tmp_path):
    t = files.Tflite()
    x = t.apply("TANH", [t.conv(t.input, 8, (3, 3), 2)])
    source = load_source(t.save(t.dense(t.mean(x), 1), tmp_path / "tanh.tflite"), ())
    pixels = networks.drawn_pixels(3, 0, source.preprocessing)
    list(choose_route(source, ["onnx"], "float32").attempts(tmp_path, pixels, None, 1))
    made = open_exported(tmp_path / "model.onnx")
    np.testing.assert_allclose(made.probabilities(pixels), source.probabilities(pixels), atol=1e-5)


def test_a_closed_route_says_so_at_once(unusual_onnx, photo_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = support.cli(
        "export", unusual_onnx, "--calibration", photo_folder, "-o", tmp_path / "o"
    )
    support.assert_one_line_error(result, 3, "uv tool install", REQUIREMENT, "because layer")


def test_noise_counts_even_where_no_answer_changes():
    logits = torch.tensor([[12.0, 0, -1]]).repeat(40, 1)
    noise = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0))
    sure, slight, heavy = ((logits + size * noise).softmax(1).numpy() for size in (0, 0.1, 1.5))
    assert likely_drop(sure, slight) < 0.1 < 1 < likely_drop(sure, heavy)


@pytest.mark.slow
def test_an_unusual_onnx_model_reaches_executorch(unusual, unusual_onnx, photo_folder, tmp_path):
    options = {"targets": "executorch", "calibration": photo_folder, "out": tmp_path}
    report = mobileflower.export(unusual_onnx, **options)
    assert_exported(report, tmp_path, unusual, "ExecuTorch's quantizer")


@pytest.mark.slow
def test_an_unusual_network_reaches_tflite(unusual, onnx2tf, photo_folder, tmp_path):
    report = mobileflower.export(unusual, calibration=photo_folder, size=32, out=tmp_path)
    assert_exported(report, tmp_path, unusual, "onnx2tf")
    assert "GELU" in TfliteFile(tmp_path / "model.tflite").operators()


@pytest.mark.slow
def test_an_unusual_onnx_model_reaches_tflite(tiny_module, onnx2tf, photo_folder, tmp_path):
    bounded = nn.Sequential(tiny_module, networks.Apply(lambda x: 20 * (x / 20).tanh()))
    whole = networks.Apply(lambda x, f: f(x.permute(0, 3, 1, 2)).softmax(1), bounded)
    path = files.as_onnx(whole, tmp_path / "tanh.onnx", (1, 32, 32, 3))
    report = mobileflower.export(path, calibration=photo_folder, out=tmp_path / "out")
    assert_exported(report, tmp_path / "out", bounded, "onnx2tf")
