"""Folders that a released version wrote must open whole. Never regenerate them."""

import shutil
from pathlib import Path

import pytest

import mobileflower
from mobileflower.exporting.folder import open_export
from tests.support import CLASSES

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("run", sorted(STORED.glob("run-*")), ids=lambda path: path.name)
def test_a_stored_run_exports_with_its_own_photos(run, tmp_path):
    report = mobileflower.export(run, out=tmp_path / "out")
    assert report.labels == CLASSES
    assert (report.calibration.photos, report.measured_on.photos) == (9, 6)
    assert report.files[0].parity.float_scores.top1 > 80


@pytest.mark.parametrize("stored", sorted(STORED.glob("export-*")), ids=lambda path: path.name)
def test_a_stored_export_verifies_and_can_be_replaced(stored, tiny_module, photo_folder, tmp_path):
    open_export(stored).check_fit_to_ship()
    report = mobileflower.verify(stored)
    assert [file.target for file in report.files] == ["tflite", "executorch", "onnx"]
    assert report.measured_on.photos == 15 and report.layers
    assert all(file.parity.scores.top1 > 90 for file in report.files)

    out = shutil.copytree(stored, tmp_path / "out")
    mobileflower.export(tiny_module, calibration=photo_folder, size=32, out=out)
    assert [path.name for path in out.glob("model.*")] == ["model.tflite"]
