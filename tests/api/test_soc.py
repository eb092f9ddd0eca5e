"""`export --soc` and `verify --accelerator npu`, on Qualcomm's compiler and simulator."""

from importlib.util import find_spec

import pytest
from torch import nn

import mobileflower
from mobileflower.exporting.folder import open_export
from tests import support
from tests.support import assert_one_line_error, cli

pytestmark = pytest.mark.skipif(not find_spec("onnxruntime_qnn"), reason="needs the extra npu")
SIMULATOR = "--device", "emulated", "--accelerator", "npu"


@pytest.fixture(scope="module")
def export(photo_folder, tmp_path_factory):
    unseen = support.draw_class_folders(tmp_path_factory.mktemp("soc") / "unseen", 70, 2000)
    options = {"calibration": photo_folder, "data": unseen, "size": 32, "soc": "8 Gen 3"}
    return lambda module, out, **more: mobileflower.export(module, out=out, **options, **more)


@pytest.mark.slow
def test_compiled_files_are_gated_on_as_few_photos_as_decide(export, tiny_module, tmp_path):
    report = export(tiny_module, tmp_path)
    portable, *compiled = report.files
    assert [file.file for file in compiled] == ["model.SM8650.pte", "model.SM8650.onnx"]
    assert report.verdict == "passed" and portable.compatibility[-1].accepted
    assert all(file.npu.estimated_cycles and 32 < file.photos < 210 for file in compiled)
    assert list(open_export(tmp_path).files) == ["tflite"]
    assert "Simulated NPU" in (tmp_path / "report.html").read_text("utf-8")

    assert [file.file for file in mobileflower.verify(tmp_path).files] == ["model.tflite"]
    result = cli("verify", tmp_path, *SIMULATOR)
    assert result.exit_code == 0 and result.stdout.count("simulated NPU (SM8650)") >= 3


@pytest.mark.slow
def test_a_network_that_fails_in_int8_gets_16_bit_activations(export, tiny_module, tmp_path):
    # The photo rides on a large constant, which leaves it a few of int8's steps.
    raised, lowered = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
    for layer, bias in ((raised, 350), (lowered, -350)):
        nn.init.dirac_(layer.weight), nn.init.constant_(layer.bias, bias)
    report = export(
        nn.Sequential(raised, nn.ReLU(), lowered, tiny_module), tmp_path, targets="executorch"
    )
    assert report.verdict != "failed" and "16-bit" in report.files[1].precision


def test_what_the_npu_cant_do_gets_one_line(export_folder, tmp_path):
    out = "-o", tmp_path / "out"
    assert_one_line_error(cli("export", "--soc", "Exynos", *out), 2, "SM8650")
    floats = "--soc", "SM8650", "--precision", "float16"
    assert_one_line_error(cli("export", *floats, *out), 2, "int8")
    assert_one_line_error(cli("verify", export_folder, *SIMULATOR[2:]), 2, "--device emulated")
