import json
import shutil

import pytest
from PIL import Image

import mobileflower
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.models.classifier import Classifier
from tests.support import CLASSES, assert_one_line_error, cli, draw_class_folders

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


def test_photos_that_training_saw_are_left_out(tiny_module, fresh, monkeypatch):
    photos = open_dataset(fresh).everything.photos
    seen = frozenset(photo.digest() for photo in photos[:5])
    run = Classifier(tiny_module, "tiny", CLASSES, Preprocessing(32), trained_on=seen)
    monkeypatch.setattr("mobileflower.models.loading.load_classifier", lambda *_, **__: run)

    result = mobileflower.evaluate("run", fresh)
    assert (result.photos, result.seen) == (7, 5)
    assert mobileflower.evaluate("run", fresh, include_seen=True).photos == 12
    run.trained_on = frozenset(photo.digest() for photo in photos)
    assert_one_line_error(cli("evaluate", "run", fresh), 2, "--include-seen")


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
