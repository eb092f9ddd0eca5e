from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from mobileflower.data.duplicates import neighbours
from mobileflower.data.duplicates.finding import duplicate_groups, straddling
from mobileflower.data.duplicates.seen import marks_of, recognised, turned_classes
from mobileflower.data.photos.screening import without_broken
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.data.splits import split
from mobileflower.errors import InputError
from tests.support import draw_flower

EDITS = [
    lambda image: image,
    lambda image: image.reduce(2),
    lambda image: ImageEnhance.Brightness(image).enhance(0.85),
    lambda image: ImageOps.crop(image, 5),
    ImageOps.mirror,
    lambda image: image.transpose(Image.Transpose.ROTATE_90),
]
ORIGINALS = 30


def saved(folder, images):
    photos = tuple(Photo(folder / f"{n}.jpg", f"{n}.jpg") for n in range(len(images)))
    for photo, image in zip(photos, images, strict=True):
        image.save(photo.path)
    return PhotoSet(photos, (), "drawn")


@pytest.fixture(scope="module")
def with_copies(tmp_path_factory):
    """Distinct photos, then an edited copy of each."""
    originals = [draw_flower(n % 3, n, (192, 144)) for n in range(ORIGINALS)]
    copies = [EDITS[n % len(EDITS)](image) for n, image in enumerate(originals)]
    return saved(tmp_path_factory.mktemp("copies"), originals + copies)


def test_each_copy_joins_its_original_and_nothing_else(with_copies):
    assert duplicate_groups(with_copies.photos).tolist() == [*range(ORIGINALS)] * 2


def test_the_search_for_large_sets_finds_the_same(with_copies, monkeypatch):
    monkeypatch.setattr(neighbours, "_EXACT_UP_TO", 0)
    monkeypatch.setattr(neighbours, "_BLOCK", 8)
    assert duplicate_groups(with_copies.photos).tolist() == [*range(ORIGINALS)] * 2


def test_many_copies_of_one_photo_are_one_group(tmp_path):
    flower = draw_flower(0, 0, (192, 144))
    copies = [ImageOps.crop(flower, cut).resize((w, 144)) for cut in (0, 6) for w in range(90, 99)]
    assert not duplicate_groups(saved(tmp_path, copies).photos).any()


def test_blank_photos_are_copies_only_if_alike(tmp_path):
    blanks = [Image.new("RGB", (40, 40), colour) for colour in ("red", "grey", "white", "red")]
    assert duplicate_groups(saved(tmp_path, blanks).photos).tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("seed", range(3))
def test_copies_never_straddle_our_splits(with_copies, seed):
    for part in split(with_copies, (70, 10, 20), seed):
        originals = [int(photo.path.stem) % ORIGINALS for photo in part.photos]
        assert set(np.unique(originals, return_counts=True)[1]) == {2}


def test_copies_across_a_users_splits_are_found(with_copies):
    splits = {"train": with_copies.subset([0, 30, 1]), "test": with_copies.subset([2, 31])}
    found = [(s.photo.name, s.split, s.copy.name, s.copy_split) for s in straddling(splits)]
    assert found == [("31.jpg", "test", "1.jpg", "train")]


def test_nothing_but_copies_cannot_be_split(with_copies):
    with pytest.raises(InputError, match="near-copies of only 1"):
        split(with_copies.subset([0, 30] * 5), (80, 20), 0)


def test_marks_recognise_copies_both_ways_and_no_other_photo(with_copies):
    originals, copies = with_copies.photos[:ORIGINALS], with_copies.photos[ORIGINALS:]
    expected = [True] * 18 + [False] * 12
    assert recognised(copies, marks_of(originals[:18])) == expected
    assert recognised(originals, marks_of(copies[:18])) == expected


def test_marks_recognise_the_original_of_a_reduced_photo(tmp_path):
    large = [draw_flower(0, seed, (1203, 803)) for seed in range(2)]
    photos = saved(tmp_path, [*large, large[0].resize((383, 257))]).photos
    marks = marks_of(photos[2:])
    assert recognised(photos[:2], marks) == [True, False]
    assert sum(map(len, marks)) < 64


def test_bare_digests_recognise_exact_files_and_decode_nothing(with_copies, tmp_path):
    (tmp_path / "broken.jpg").write_text("not a photo")
    photos = [*with_copies.photos[:2], Photo(tmp_path / "broken.jpg", "broken")]
    marks = frozenset({photos[1].digest(), "look:damaged"})
    assert recognised(photos, marks) == [False, True, False]
    assert recognised([], marks_of(photos[:1])) == []
    assert marks_of([]) == frozenset()


def test_plain_or_recoloured_photos_are_not_taken_for_each_other(tmp_path):
    ramp, flower = Image.linear_gradient("L"), draw_flower(0, 0)
    marked = [Image.new("L", (40, 40), 90), ramp, flower]
    tinted = Image.blend(flower, Image.new("RGB", flower.size, "blue"), 0.3)
    others = [Image.new("L", (40, 40), 200), ramp.point(lambda v: v * v // 255), tinted]
    photos = saved(tmp_path, marked + others).photos
    assert recognised(photos, marks_of(photos[:3])) == [True] * 3 + [False] * 3


@pytest.fixture(scope="module")
def turned(tmp_path_factory):
    """Twenty scenes, each in all four classes."""
    scenes = [draw_flower(n % 3, n, (96, 96)) for n in range(20)]
    images = [scene.rotate(90 * turn) for scene in scenes for turn in range(4)]
    photos = saved(tmp_path_factory.mktemp("turned"), images).photos
    labelled = tuple(replace(photo, label=n % 4) for n, photo in enumerate(photos))
    return without_broken(PhotoSet(labelled, ("0", "90", "180", "270"), "turned"))


@pytest.mark.parametrize("lasting", [False, True])
def test_classes_that_are_rotations_of_each_other_reach_every_part(turned, lasting):
    for part in split(turned, (70, 10, 20), 0, lasting=lasting):
        assert len(set(np.bincount(part.labels, minlength=4))) == 1
        assert len(part) == 4 * len({int(photo.path.stem) // 4 for photo in part.photos}) > 0


def test_a_turned_photo_in_another_class_is_new(turned, with_copies):
    train, test = turned.subset(range(1, 80)), turned.subset([0])
    assert straddling({"train": train, "test": test}) == []
    assert recognised(test.photos, marks_of(train.photos)) == [False]
    assert turned_classes(train.photos) == {0, 1, 2, 3}
    usual = [replace(photo, label=n % 3) for n, photo in enumerate(with_copies.photos)]
    assert turned_classes(usual) == set()


def test_copies_that_dispute_their_label_are_never_scored(with_copies):
    labels = [0] * ORIGINALS + [1] + [0] * (ORIGINALS - 1)
    photos = tuple(replace(p, label=n) for p, n in zip(with_copies.photos, labels, strict=True))
    for seed in range(4):
        train, _ = split(PhotoSet(photos, ("a", "b"), "set"), (10, 90), seed, lasting=True)
        assert {photos[0], photos[ORIGINALS]} <= set(train.photos)
