import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from mobileflower.data.duplicates import neighbours
from mobileflower.data.duplicates.finding import duplicate_groups, straddling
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
