import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import mobileflower
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.exporting.folder import open_export
from mobileflower.formats.description import Description
from mobileflower.formats.tflite import writer as tflite
from tests import networks, support
from tests.support import assert_one_line_error, cli


@pytest.fixture
def out(export_folder, tmp_path):
    return shutil.copytree(export_folder, tmp_path / "moved elsewhere")


def test_a_moved_export_verifies_without_torch(out):
    script = "import sys, mobileflower as m; r = m.verify(sys.argv[1]); "
    script += "print(r.files[0].parity.scores.top1, 'torch' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script, out], text=True).split()
    assert float(printed[0]) == pytest.approx(
        open_export(out).report.files[0].parity.scores.top1, abs=3
    )
    assert printed[1] == "False"


def test_other_photos_are_scored_without_the_calibration_ones(out, photo_folder):
    used = mobileflower.verify(out, data=photo_folder).measured_on
    calibration = open_export(out).report.calibration.photos
    assert (used.photos, used.shared_with_calibration) == (90 - calibration, calibration)


def test_a_spoiled_file_fails_with_its_report(out, tiny_module):
    graph = networks.graph_of(tiny_module, Preprocessing(32))
    head = replace(graph.output.op, weight=graph.output.op.weight.roll(1, 0))
    description = Description("tiny", support.CLASSES, Preprocessing(32), "float32")
    tflite.write(
        graph.with_nodes([replace(graph.output, op=head)]), description, out / "model.tflite"
    )
    result = cli("verify", out, "--json")
    assert_one_line_error(result, 1, "no longer recognises")
    assert json.loads(result.stdout)["verdict"] == "failed"
    assert cli("verify", out, "--max-drop", "100").exit_code == 0


def test_a_lone_file_gets_the_compatibility_check(out):
    assert "MediaPipe Tasks accepts it." in cli("verify", out / "model.tflite").stdout


@pytest.mark.parametrize(
    "name", ["model.tflite", "report.json", "verify/float.tflite", "verify/photos/photos.json"]
)
@pytest.mark.parametrize("damage", [lambda p: p.unlink(), lambda p: p.write_bytes(b"{}")])
def test_a_damaged_folder_gets_one_line(out, name, damage):
    damage(out / name)
    assert_one_line_error(cli("verify", out), 2, "again")


def test_a_newer_format_says_so(out):
    report = json.loads((out / "report.json").read_text())
    (out / "report.json").write_text(json.dumps(report | {"format_version": 99}))
    assert_one_line_error(cli("verify", out), 2, "version 99", "Upgrade")
