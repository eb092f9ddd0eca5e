import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mobileflower.auditing.findings import audit_of
from mobileflower.data.photos.sets import Photo, PhotoSet
from tests.support import assert_one_line_error, cli, draw_class_folders

WIDTH = 64


def clusters(sizes, seed=0, spread=0.7):
    random = np.random.default_rng(seed)
    labels = np.repeat(range(len(sizes)), sizes)
    centres = random.normal(size=(len(sizes), WIDTH))
    return centres[labels] + spread * random.normal(size=(len(labels), WIDTH)), labels


def audit(features, labels, groups=None):
    """Photos and classes are named by their numbers."""
    classes = () if labels is None else tuple(map(str, range(labels.max() + 1)))
    photos = tuple(
        Photo(Path(), str(n), int(labels[n]) if classes else None) for n in range(len(features))
    )
    groups = np.arange(len(photos)) if groups is None else groups
    splits = {photo.name: "test" if photo is photos[-1] else "train" for photo in photos}
    return audit_of(PhotoSet(photos, classes, ""), features.astype(np.float32), groups, splits)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sizes", [[60] * 5, [300, 100, 30, 12], [150, 150], [12] * 30])
def test_wrong_labels_are_found_with_their_right_ones(sizes, seed):
    features, truth = clusters(sizes, seed)
    random, labels = np.random.default_rng(seed), truth.copy()
    wrong = random.choice(len(labels), len(labels) // 25, replace=False)
    labels[wrong] = (labels[wrong] + random.integers(1, len(sizes), len(wrong))) % len(sizes)
    found = {int(w.photo): int(w.suggested) for w in audit(features, labels).wrong_labels}
    assert found.items() <= {row: truth[row] for row in wrong}.items()
    assert len(found) >= 0.9 * len(wrong)


def test_a_class_is_not_doubted_for_being_rare():
    features, labels = clusters([200, 40, 20])
    found = audit(features, labels)
    assert found.wrong_labels == found.strays == found.alike_classes == found.small_classes == []
    meaningless = np.random.default_rng(0).normal(size=features.shape)
    assert len(audit(meaningless, labels).wrong_labels) <= 0.02 * len(labels)


def test_copies_cannot_vouch_for_each_other():
    features, labels = clusters([50, 50, 50])
    groups = np.arange(150)
    features[-12:], groups[-12:] = features[0], 0
    found = audit(features, labels, groups)
    assert {int(each.photo) for each in found.wrong_labels} == set(range(138, 150))
    (copies,) = found.copies
    assert (len(copies.photos), copies.labels, copies.splits) == (13, ["0", "2"], ["train", "test"])


def test_different_things_with_one_outline_are_not_copies():
    features, labels = clusters([30, 30])
    groups = np.arange(60)
    groups[[1, 59]] = 0
    assert [each.photos for each in audit(features, labels, groups).copies] == [["0", "1"]]


def test_strays_and_small_and_alike_classes():
    features, labels = clusters([120, 60, 2], spread=0.4)
    labels[:120:2] = 3
    features[130] = np.random.default_rng(1).normal(size=WIDTH)
    found = audit(features, labels)
    assert "130" in {stray.photo for stray in found.strays} <= {"130", "180", "181"}
    assert [(each.label, each.photos) for each in found.small_classes] == [("2", 2)]
    assert [each.labels for each in found.alike_classes] == [["0", "3"]]
    assert len(found.wrong_labels) <= 2
    assert audit(features, None).strays[0].label is None


@pytest.mark.parametrize("sizes", [[1], [1, 1], [3, 1]])
def test_the_smallest_sets_have_only_small_classes(sizes):
    found = audit(*clusters(sizes), np.zeros(sum(sizes), int))
    assert (len(found.small_classes), found.wrong_labels) == (len(sizes), [])


def test_bad_input(tmp_path):
    assert_one_line_error(cli("audit", tmp_path / "nowhere"), 2, "doesn't exist")
    assert_one_line_error(cli("audit", tmp_path, "--size", 100), 2, "multiple of 14")


@pytest.mark.slow
def test_the_command_finds_planted_faults_and_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("MOBILEFLOWER_CACHE", str(tmp_path / "cache"))
    data = draw_class_folders(tmp_path / "data", 20)
    shutil.move(data / "cornflower/3.jpg", data / "poppy/misfiled.jpg")
    Image.open(data / "poppy/1.jpg").resize((80, 60)).save(data / "poppy/again.png")
    Image.new("RGB", (90, 90), "white").save(data / "buttercup/blank.jpg")
    (data / "poppy/empty.jpg").touch()
    before = {path: path.read_bytes() for path in data.rglob("*.*")}

    found = json.loads(cli("audit", data, "-o", tmp_path / "out", "--json").stdout)
    first = found["wrong_labels"][0]
    assert (first["photo"], first["suggested"]) == ("poppy/misfiled.jpg", "cornflower")
    assert ["poppy/1.jpg", "poppy/again.png"] in [group["photos"] for group in found["copies"]]
    assert [stray["photo"] for stray in found["strays"]] == ["buttercup/blank.jpg"]
    assert found["broken"] == ["poppy/empty.jpg"]
    assert found["small_classes"] == [{"label": "cornflower", "photos": 19}]
    assert "misfiled.jpg" in (tmp_path / "out/audit.html").read_text("utf-8")
    assert {path: path.read_bytes() for path in data.rglob("*.*")} == before
