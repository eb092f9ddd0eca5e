"""Other tools' files, given to the commands as a user would."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import mobileflower
from mobileflower.formats.registry import open_exported
from mobileflower.models.opening import open_model
from tests import networks, support
from tests.importers.files import Tflite, as_onnx


@pytest.fixture(scope="module")
def onnx_file(tiny_module, tmp_path_factory):
    return as_onnx(tiny_module, tmp_path_factory.mktemp("onnx") / "tiny.onnx")


def small_tflite(path, shape=(1, 24, 20, 3), end=lambda t, x: t.dense(t.mean(x), 3)):
    t = Tflite(shape)
    return t.save(end(t, t.conv(t.input, 8, (3, 3))), path)


def test_an_onnx_file_reaches_every_target_with_no_other_converter(
    onnx_file, photo_folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    targets = ["tflite", "executorch", "onnx"]
    report = mobileflower.export(onnx_file, targets=targets, calibration=photo_folder, out=tmp_path)
    assert report.labels == support.CLASSES and report.verdict != "failed"
    assert [file.route for file in report.files] == ["mobileflower's own graph"] * 3
    assert support.cli("verify", tmp_path).exit_code == 0

    # The float .tflite that was kept for `verify` is a model like any other.
    again = mobileflower.export(
        tmp_path / "verify" / "float.tflite", calibration=photo_folder, out=tmp_path / "again"
    )
    assert again.labels == support.CLASSES and again.verdict != "failed"
    first, second = (open_exported(d / "model.tflite") for d in (tmp_path, tmp_path / "again"))
    assert second.structure().operators == first.structure().operators


def test_a_final_sigmoid_gets_no_softmax(photo_folder, tmp_path):
    head = nn.Linear(8, 3)
    head.weight.data.zero_()
    head.bias.data = torch.tensor([-5.0, 4, 5])
    layers = nn.Conv2d(3, 8, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head, nn.Sigmoid()
    path = as_onnx(nn.Sequential(*layers), tmp_path / "tags.onnx")
    mobileflower.export(path, calibration=photo_folder / "poppy", out=tmp_path / "out")
    for model in (path, tmp_path / "out"):
        (answer,) = mobileflower.predict(model, photo_folder / "poppy" / "0.jpg", top=2)
        assert [guess.label for guess in answer.top] == ["2", "1"]
        assert [guess.score for guess in answer.top] == pytest.approx([0.993, 0.982], abs=0.002)


def test_anyones_file_is_scored_with_the_options_given(onnx_file, photo_folder):
    def top1(*options):
        result = support.cli("evaluate", onnx_file, photo_folder, "--json", *options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)["top1"]["value"]

    swapped = "--channels", "bgr", "--mean", 0.485, 0.456, 0.406, "--std", 0.229, 0.224, 0.225
    assert top1() > 90 and top1(*swapped) < 60


def test_anyones_file_answers_without_torch(photo_folder, tmp_path):
    script = "import sys, mobileflower; mobileflower.predict(*sys.argv[1:]); "
    script += "sys.exit('torch' in sys.modules)"
    arguments = small_tflite(tmp_path / "m.tflite"), photo_folder / "poppy" / "0.jpg"
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == 0


def test_damaged_and_unfit_files_get_one_line(onnx_file, export_folder, photo_folder, tmp_path):
    whole = small_tflite(tmp_path / "whole.tflite").read_bytes(), onnx_file.read_bytes()
    cases = {}
    for suffix, own, other in ((".tflite", *whole), (".onnx", *whole[::-1])):
        for name, content in (
            ("empty", b""),
            ("head", own[:90]),
            ("half", own[: len(own) // 2]),
            ("other", other),
        ):
            (tmp_path / f"{name}{suffix}").write_bytes(content)
            cases[tmp_path / f"{name}{suffix}"] = "cut short"
    cases |= {
        tmp_path / "missing.h5": "doesn't exist",
        small_tflite(tmp_path / "map.tflite", end=lambda t, x: x): "Give a classifier",
        small_tflite(tmp_path / "deep.tflite", (1, 24, 20, 5)): "image classifier",
        small_tflite(
            tmp_path / "one.tflite", end=lambda t, x: t.softmax(t.dense(t.mean(x), 1))
        ): "always 1",
        as_onnx(nn.Linear(4, 2), tmp_path / "table.onnx", (1, 4)): "image classifier",
        as_onnx(nn.Flatten(), tmp_path / "tiny.onnx", (1, 3, 8, 8)): "16 to 1024",
    }
    photos = "--calibration", photo_folder, "-o", tmp_path / "out"
    for path, cause in cases.items():
        for result in (
            support.cli("export", path, *photos),
            support.cli("predict", path, photo_folder),
        ):
            support.assert_one_line_error(result, 2, path.name, cause)
    floor = small_tflite(
        tmp_path / "floor.tflite", end=lambda t, x: t.dense(t.mean(t.apply("FLOOR", [x])), 3)
    )
    for arguments, cause in (
        ([export_folder / "model.tflite"], "already quantized"),
        ([onnx_file, "--size", 64], "Leave --size out"),
        ([onnx_file, "--channels", "grey"], "takes colour"),
        ([floor], "uses FLOOR"),
    ):
        support.assert_one_line_error(support.cli("export", *arguments, *photos), 2, cause)


@pytest.mark.slow
def test_anyones_pte_answers(tiny_module, tmp_path):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    module = nn.Sequential(tiny_module, nn.Sigmoid())
    program = torch.export.export(module, (torch.zeros(1, 3, 32, 32),))
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    (tmp_path / "theirs.pte").write_bytes(lowered.to_executorch().buffer)
    model = open_model(tmp_path / "theirs.pte")
    pixels = networks.drawn_pixels(3, 0, model.preprocessing)
    expected = module(networks.normalised(torch.tensor(pixels), model.preprocessing)).detach()
    assert model.ending == "sigmoid"
    np.testing.assert_allclose(model.probabilities(pixels), expected, atol=1e-4)
