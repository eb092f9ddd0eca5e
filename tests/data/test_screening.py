import shutil

import numpy as np
import pytest

from mobileflower import progress
from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.data.photos.screening import without_broken
from mobileflower.errors import InputError
from tests.support import draw_flower


def with_cut_photos(photo_folder, tmp_path, count):
    folder = shutil.copytree(photo_folder, tmp_path / "flowers")
    for number in range(count):
        path = folder / "poppy" / f"{number}.jpg"
        path.write_bytes(path.read_bytes()[:900])
    return open_dataset(folder).everything


def test_broken_photos_are_all_named_skipped_and_counted(photo_folder, tmp_path, capsys):
    progress.show()
    sound = without_broken(with_cut_photos(photo_folder, tmp_path, 4))
    assert (len(sound), sound.skipped) == (86, tuple(f"poppy/{n}.jpg" for n in range(4)))
    said = capsys.readouterr().err
    assert all(f"{n}.jpg: it is cut short" in said for n in range(4))
    assert "4 broken of 90" in said


def test_too_many_broken_photos_are_an_error(photo_folder, tmp_path):
    with pytest.raises(InputError, match=r"10 of the 90 photos in flowers are broken \(poppy/0"):
        without_broken(with_cut_photos(photo_folder, tmp_path, 10))


def test_a_large_photo_is_decoded_once_and_gives_the_same_pixels(tmp_path):
    draw_flower(0, 0, (500, 400)).save(tmp_path / "large.bmp")
    listed = open_dataset(tmp_path).everything
    screened = without_broken(listed).photos
    for preprocessing in (Preprocessing(32), Preprocessing(resize="crop"), Preprocessing()):
        expected = load_pixels(listed.photos, preprocessing)
        assert np.array_equal(load_pixels(screened, preprocessing), expected)
    (tmp_path / "large.bmp").unlink()
    assert np.array_equal(load_pixels(screened, Preprocessing()), expected)
