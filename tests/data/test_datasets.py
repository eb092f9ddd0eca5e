import json
import os
import sys

import numpy as np
import pytest
from scipy.io import savemat

from mobileflower.data import limits
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.layouts.oxford import SPECIES
from mobileflower.errors import InputError
from mobileflower.folders import publishing


def tree(root, *names):
    """Opening a dataset decodes nothing, so empty files do."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).mkdir() if name.endswith("/") else (root / name).touch()
    return root


def contents(photos):
    return {p.name: photos.classes[p.label] if photos.classes else None for p in photos.photos}


def test_class_folders_leave_out_litter(tmp_path):
    litter = [".DS_Store", "rose/._a.jpg", "__MACOSX/rose/a.jpg", "rose/Thumbs.db", "LICENSE.txt"]
    litter += [".ipynb_checkpoints/a.jpg", "rose/.ipynb_checkpoints/a.jpg", "preview.png"]
    with publishing(tmp_path / "runs/first", "run") as scratch:
        tree(scratch, "run.json", "held_out/00000.jpg")
    litter += ["second/.mobileflower-claim"]
    tree(tmp_path, "rose/a.JPG", "rose/2024/b.Heic", "菊 の花/c d.png", "Œillet/e.avif", *litter)
    assert contents(open_dataset(tmp_path).splits["all"]) == {
        "rose/a.JPG": "rose",
        "rose/2024/b.Heic": "rose",
        "Œillet/e.avif": "Œillet",
        "菊 の花/c d.png": "菊 の花",
    }


def test_classes_are_in_image_folders_order(tmp_path):
    tree(tmp_path, *(f"{name}/a.jpg" for name in ("b", "B2", "10", "2", "a b", "a_b", "é")))
    assert open_dataset(tmp_path).classes == ("10", "2", "B2", "a b", "a_b", "b", "é")


@pytest.mark.skipif(sys.platform != "linux", reason="needs names that are only bytes")
def test_names_become_valid_composed_text(tmp_path):
    tree(tmp_path, "e\u0301/a.jpg", os.fsdecode(b"x\xe9/a.jpg"), "y\nz/a.jpg")
    assert open_dataset(tmp_path).classes == ("é", "x\\xe9", "y z")


def test_a_name_map_names_numbered_folders_without_moving_them(tmp_path):
    numbers = range(1, 13)
    tree(tmp_path, *(f"flowers/{s}/{n}/a.jpg" for s in ("train", "valid") for n in numbers))
    (tmp_path / "cat_to_name.json").write_text(json.dumps({n: f"kind {n}" for n in numbers}))
    dataset = open_dataset(tmp_path / "flowers")
    assert dataset.classes[:5] == ("kind 1", "kind 10", "kind 11", "kind 12", "kind 2")
    assert contents(dataset.splits["val"]) == {f"valid/{n}/a.jpg": f"kind {n}" for n in numbers}


def test_a_label_file_names_numbered_folders_only_if_it_counts_from_one(tmp_path):
    data = tree(tmp_path / "data", "1/a.jpg", "10/a.jpg", "2/a.jpg")
    for first, expected in ((1, ("n1", "n10", "n2")), (0, ("1", "10", "2"))):
        (tmp_path / "names.json").write_text(json.dumps({n: f"n{n}" for n in range(first, 11)}))
        assert open_dataset(data, tmp_path / "names.json").classes == expected


@pytest.mark.parametrize("test_photo", ["test/t.jpg", "test/unknown/t.jpg"])
def test_splits_share_the_training_classes(tmp_path, test_photo):
    tree(tmp_path, "Train/a/1.jpg", "Train/b/2.jpg", "validation/B/3.jpg", test_photo)
    dataset = open_dataset(tmp_path)
    assert contents(dataset.for_scoring) == {"validation/B/3.jpg": "b"}
    assert contents(dataset.splits["test"]) == {test_photo: None}
    assert (len(dataset.for_calibration), len(dataset.everything)) == (2, 3)


@pytest.mark.parametrize(
    ("names", "classes", "count"),
    [
        (["a.jpg", "b.jpg", "notes/x.txt"], (), 2),
        (["a.jpg", "b.jpg", "more/c.jpg"], (), 3),
        (["unzipped/flowers/a/1.jpg", "unzipped/flowers/b/1.jpg", "__MACOSX/x"], ("a", "b"), 2),
        (["bus/1.jpg", "train/1.jpg"], ("bus", "train"), 2),
        (["bus/1.jpg", "train/steam/1.jpg", "train/2.jpg", "train/3.jpg"], ("bus", "train"), 4),
        (["train/a/1.jpg", "train/b/1.jpg", "extras/1.jpg"], ("a", "b"), 2),
        (["roses/1.jpg"], ("roses",), 1),
        (["steam train/1.jpg", "test tube/1.jpg"], ("steam train", "test tube"), 2),
        (["invalid/1.jpg", "valid/1.jpg"], ("invalid", "valid"), 2),
        (["freight train/1.jpg", "toy train/1.jpg"], ("freight train", "toy train"), 2),
        (["train_images/1.jpg", "test_images/1.jpg", "extras/1.jpg"], (), 2),
        (["train/1.jpg", "test1/1.jpg"], (), 2),
        (["cat_train/1.jpg", "cat_test/1.jpg"], (), 2),
        (["training_set/training_set/a/1.jpg", "training_set/training_set/b/1.jpg"], ("a", "b"), 2),
        (["train/a/1.jpg", "train/b/1.jpg", "train_more/a/2.jpg"], ("a", "b"), 2),
    ],
)
def test_layouts(tmp_path, names, classes, count):
    dataset = open_dataset(tree(tmp_path, *names))
    assert (dataset.classes, len(dataset.everything)) == (classes, count)


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_links_are_followed_but_not_in_circles(tmp_path):
    tree(tmp_path, "data/a/1.jpg", "elsewhere/2.jpg")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/again").symlink_to(tmp_path / "data/a")
    assert contents(open_dataset(tmp_path / "data").everything) == {"a/1.jpg": "a", "b/2.jpg": "b"}


@pytest.mark.parametrize(
    ("names", "phrase"),
    [
        ([], "has no photos"),
        (["a/1.jpg", "b/", "c/1.jpg"], "b has no photos"),
        (["a/1.jpg", "b/.DS_Store"], "b has no photos"),
        (["train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg", "val/c/1.jpg"], "training photos lack"),
        (["train/a/1.jpg", "val/a/1.jpg", "valid/a/1.jpg"], "both val and valid"),
        (["a/1.jpg", "b/1.jpg", "all/a/1.jpg", "all/b/1.jpg"], "second set of class folders"),
        (["a/1.jpg", "b/1.jpg", "test_images/1.jpg"], "looks like a split"),
        (["seg_train/a/1.jpg", "seg_train/b/1.jpg", "seg_pred/1.jpg"], "looks like a split"),
        (["a_train/1.jpg", "b_train/1.jpg", "a_test/1.jpg", "b_test/1.jpg"], "both a_t.* and b_t"),
        (["setid.mat", "imagelabels.mat"], "Unpack 102flowers.tgz"),
        (
            ["setid.mat", "imagelabels.mat", "jpg/image_00001.jpg"],
            "imagelabels.mat is missing, dam",
        ),
    ],
)
def test_faults_are_named(tmp_path, names, phrase):
    with pytest.raises(InputError, match=phrase):
        open_dataset(tree(tmp_path, *names))


def test_a_missing_folder_or_an_unknown_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"doesn't exist.*flower_photos or flowers102"):
        open_dataset(tmp_path / "nowhere")
    with pytest.raises(InputError, match="Unpack it"):
        open_dataset(tree(tmp_path, "photos.rar") / "photos.rar")
    with pytest.raises(InputError, match="empty path"):
        open_dataset("")


def test_too_many_classes_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CLASSES", 2)
    with pytest.raises(InputError, match="3 classes, past the limit of 2"):
        open_dataset(tree(tmp_path, "a/1.jpg", "b/1.jpg", "c/1.jpg"))


def test_oxford_counts_from_one_and_has_species_names(tmp_path):
    tree(tmp_path, "flowers-102/jpg/image_00001.jpg")
    savemat(tmp_path / "flowers-102/imagelabels.mat", {"labels": np.uint8([[77, 1, 102, 2]])})
    savemat(tmp_path / "flowers-102/setid.mat", {"trnid": [[2, 3]], "valid": [[4]], "tstid": [[1]]})
    dataset = open_dataset(tmp_path)
    assert contents(dataset.for_calibration) == {
        "jpg/image_00002.jpg": "pink primrose",
        "jpg/image_00003.jpg": "blackberry lily",
    }
    assert contents(dataset.for_scoring) == {"jpg/image_00001.jpg": "passion flower"}


def test_the_species_are_in_the_published_order():
    from torchvision.datasets import Flowers102

    assert list(SPECIES) == Flowers102.classes


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("Train Images", "Test Images"),
        ("TrainingData", "TestData"),
        ("trainset", "testset"),
        ("train2017", "test2017"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/train", "test"),
        ("train/images", "test/images"),
        ("x/x/Flower Train Dataset/flowers", "x/x/Testing/flowers"),
    ],
)
def test_longer_and_doubled_split_folders_are_splits(tmp_path, train, test):
    tree(tmp_path, f"{train}/a/1.jpg", f"{train}/b/2.jpg", f"{test}/a/3.jpg", f"{test}/b/4.jpg")
    splits = open_dataset(tmp_path).splits
    found = {s: {p.path.stem: v.classes[p.label] for p in v.photos} for s, v in splits.items()}
    assert found == {"train": {"1": "a", "2": "b"}, "test": {"3": "a", "4": "b"}}


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
@pytest.mark.parametrize(("link", "target"), [("a/up", ".."), ("a/up", "../.."), ("all", ".")])
def test_a_link_to_a_parent_adds_no_photos(tmp_path, link, target):
    tree(tmp_path, "data/a/1.jpg", "data/b/2.jpg", "beside/3.jpg")
    (tmp_path / "data" / link).symlink_to(target)
    assert contents(open_dataset(tmp_path / "data").everything) == {"a/1.jpg": "a", "b/2.jpg": "b"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_a_link_into_another_class_is_refused(tmp_path):
    (tree(tmp_path, "a/1.jpg", "b/2.jpg") / "a/more").symlink_to("../b")
    with pytest.raises(InputError, match=r"a/more and .*b are one folder"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("out", ["a", "a/drawn", "."])
def test_drawing_into_a_dataset_changes_nothing_in_it(tmp_path, out):
    before = open_dataset(tree(tmp_path, "a/1.jpg", "b/2.jpg"))
    with publishing(tmp_path / out, "prediction") as scratch:
        tree(scratch, "1.predicted.jpg")
    assert open_dataset(tmp_path) == before
