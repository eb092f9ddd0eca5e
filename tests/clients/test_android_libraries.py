"""Our files, and files that should be refused, in the libraries that apps use."""

import json
import shutil
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mobileflower
from mobileflower.formats.registry import open_exported
from mobileflower.formats.tflite.compatibility import TASK_LIBRARY_OPERATORS, check_compatibility
from tests import support
from tests.android.foreign_models import CASES, MEDIAPIPE, TASK, write_model

pytestmark = pytest.mark.slow

ENVIRONMENTS = {
    "mediapipe": lambda: support.separate_python("mediapipe", "mediapipe"),
    # Its last release has no build for a later Python or NumPy. Debian 12 has this Python.
    "task_library": lambda: support.separate_python(
        "tflite-support", "tflite-support==0.4.4", "numpy<2", python="3.11"
    ),
    "tensorflow": lambda: support.separate_python("tensorflow", "tensorflow", "numpy<2.6"),
}
VERSIONS = {
    f"{name} {version}": {"listed": (name, version)}
    for name, newest in TASK_LIBRARY_OPERATORS.items()
    for version in (newest, newest + 1)
}
OURS = ("builtin", "tiny", "varied")
LABELS = ('bouton d\'or, "âcre"', "矢車菊", "poppy $1")
DAHLIA = Path(find_spec("sklearn").origin).parent / "datasets" / "images" / "flower.jpg"


def varied_module():
    """SiLU, hard-swish, squeeze-and-excite and both of ShuffleNet's units."""
    import torch
    from torch import nn
    from torchvision.models.shufflenetv2 import InvertedResidual
    from torchvision.ops import Conv2dNormActivation, SqueezeExcitation

    torch.manual_seed(0)
    module = nn.Sequential(
        Conv2dNormActivation(3, 8, stride=2, activation_layer=nn.SiLU),
        SqueezeExcitation(8, 4, nn.SiLU),
        nn.MaxPool2d(3, 2, 1),
        InvertedResidual(8, 16, 2),
        InvertedResidual(16, 16, 1),
        Conv2dNormActivation(16, 16, 1, activation_layer=nn.Hardswish),
        SqueezeExcitation(16, 4, scale_activation=nn.Hardsigmoid),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 3),
    )
    pixels = np.stack([support.draw_flower(n % 3, 10_000 + n, (32, 32)) for n in range(24)])
    inputs = torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(inputs), torch.arange(24) % 3).backward()
        optimiser.step()
    return module.eval()


@pytest.fixture(scope="module")
def files(tmp_path_factory, export_folder, photo_folder):
    """Every model as NAME.tflite, with photos at its input size as NAME.npy."""
    folder = tmp_path_factory.mktemp("clients")
    mixed = folder / "photos"
    mixed.mkdir()
    for number, photo in enumerate(sorted(photo_folder.rglob("*.jpg"))[::2]):
        shutil.copy(photo, mixed / f"{number}.jpg")
    half = (0.5, 0.5, 0.5)
    options = {"labels": LABELS, "size": 32, "mean": half, "std": half, "max_drop": 100}
    mobileflower.export(varied_module(), calibration=mixed, out=folder / "varied", **options)
    mobileflower.export(out=folder / "builtin")
    drawn = [support.draw_flower(kind, 500) for kind in range(3)]
    for name, out, photos in (
        ("builtin", folder / "builtin", [Image.open(DAHLIA)]),
        ("tiny", export_folder, drawn),
        ("varied", folder / "varied", drawn),
    ):
        fit = open_exported(out / "model.tflite").preprocessing.fit
        shutil.copy(out / "model.tflite", folder / f"{name}.tflite")
        np.save(folder / f"{name}.npy", np.stack([fit(photo) for photo in photos]))
    for name, traits in ({name: case[0] for name, case in CASES.items()} | VERSIONS).items():
        write_model(folder / f"{name}.tflite", **traits)
        np.save(folder / f"{name}.npy", np.full((1, 8, 8, 3), (200, 150, 220), np.uint8))
    return folder


@pytest.fixture(scope="module")
def answers(files):
    @cache
    def of(client):
        names = OURS if client == "tensorflow" else (*OURS, *CASES)
        names += tuple(VERSIONS) * (client == "task_library")
        python = ENVIRONMENTS[client]()
        script, result = Path(__file__).with_name("ask_client.py"), files / f"{client}.json"
        models = [files / f"{name}.tflite" for name in names]
        subprocess.run([python, script, client, result, *models], check=True)
        return json.loads(result.read_text())

    return of


@pytest.mark.parametrize("name", OURS)
@pytest.mark.parametrize("client", ENVIRONMENTS)
def test_our_files_give_our_answers(files, answers, client, name):
    model = open_exported(files / f"{name}.tflite")
    expected = model.probabilities(np.load(files / f"{name}.npy"))
    answer = answers(client)[name]
    assert "error" not in answer
    scores = np.array([[score for _, score in row] for row in answer["photos"]])
    np.testing.assert_array_equal(scores.argmax(1), expected.argmax(1))
    np.testing.assert_allclose(scores, expected, atol=0.05)
    if client != "tensorflow":
        assert {tuple(label for label, _ in row) for row in answer["photos"]} == {model.labels}
    if name != "builtin":
        assert model.labels == (LABELS if name == "varied" else support.CLASSES)
        assert scores.argmax(1).tolist() == [0, 1, 2]


def test_tflite_support_reads_our_metadata(answers):
    answer = answers("task_library")["varied"]
    [graph] = answer["metadata"]["subgraph_metadata"]
    [image], [scores] = graph["input_tensor_metadata"], graph["output_tensor_metadata"]
    assert image["content"]["content_properties"] == {"color_space": "RGB"}
    assert image["process_units"][0]["options"] == {"mean": [0], "std": [1]}
    assert scores["associated_files"][0]["type"] == "TENSOR_AXIS_LABELS"
    assert tuple(answer["labels"].splitlines()) == LABELS


@pytest.mark.parametrize(("client", "library"), [("mediapipe", MEDIAPIPE), ("task_library", TASK)])
def test_the_compatibility_check_agrees_with_the_library(files, answers, client, library):
    said = {
        name: verdict.accepted is not False
        for name in answers(client)
        for verdict in check_compatibility(files / f"{name}.tflite")
        if verdict.library == library
    }
    assert said == {name: "error" not in answer for name, answer in answers(client).items()}
