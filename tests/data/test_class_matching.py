from pathlib import Path

import pytest

from mobileflower.data.labels.matching import match_classes, relabelled
from mobileflower.data.layouts.oxford import NUMBERS, SPECIES
from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError

TWELVE = [f"kind {letter}" for letter in "abcdefghijkl"]


def one_each(classes, **facts):
    photos = tuple(Photo(Path(name), name, label) for label, name in enumerate(classes))
    return PhotoSet(photos, tuple(classes), "set", **facts)


@pytest.mark.parametrize(
    ("classes", "labels", "expected"),
    [
        (["roses", "Water_Lily", "daisies"], ["daisy", "water lily", "rose"], [2, 1, 0]),
        (["irises", "cafe\u0301"], ["café", "iris"], [1, 0]),
        (["daisy", "rose"], ["oxeye daisy", "desert-rose", "rose"], [None, 2]),
        (["glass", "glasses"], ["glasses", "cup"], [None, 0]),
        (["bass", "tulip"], ["base", "tulips"], [None, 1]),
        (["v1.1", "v11"], ["v 1.1", "other"], [0, None]),
        (["crane"], ["crane", "crane"], [None]),
        (["1", "10", "2"], ["01", "02", "10"], [0, 2, 1]),
        (["0", "1", "2"], ["1", "2", "3"], [None] * 3),
        (["1", "2", "3"], ["a", "b", "c"], [0, 1, 2]),
        (sorted(map(str, range(12))), TWELVE, [None] * 12),
    ],
)
def test_matches(classes, labels, expected):
    assert match_classes(one_each(classes), labels) == expected


def test_oxfords_numbers_and_species_match_both_ways_in_any_order():
    folders = sorted(NUMBERS)
    by_folder = relabelled(one_each(folders), sorted(SPECIES))
    assert {p.name: by_folder.classes[p.label] for p in by_folder.photos} == dict(
        zip(NUMBERS, SPECIES, strict=True)
    )
    matches = match_classes(one_each(SPECIES, class_keys=NUMBERS), folders)
    assert tuple(folders[output] for output in matches) == NUMBERS


def test_a_records_class_number_is_an_output():
    assert match_classes(one_each(["2", "10"], numbered_by_output=True), TWELVE) == [2, 10]


def test_unknown_classes_are_left_out_and_all_unknown_is_an_error():
    kept = relabelled(one_each(["tulips", "roses"]), ["a", "b", "rose"])
    assert [(photo.name, photo.label) for photo in kept.photos] == [("roses", 2)]
    with pytest.raises(InputError, match=r"cat_to_name\.json"):
        relabelled(one_each(sorted(map(str, range(12)))), TWELVE)
