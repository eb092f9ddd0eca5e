import copy
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import mobileflower
from tests.colour_models import write_colour_model
from tests.support import CLASSES, assert_one_line_error, cli, draw_flower


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """A photo of each kind in `test`, under the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test").mkdir()
    for kind, name in enumerate(("007", "b c", "花")):
        draw_flower(kind, 500).save(tmp_path / "test" / f"{name}.jpg")
    return tmp_path / "test"


def test_json_has_the_documented_shape_in_the_order_given(export_folder, photos):
    result = cli("predict", export_folder / "model.tflite", "test/花.jpg", "test", "--json")
    document = json.loads(result.stdout)
    assert [set(entry) for entry in document] == [{"photo", "top", "unknown"}] * 4
    assert [entry["top"][0]["label"] for entry in document] == [CLASSES[2], *CLASSES]
    scores = [guess["score"] for guess in document[0]["top"]]
    assert scores == sorted(scores, reverse=True)
    assert sum(scores) == pytest.approx(1, abs=1e-3)


def test_a_float_model_agrees_with_its_export(tiny_module, export_folder, photos):
    floats = mobileflower.predict(tiny_module, photos, labels=CLASSES, size=32, top=1)
    for ours, theirs in zip(floats, mobileflower.predict(export_folder, photos), strict=True):
        assert ours.top[0].label == theirs.top[0].label
        assert ours.top[0].score == pytest.approx(theirs.top[0].score, abs=0.05)


def test_an_open_model_answers_none_of_these(photos):
    model = write_colour_model(photos.parent / "open.tflite", ending="open")
    Image.new("RGB", (64, 64), "black").save("dark.jpg")
    dark, flower = json.loads(cli("predict", model, "dark.jpg", "test/007.jpg", "--json").stdout)
    assert dark["unknown"] == pytest.approx(1 / (1 + np.exp(-4)), abs=1e-3)
    assert flower["unknown"] < 0.01
    lines = cli("predict", model, "dark.jpg", "test/007.jpg", "--top", 1).stdout.splitlines()
    assert (lines[1].split(None, 1), lines[4].split()[1]) == (
        ["98.2%", "none of these"],
        CLASSES[0],
    )


def test_photos_in_memory_are_answered_and_drawn_by_a_model_of_any_shape(photos):
    model = write_colour_model(photos.parent / "m.tflite", ending="sigmoid", shape=(24, 48))
    image = Image.open(photos / "花.jpg")
    given = [photos / "花.jpg", image, np.asarray(image), (photos / "花.jpg").read_bytes()]
    results = mobileflower.predict(model, given, explain=True)
    assert [result.top[0].label for result in results] == ["poppy"] * 4
    assert [result.photo for result in results[1:]] == ["photo 2", "photo 3", "photo 4"]
    assert len({result.picture for result in results if result.picture.is_file()}) == 4


def test_a_tilde_is_expanded_in_every_path(export_folder, photos, monkeypatch):
    monkeypatch.setenv("HOME", str(photos.parent))
    shutil.copytree(export_folder, "model")
    (photos / "labels.txt").write_text("\n".join(CLASSES))
    (photos.parent / "sample.csv").write_text("id,label\n007,0\nb c,0\n花,0\n", "utf-8")
    options = ["-o", "~/drawn", "--submission", "~/s.csv", "--sample", "~/sample.csv"]
    assert cli("predict", "~/model", "~/test", *options).exit_code == 0
    assert len(list(photos.parent.glob("drawn/*.jpg"))) == 3
    assert_one_line_error(cli("predict", "~/model", "~/test", *options), 2, "s.csv exists")
    options[3] = "~/sample.csv"
    result = cli("predict", "~/model", "~/test", *options, "--overwrite")
    assert_one_line_error(result, 2, "one of the inputs")


def test_an_empty_model_name_is_not_the_built_in_model(photos):
    assert_one_line_error(cli("predict", "", "test"), 2)


def test_without_a_model_the_built_in_one_answers(photos):
    from mobileflower.data.layouts.oxford import SPECIES

    (entry,) = json.loads(cli("predict", "test/007.jpg", "--json").stdout)
    assert len({guess["label"] for guess in entry["top"]} & set(SPECIES)) == 5


def test_a_tflite_needs_no_heavy_library(export_folder, photos):
    program = (
        "import sys, mobileflower; mobileflower.predict(*sys.argv[1:], explain=True);"
        "sys.exit(sorted({'torch', 'scipy', 'sklearn', 'matplotlib'} & set(sys.modules)) or None)"
    )
    subprocess.run([sys.executable, "-c", program, export_folder, photos], check=True)


def test_a_broken_photo_is_an_error_if_named_and_skipped_in_a_folder(export_folder, photos):
    (photos / "bad.jpg").write_text("<html>")
    (photos / "labels.txt").write_text("\n".join(CLASSES))
    result = cli("predict", export_folder, "test/007.jpg", "test/bad.jpg")
    assert_one_line_error(result, 2, "bad.jpg isn't a readable photo")
    result = cli("predict", export_folder, "test", "--json")
    assert len(json.loads(result.stdout)) == 3
    assert "bad.jpg" in result.stderr
    result = cli("predict", export_folder, "test", "--submission", "s.csv")
    assert_one_line_error(result, 2, "can't skip", "'bad'")
    assert not (photos.parent / "s.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["nowhere.jpg"], "nowhere.jpg doesn't exist"),
        ([], "no photos to classify"),
        (["test", "--size", "64"], "Drop --size"),
        (["test", "--top", "0"], "1 or more"),
        (["test", "-o", "test"], "holds other files"),
        (["test", "--submission", "test/007.jpg"], "--overwrite"),
    ],
)
def test_bad_input(export_folder, photos, arguments, phrase):
    assert_one_line_error(cli("predict", export_folder, *arguments), 2, phrase)


def test_probabilities_that_are_not_numbers_are_refused(tiny_module, photos):
    broken = copy.deepcopy(tiny_module)
    with torch.no_grad():
        broken[-1].weight.fill_(3e38)
    with pytest.raises(mobileflower.InputError, match="finite"):
        mobileflower.predict(broken, photos, labels=CLASSES, size=32)


def test_each_photo_gets_its_own_picture_with_the_true_label_where_known(export_folder, photos):
    shutil.copytree("test", "poppy")
    result = cli("predict", export_folder, "test/007.jpg", "poppy/007.jpg", "--draw", "--json")
    plain, with_truth = (Image.open(entry["picture"]) for entry in json.loads(result.stdout))
    assert with_truth.height > plain.height > 576
    assert np.asarray(plain)[:45].max() > 200


def test_a_submission_follows_the_sample_as_excel_saves_it(export_folder, photos):
    sample = "\ufeffsep=;\r\nImage;Class\r\n花.jpg;0\r\n007.jpg;0\r\n b c.jpg;0\r\n;\r\n"
    (photos.parent / "sample.csv").write_bytes(sample.encode())
    (photos / "labels.txt").write_text("\n".join(CLASSES))
    mobileflower.predict(export_folder, photos, submission="s.csv", sample="sample.csv")
    expected = "Image,Class\n花.jpg,2\n007.jpg,0\nb c.jpg,1\n"
    assert (photos.parent / "s.csv").read_text("utf-8") == expected


def test_a_submission_has_the_datas_numbers_and_no_formulas(export_folder, photos):
    (photos / "b c.jpg").rename(photos / "=1+1.jpg")
    (photos.parent / "cat_to_name.json").write_text(json.dumps(dict(enumerate(CLASSES[::-1], 1))))
    mobileflower.predict(export_folder, photos, submission="s.csv")
    assert (photos.parent / "s.csv").read_text("utf-8") == "id,label\n007,3\n'=1+1,2\n花,1\n"


@pytest.mark.parametrize(
    ("ids", "extra", "phrase"),
    [
        (["007", "b c", "花", "花"], [], "repeats ID '花'"),
        (["007", "b c", "花", "x"], [], "No photo has sample.csv's ID 'x'"),
        (["007", "b c"], [], "lacks ID '花'"),
        (["007", "b c", "花"], ["test/007.jpg"], "photos repeat ID '007'"),
    ],
)
def test_mismatched_ids_are_refused(export_folder, photos, ids, extra, phrase):
    rows = "".join(f"{each},0\n" for each in ids)
    (photos.parent / "sample.csv").write_text(f"id,label\n{rows}", "utf-8")
    options = ["--submission", "s.csv", "--sample", "sample.csv"]
    assert_one_line_error(cli("predict", export_folder, "test", *extra, *options), 2, phrase)
