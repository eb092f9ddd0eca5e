from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.data.splits import balanced_sample, split

class_sizes = st.lists(st.integers(1, 40), min_size=1, max_size=8)
all_shares = st.sampled_from([(0.8, 0.2), (70, 10, 20), (1, 3), (2, 0, 1)])


def distinct_photos(sizes, labelled=True):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(sizes)), sizes).tolist()
    photos = tuple(
        Photo(Path(str(n)), str(n), label if labelled else None, signature=random.bytes(579))
        for n, label in enumerate(labels)
    )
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
    assert counts[np.argmax(shares)].all()
    assert counts[np.array(shares) > 0][:, np.array(sizes) >= 5].all()
    assert not counts[np.array(shares) == 0].any()


def test_rounding_evens_out_over_many_small_classes():
    assert [len(part) for part in split(distinct_photos([7] * 100), (80, 20), 0)] == [560, 140]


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
