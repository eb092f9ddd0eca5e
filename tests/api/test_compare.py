import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import mobileflower
from mobileflower.data.duplicates.seen import marks_of
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.models.runs import load_run, save_run
from tests.colour_models import write_colour_model
from tests.support import CLASSES, assert_one_line_error, cli, draw_class_folders

STORED_RUN = Path(__file__).parent.parent / "stored/run-1"


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return draw_class_folders(tmp_path_factory.mktemp("compare") / "fresh", 10, first_seed=700)


@pytest.fixture
def good(tmp_path):
    return write_colour_model(tmp_path / "good.tflite")


def run_with(folder, size=32, **changes):
    run = load_run(STORED_RUN)
    save_run(replace(run, preprocessing=replace(run.preprocessing, size=size), **changes), folder)
    return folder


def test_a_worse_model_exits_1_and_its_photos_are_named(good, fresh, tmp_path):
    bad = write_colour_model(tmp_path / "bad.tflite", CLASSES[::-1], blind_to=["poppy"])
    result = cli("compare", good, bad, fresh, "--json", "-o", tmp_path / "out")
    assert_one_line_error(result, 1, "worse", "-33.3 points")
    found = json.loads(result.stdout)
    assert found == json.loads((tmp_path / "out/comparison.json").read_text())
    assert found["classes"][0] == {
        "label": "poppy",
        "photos": 10,
        "old_top1": 100,
        "new_top1": 0,
        "beyond_noise": True,
    }
    assert {each["photo"] for each in found["worse_photos"]} == {
        f"poppy/{seed}.jpg" for seed in range(700, 710)
    }
    assert found["labels"]["moved"] == ["buttercup", "poppy"]
    assert found["new"]["size_bytes"] == bad.stat().st_size

    result = cli("compare", bad, good, fresh)
    assert result.exit_code == 0
    assert result.stdout.startswith("The new model is better: top-1 changes by +33.3 points")
    assert mobileflower.compare(good, good, fresh).verdict == "no clear difference"


def test_only_the_classes_that_both_know_are_scored(good, fresh, tmp_path):
    old = write_colour_model(tmp_path / "old.tflite", ["Buttercups", "poppy"])
    found = mobileflower.compare(old, good, fresh)
    assert (found.photos, found.unmatched_classes) == (20, ["cornflower"])
    assert (found.labels.added, found.difference.value) == (["cornflower"], 0)


def test_options_describe_the_model_that_needs_them(tiny_module, good, fresh):
    found = mobileflower.compare(tiny_module, good, fresh, size=48)
    assert (found.old.input, found.new.input) == ((48, 48), (32, 32))
    assert found.old.macs == 216 * 24**2 + (72 + 128) * 12**2 + 48
    assert_one_line_error(cli("compare", good, good, fresh, "--size", 48), 2, "Drop --size")


def test_photos_that_either_model_saw_are_left_out(fresh, tmp_path):
    photos = open_dataset(fresh).everything
    old = run_with(tmp_path / "old", trained_on=marks_of(photos.photos[:4]), held_out=photos)
    new = run_with(tmp_path / "new", trained_on=marks_of(photos.photos[2:7]), held_out=None)
    for data in (fresh, None):
        found = mobileflower.compare(old, new, data)
        assert (found.photos, found.seen) == (23, 7)
    everything = run_with(tmp_path / "all", trained_on=marks_of(photos.photos))
    assert_one_line_error(cli("compare", old, everything, fresh), 2, "seen by one model")


def test_no_model_is_scored_on_copies_smaller_than_its_input(good, fresh, tmp_path):
    photos = open_dataset(fresh).everything
    small = run_with(tmp_path / "small", 24, held_out=photos)
    assert_one_line_error(cli("compare", good, small), 2, "unfair to", "DATA")
    assert_one_line_error(cli("compare", good, good), 2, "Neither model keeps")

    run = load_run(small)
    cropping = replace(run.preprocessing, resize="crop")
    save_run(
        replace(run, preprocessing=cropping, held_out=photos.subset(range(12))), tmp_path / "c"
    )
    assert mobileflower.compare(tmp_path / "c", small).photos == 12


def test_both_files_can_be_measured_on_a_device(export_folder, good, fresh, tmp_path):
    folder = shutil.copytree(export_folder, tmp_path / "out")
    found = mobileflower.compare(good, folder, fresh, device="host")
    assert min(found.old.median_ms, found.new.median_ms) > 0
    result = cli("compare", STORED_RUN, good, fresh, "--device", "host")
    assert_one_line_error(result, 2, "Export both")
