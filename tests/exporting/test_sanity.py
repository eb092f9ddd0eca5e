from pathlib import Path

import numpy as np
import pytest

from mobileflower.data.photos.sets import Photo, PhotoSet
from mobileflower.errors import InputError
from mobileflower.exporting.sanity import check_above_chance


def check(labels, answers):
    photos = tuple(Photo(Path(f"{n}.jpg"), f"{n}.jpg", label) for n, label in enumerate(labels))
    check_above_chance(np.eye(3)[answers], PhotoSet(photos, ("a", "b", "c"), "photos"))


def test_one_answer_for_everything_is_refused_unless_the_photos_are_nearly_one_class():
    with pytest.raises(InputError, match="--mean and --std"):
        check([0] * 14 + [1] * 4 + [2] * 4, [0] * 22)
    check([0] * 21 + [1], [0] * 22)
