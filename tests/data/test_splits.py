from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.data.splits import balanced_sample, lasting_sample, split

class_sizes = st.lists(st.integers(1, 40), min_size=1, max_size=8)
all_shares = st.sampled_from([(0.8, 0.2), (70, 10, 20), (1, 3), (2, 0, 1)])


def made_up(number, label, like=None):
    """`like` is the number of the photo that it is a re-saved copy of."""
    signature = np.random.default_rng(number if like is None else like).bytes(579)
    return Photo(Path(str(number)), str(number), label, None, f"{number:016x}", signature)


def distinct_photos(sizes, labelled=True):
    labels = np.repeat(np.arange(len(sizes)), sizes).tolist()
    photos = tuple(made_up(n, label if labelled else None) for n, label in enumerate(labels))
    return PhotoSet(photos, tuple(map(str, range(len(sizes)))) if labelled else (), "made up")


@given(class_sizes, all_shares, st.integers(0, 99))
def test_a_split_is_a_stratified_partition(sizes, shares, seed):
    photos = distinct_photos(sizes)
    parts = split(photos, shares, seed)
    assert sorted(p.name for part in parts for p in part.photos) == sorted(
        p.name for p in photos.photos
    )
    counts = np.array([np.bincount(part.labels, minlength=len(sizes)) for part in parts])
    assert np.abs(counts - np.outer(shares, sizes) / sum(shares)).max() <= 2
    assert counts[0].all()
    assert counts[np.array(shares) > 0][:, np.array(sizes) >= 5].all()
    assert not counts[np.array(shares) == 0].any()


def test_rounding_evens_out_over_many_small_classes():
    assert abs(len(split(distinct_photos([7] * 100), (80, 20), 0)[1]) - 140) <= 1


def test_the_seed_decides_the_split_with_or_without_labels():
    for photos in (distinct_photos([50]), distinct_photos([50], labelled=False)):
        assert split(photos, (1, 1), 1) == split(photos, (1, 1), 1) != split(photos, (1, 1), 2)


@given(class_sizes, st.integers(0, 200), st.integers(0, 99))
def test_every_prefix_of_a_sample_is_balanced(sizes, count, seed):
    sample = balanced_sample(distinct_photos(sizes), count, seed)
    assert len(set(sample.photos)) == len(sample) == min(count, sum(sizes))
    for end in range(1, len(sample) + 1):
        taken = np.bincount(sample.labels[:end], minlength=len(sizes))
        assert (taken >= np.minimum(sizes, taken.max() - 1)).all()


def lasting(photos, seed):
    """The digests of the training, validation and held-out photos."""
    parts = split(photos, (70, 10, 20), seed, lasting=True)
    return [{photo.digest() for photo in part.photos} for part in parts]


def with_more(photos, more):
    return replace(photos, photos=(*more, *photos.photos), classes=(*photos.classes, "new"))


@given(st.lists(st.integers(8, 60), min_size=2, max_size=6), st.integers(0, 999), st.randoms())
def test_no_seen_photo_is_held_out_after_photos_copies_and_a_class_are_added(sizes, seed, random):
    photos = distinct_photos(sizes)
    more = [made_up(1000 + n, random.randrange(len(sizes) + 1)) for n in range(40)]
    for n in random.sample(range(len(photos)), 2):
        more.append(made_up(2000 + n, photos.photos[n].label, like=n))
    train, validation, _ = lasting(photos, seed)
    assert lasting(with_more(photos, more), seed)[2].isdisjoint(train | validation)


@pytest.mark.parametrize("sizes", [[200] * 5, [10] * 100])
@pytest.mark.parametrize("seed", range(3))
def test_held_out_photos_stay_after_a_few_more_or_a_new_class(sizes, seed):
    photos = distinct_photos(sizes)
    held_out = lasting(photos, seed)[2]
    grown = with_more(photos, [made_up(1000 + n, n % len(sizes)) for n in range(20)])
    assert len(held_out & lasting(grown, seed)[2]) >= 0.95 * len(held_out)
    new_class = with_more(photos, [made_up(1000 + n, len(sizes)) for n in range(200)])
    assert held_out <= lasting(new_class, seed)[2]
    assert 0.16 < len(held_out) / len(photos) < 0.25


@given(class_sizes, st.integers(0, 999), st.randoms())
def test_names_order_and_other_classes_have_no_say(sizes, seed, random):
    photos = distinct_photos([*sizes, 9])
    label_of = random.sample(range(len(sizes)), len(sizes))
    kept = [replace(p, name=f"x{p.name}", label=label_of[p.label]) for p in photos.photos[:-9]]
    renamed = PhotoSet(tuple(random.sample(kept, len(kept))), tuple("abcdefgh"), "renamed")
    removed = {photo.digest() for photo in photos.photos[-9:]}
    assert lasting(renamed, seed) == [part - removed for part in lasting(photos, seed)]


@given(class_sizes, st.integers(0, 999))
def test_a_lasting_split_reaches_every_class_that_can_spare_a_photo(sizes, seed):
    parts = split(distinct_photos(sizes), (70, 10, 20), seed, lasting=True)
    train, validation, held_out = (np.bincount(p.labels, minlength=len(sizes)) for p in parts)
    assert (train + validation + held_out).tolist() == sizes
    assert train.all()
    assert (held_out > 0).tolist() == [size > 1 for size in sizes]
    assert (np.abs(held_out - 0.2 * np.array(sizes)) <= 1 + 1.6 * np.sqrt(sizes)).all()


def test_a_set_in_which_every_photo_has_copies_still_has_its_shares():
    photos = tuple(made_up(n, n // 3 % 2, like=n // 3) for n in range(900))
    parts = split(PhotoSet(photos, ("a", "b"), "bursts"), (70, 10, 20), 0, lasting=True)
    assert [len(part) / 900 for part in parts] == pytest.approx([0.7, 0.1, 0.2], abs=0.06)


def test_a_lasting_sample_mostly_stays():
    photos = distinct_photos([500])
    before, after = (
        set(lasting_sample(p, 100).photos) for p in (photos.subset(range(490)), photos)
    )
    assert len(before) == 100
    assert len(before & after) >= 95
