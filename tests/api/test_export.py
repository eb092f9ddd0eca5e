import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import mobileflower
from mobileflower.data.layouts.oxford import SPECIES
from mobileflower.data.photos.kept import kept_photos
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.formats.registry import open_exported
from tests import support
from tests.support import assert_one_line_error, cli

RUN = Path(__file__).parents[1] / "stored/run-1"


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def many_photos(tmp_path_factory):
    return support.draw_class_folders(tmp_path_factory.mktemp("many") / "unseen", 110, 2000)


@pytest.fixture
def export(tiny_module, photo_folder, tmp_path):
    def run(module=tiny_module, **options):
        defaults = {"calibration": photo_folder, "size": 32, "out": tmp_path / "out"}
        return mobileflower.export(module, **defaults | options)

    return run


@pytest.fixture
def black_photos(tmp_path):
    (tmp_path / "black").mkdir()
    for shade in range(8):
        Image.new("RGB", (40, 40), (shade, 0, 0)).save(tmp_path / "black" / f"{shade}.png")
    return tmp_path / "black"


def test_the_report_matches_what_the_file_does_on_raw_pixels(export, many_photos, tmp_path):
    report = export(data=many_photos)
    assert (report.verdict, report.measured_on.photos) == ("passed", 330)
    assert "330 labelled photos (unseen)" in report.summary

    photos = sorted(many_photos.glob("*/*.jpg"))
    pixels = np.stack([Preprocessing(32).fit(Image.open(path)) for path in photos])
    model = open_exported(tmp_path / "out/model.tflite")
    named = [model.labels[best] for best in model.probabilities(pixels).argmax(1)]
    top1 = 100 * np.mean(
        [name == path.parent.name for name, path in zip(named, photos, strict=True)]
    )
    assert report.files[0].parity.scores.top1 == pytest.approx(top1) and top1 > 90
    assert (tmp_path / "out/labels.txt").read_text().split() == list(support.CLASSES)


@pytest.mark.parametrize("same_folder_as_data", [False, True])
def test_the_gate_never_scores_a_calibration_photo(
    export, photo_folder, tmp_path, same_folder_as_data
):
    report = export(data=photo_folder if same_folder_as_data else None)
    seen = json.loads((tmp_path / "out/verify/seen.json").read_text())["calibration"]
    scored = {photo.digest() for photo in kept_photos(tmp_path / "out/verify/photos").photos}
    assert scored and seen and not scored & set(seen)
    assert report.calibration.photos + report.measured_on.photos == 90
    assert report.verdict == "inconclusive" and "would decide it" in report.summary


def test_a_failed_gate_leaves_the_earlier_export(export, black_photos, photo_folder, tmp_path):
    export()
    before = files_in(tmp_path / "out")
    with pytest.raises(mobileflower.GateFailed) as failure:
        export(calibration=black_photos, data=photo_folder)
    assert failure.value.result.files[0].parity.drop.low > 1
    after = files_in(tmp_path / "out")
    assert {path.parts[0] for path in after if after[path] != before.get(path)} == {
        "rejected",
        ".mobileflower",
    }
    assert export(calibration=black_photos, data=photo_folder, max_drop=100).verdict == "passed"
    assert not (tmp_path / "out/rejected").exists()


def test_a_failing_model_is_rescued_unasked(export, tiny_module, many_photos):
    raised, lowered = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
    for layer, bias in ((raised, 5000), (lowered, -5000)):
        nn.init.dirac_(layer.weight), nn.init.constant_(layer.bias, bias)
    report = export(nn.Sequential(raised, nn.ReLU(), lowered, tiny_module), data=many_photos)
    assert report.verdict != "failed" and report.files[0].parity.changed < 2
    assert "in float" in report.recovery[-1]
    assert (report.layers[0].layer, report.layers[0].kept_in_float) == ("0", True)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_float_files_need_no_calibration(export, photo_folder, precision):
    report = export(precision=precision, calibration=None, data=photo_folder)
    assert report.calibration is None and report.measured_on.photos == 90
    assert report.files[0].parity.changed == 0


def test_a_model_without_photos_is_offered_synthetic_ones(export):
    with pytest.raises(mobileflower.InputError, match="--calibration synthetic"):
        export(calibration=None)
    report = export(calibration="synthetic")
    assert report.verdict == "inconclusive" and "synthetic images" in report.summary


def test_labels_in_the_wrong_order_are_refused(export):
    with pytest.raises(mobileflower.InputError, match="wrong order"):
        export(labels=support.CLASSES[1:] + support.CLASSES[:1])


