import copy
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

import mobileflower
from mobileflower.data.duplicates.seen import marks_of
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.models.runs import load_run, save_run
from tests.colour_models import write_colour_model
from tests.support import CLASSES, assert_one_line_error, cli, draw_class_folders

STORED = Path(__file__).parent.parent / "stored"
# The tiny model at 32 pixels: weights times output positions, layer by layer.
MACS = 216 * 16**2 + 72 * 8**2 + 128 * 8**2 + 48


@pytest.fixture
def fresh(tmp_path):
    return draw_class_folders(tmp_path / "fresh", 4, first_seed=700)


def test_classes_are_matched_by_name_and_a_mistake_shows_everywhere(export_folder, fresh, tmp_path):
    (fresh / "poppy").rename(fresh / "Poppies")
    (fresh / "buttercup/700.jpg").rename(fresh / "Poppies/misfiled.jpg")
    (fresh / "cornflower").rename(fresh / "aster")
    result = cli("evaluate", export_folder, fresh, "--json", "-o", tmp_path / "scores")
    found = json.loads(result.stdout)
    assert (found["photos"], found["top1"]["value"]) == (8, 87.5)
    assert found["unmatched_classes"] == ["aster"]
    assert found["confusion"] == {"labels": ["buttercup", "poppy"], "counts": [[3, 0], [1, 4]]}
    assert found["mistakes"] == [{"label": "poppy", "answer": "buttercup", "photos": 1}]
    assert [each["photo"] for each in found["wrong_photos"]] == ["Poppies/misfiled.jpg"]
    assert "Poppies/misfiled.jpg" in (tmp_path / "scores/evaluation.html").read_text("utf-8")
    assert json.loads((tmp_path / "scores/evaluation.json").read_text()) == found
    assert Image.open(tmp_path / "scores/confusion.png").width > 400
    assert "87.5%" in cli("evaluate", export_folder, fresh).stdout


def test_a_module_and_its_files_have_the_same_cost(tiny_module, photo_folder, fresh, tmp_path):
    ours = mobileflower.evaluate(tiny_module, fresh, size=32)
    assert (ours.parameters, ours.macs, ours.flops) == (464 + 3 + 64, MACS, 2 * MACS)
    out = tmp_path / "out"
    mobileflower.export(
        tiny_module, targets=["tflite", "onnx"], calibration=photo_folder, size=32, out=out
    )
    for file in ("model.tflite", "model.onnx"):
        theirs = mobileflower.evaluate(out / file, fresh)
        assert (theirs.parameters, theirs.macs, theirs.top1) == (464 + 35, MACS, ours.top1)


def test_photos_that_training_saw_are_left_out_and_so_are_their_copies(fresh, tmp_path):
    photos = open_dataset(fresh).everything.photos
    run = load_run(STORED / "run-1")
    save_run(replace(run, trained_on=marks_of(photos[:5])), tmp_path / "run")
    save_run(replace(run, trained_on=marks_of(photos)), tmp_path / "all")
    for photo in photos[:3]:
        Image.open(photo.path).resize((120, 90)).save(photo.path, quality=70)

    result = mobileflower.evaluate(tmp_path / "run", fresh)
    assert (result.photos, result.seen) == (7, 5)
    assert mobileflower.evaluate(tmp_path / "run", fresh, include_seen=True).photos == 12
    assert_one_line_error(cli("evaluate", tmp_path / "all", fresh), 2, "--include-seen")


def test_an_exports_seen_photos_are_known_however_its_file_is_named(
    export_folder, fresh, tmp_path, monkeypatch
):
    out = shutil.copytree(export_folder, tmp_path / "out")
    seen = sorted(marks_of(open_dataset(fresh).everything.photos[:5]))
    (out / "verify/seen.json").write_text(json.dumps({"calibration": [], "training": seen}))
    (tmp_path / "link.tflite").symlink_to(out / "model.tflite")
    shutil.copy(out / "model.tflite", out / "renamed.tflite")
    monkeypatch.chdir(out)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in (".", "model.tflite", "~/out/renamed.tflite", "../link.tflite"):
        assert mobileflower.evaluate(name, "~/fresh").seen == 5, name
    assert mobileflower.evaluate(next(out.glob("verify/float.*")), fresh, out="~/s").seen == 5
    assert (tmp_path / "s/evaluation.html").is_file()
    assert mobileflower.evaluate(write_colour_model(out / "other.tflite"), fresh).seen is None


def test_photos_that_are_turned_away_are_counted(fresh, tmp_path):
    model = write_colour_model(tmp_path / "open.tflite", CLASSES[:2], "open")
    Image.new("RGB", (64, 64), "black").save(fresh / "buttercup/dark.jpg")
    result = mobileflower.evaluate(model, fresh)
    assert [each.photo for each in result.turned_away_photos] == ["buttercup/dark.jpg"]
    assert result.turned_away.value == pytest.approx(100 / 9)
    assert result.others_turned_away.value == 100
    assert "Turned away" in cli("evaluate", model, fresh).stdout
    assert mobileflower.evaluate(write_colour_model(model), fresh).turned_away is None


def test_a_score_from_wrongly_assumed_settings_is_refused(tiny_module, photo_folder):
    for_bgr = copy.deepcopy(tiny_module)
    for_bgr[0][0].weight.data = for_bgr[0][0].weight.data.flip(1)
    with pytest.raises(mobileflower.InputError, match="--channels bgr"):
        mobileflower.evaluate(for_bgr, photo_folder, size=32)


def test_copies_and_broken_photos_in_a_users_split_are_reported(export_folder, fresh, tmp_path):
    train = draw_class_folders(tmp_path / "data/train", 2)
    test = shutil.move(fresh, tmp_path / "data/test")
    Image.open(train / "poppy/1.jpg").resize((80, 60)).save(test / "poppy/again.png")
    (test / "poppy/empty.jpg").touch()
    result = mobileflower.evaluate(export_folder, tmp_path / "data")
    assert (result.measured_on, result.photos) == ("data, test split", 13)
    assert result.copies_in_other_splits == ["test/poppy/again.png"]
    assert result.broken == ["test/poppy/empty.jpg"]


def test_bad_input(export_folder, fresh):
    def refused(data, phrase, *options):
        assert_one_line_error(cli("evaluate", export_folder, data, *options), 2, phrase)

    refused(fresh / "nowhere", "doesn't exist")
    refused(fresh / "poppy", "have no labels")
    refused(fresh, "no val split", "--split", "val")
    (fresh / "tulip").mkdir()
    refused(fresh, "tulip has no photos")
