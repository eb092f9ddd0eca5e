import io

import numpy as np
import pytest
from PIL import Image

from mobileflower.data.layouts.arguments import gather
from mobileflower.data.photos.decoding import open_photo
from mobileflower.errors import InputError
from tests.support import draw_flower

FLOWER = draw_flower(0, 0)
PIXELS = np.asarray(FLOWER)


def saved(image, **options):
    file = io.BytesIO()
    image.save(file, "PNG", **options)
    return file.getvalue()


def test_every_form_gives_the_same_pixels(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    FLOWER.save(tmp_path / "a.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.open(io.BytesIO(saved(FLOWER.transpose(Image.ROTATE_90), exif=exif)))
    forms = ["~/a.png", saved(FLOWER), FLOWER, FLOWER.convert("RGBA"), sideways, PIXELS]
    forms += [PIXELS / 255, PIXELS.astype(np.float32), PIXELS.transpose(2, 0, 1)]
    for given in [*forms, forms]:
        photos, singled_out = gather(given)
        assert len(singled_out) == len(photos) == (len(forms) if given is forms else 1)
        assert all(np.array_equal(open_photo(photo), PIXELS) for photo in photos.photos)
    assert sideways.size == FLOWER.size[::-1]


def test_a_batch_is_several_photos():
    photos, _ = gather(np.stack([PIXELS, PIXELS[::-1]]))
    assert [photo.name for photo in photos.photos] == ["photo 1", "photo 2"]
    assert np.array_equal(open_photo(photos.photos[1]), PIXELS[::-1])


@pytest.mark.parametrize(
    ("given", "phrase"),
    [
        (PIXELS / 128 - 1, "without normalising"),
        (PIXELS * np.nan, "aren't pixels"),
        (np.zeros((8, 8, 8), np.uint8), r"shape \(8, 8, 8\)"),
        (np.zeros((0, 8, 3), np.uint8), "no pixels"),
        ([FLOWER, 3], "Photo 2 is of type int"),
        (None, "NoneType"),
        ("", "empty path"),
    ],
)
def test_what_is_not_a_photo_is_refused(given, phrase):
    with pytest.raises(InputError, match=phrase):
        gather(given)
