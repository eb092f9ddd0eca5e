import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import mobileflower
from mobileflower.data.duplicates.seen import marks_of
from mobileflower.data.layouts.datasets import open_dataset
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
    assert_one_line_error(cli("verify", out, "--max-drop", "100"), 2, "isn't the file")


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


def test_a_swapped_file_is_refused_however_good(out):
    shutil.copyfile(out / "verify/float.tflite", out / "model.tflite")
    assert_one_line_error(cli("verify", out), 2, "isn't the file that was exported")
    with pytest.raises(mobileflower.InputError, match="isn't the file"):
        open_export(out).check_fit_to_ship()


def test_edited_labels_are_refused_but_windows_line_ends_are_not(out):
    (out / "labels.txt").write_text("\n".join(support.CLASSES), "utf-8-sig", newline="\r\n")
    assert cli("verify", out).exit_code == 0
    (out / "labels.txt").write_text("\n".join(support.CLASSES[::-1]))
    assert_one_line_error(cli("verify", out), 2, "labels.txt", "in 2 of its lines")


def test_a_later_verify_settles_the_verdict_on_the_page(out, tmp_path):
    assert open_export(out).verdict == "inconclusive"
    assert_one_line_error(cli("verify", out, "--strict"), 1, "--strict")
    mobileflower.verify(out, data=support.draw_class_folders(tmp_path / "more", 80, 3000))
    assert open_export(out).verdict == "passed"
    assert "<h1>Passed</h1>" in (out / "report.html").read_text("utf-8")


def test_an_export_that_was_refused_since_is_not_shipped(out, tiny_module, photo_folder):
    open_export(out).check_fit_to_ship()
    with pytest.raises(mobileflower.GateFailed):
        mobileflower.export(tiny_module, calibration=photo_folder, size=32, out=out, strict=True)
    with pytest.raises(mobileflower.InputError, match="an earlier one"):
        open_export(out).check_fit_to_ship()


def test_training_photos_never_count_toward_top1(out, tmp_path):
    photos = support.draw_class_folders(tmp_path / "more", 20, 3000)
    seen = json.loads((out / "verify/seen.json").read_text())
    every = open_dataset(photos).everything.photos
    for trained, scored, labelled in ((20, 40, True), (60, 60, False)):
        seen["training"] = sorted(marks_of(every[:trained]))
        (out / "verify/seen.json").write_text(json.dumps(seen))
        report = mobileflower.verify(out, data=photos)
        assert (report.measured_on.trained_on, report.measured_on.photos) == (trained, scored)
        assert bool(report.files[0].parity.scores) == labelled


def test_a_closed_pipe_is_not_a_failed_gate(out):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "mobileflower", "verify", out]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