def test_wrong_preprocessing_is_refused(export):
    with pytest.raises(mobileflower.InputError, match=r"--mean 0\.485 0\.456 0\.406"):
        export(mean=(1, 0, 0), std=(0.01, 1, 1))


def test_the_same_input_gives_the_same_bytes(export, export_folder, tmp_path):
    torch.manual_seed(123)
    export()
    assert files_in(tmp_path / "out") == files_in(export_folder)
    assert not any(
        str(tmp_path.parent).encode() in data for data in files_in(export_folder).values()
    )


def test_the_built_in_model_exports_with_no_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("export", "--target", "tflite", "--json")
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    assert report["measured_on"]["synthetic"] and report["files"][0]["structure"]["partitions"] == 1
    assert open_exported(tmp_path / "out/model.tflite").labels == SPECIES
    assert "No real photos were given" in report["summary"]
    assert cli("verify", "out").exit_code == 0


def test_bad_arguments_get_one_line(tmp_path, photo_folder):
    (tmp_path / "file").touch()
    out = "-o", tmp_path / "out"
    assert_one_line_error(cli("export", "-o", tmp_path / "file/out"), 2, "Can't write to")
    assert_one_line_error(cli("export", "-o", photo_folder), 2, "holds other files")
    assert_one_line_error(cli("export", tmp_path / "absent", *out), 2, "doesn't exist")
    assert_one_line_error(cli("export", "--calibration", "absent", *out), 2, "doesn't exist")
    assert_one_line_error(cli("export", "--max-drop", "nan", *out), 2, "0 to 100")
    assert cli("export", "--target", "coreml").stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_a_killed_export_leaves_the_earlier_one_whole(export_folder, tmp_path):
    out = shutil.copytree(export_folder, tmp_path / "out")
    command = [sys.executable, "-m", "mobileflower", "export", "-o", out]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline().startswith("Quantizing")
        process.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
    (out / ".mobileflower-claim").unlink()
    assert files_in(out) == files_in(export_folder)


def test_the_first_lines_say_what_was_written_and_what_to_do(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = cli("export", RUN, "--target", "onnx").stdout.splitlines()
    assert lines[0].startswith("Wrote out/model.onnx: int8, ") and "uint8" in lines[1]
    assert "float32 [1, 3]" in lines[2] and lines[3].startswith("Next: mobileflower ")
    assert "Removed the earlier export's out/model.onnx." in cli("export", RUN).stdout


def test_strict_refuses_what_too_few_photos_leave_open(export, many_photos, tmp_path):
    with pytest.raises(mobileflower.GateFailed, match="--strict"):
        export(strict=True)
    assert not (tmp_path / "out/model.tflite").exists()
    assert export(strict=True, data=many_photos).verdict == "passed"


def test_a_minimum_accuracy_is_held_on_unseen_labelled_photos(export, many_photos, tmp_path):
    with pytest.raises(mobileflower.InputError, match="wasn't trained on"):
        export(min_accuracy=50)
    mislabelled = shutil.copytree(many_photos, tmp_path / "mislabelled")
    for photo in sorted(mislabelled.glob("poppy/*"))[:50]:
        photo.rename(mislabelled / "buttercup" / f"poppy{photo.name}")
    assert export(min_accuracy=75, data=mislabelled).verdict == "passed"
    with pytest.raises(mobileflower.GateFailed, match="under --min-accuracy 90"):
        export(min_accuracy=90, data=mislabelled)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_gradient_mode_changes_nothing(mode, export, export_folder, tmp_path):
    state = torch.get_rng_state()
    with mode():
        export()
    assert files_in(tmp_path / "out") == files_in(export_folder)
    assert torch.equal(state, torch.get_rng_state())


def test_an_export_never_replaces_its_own_inputs(export, export_folder, tmp_path):
    out = shutil.copytree(export_folder, tmp_path / "out")
    with pytest.raises(mobileflower.InputError, match="is an input"):
        export(data=out / "verify/photos", overwrite=True)
    assert files_in(out) == files_in(export_folder)


def test_with_json_an_error_is_a_document_too(tmp_path):
    for arguments in (["--max-drop", "many"], [tmp_path / "absent", "-o", tmp_path / "out"]):
        result = cli("export", "--json", *arguments)
        document = json.loads(result.stdout)
        assert document["exit_status"] == result.exit_code == 2
        assert document["error"] in result.stderr
