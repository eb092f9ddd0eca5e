from PIL import Image

from mobileflower.data.photos.kept import keep_photos
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.data.photos.sets import Photo, PhotoSet
from tests.support import draw_flower


def test_copies_carry_no_metadata_or_path_and_do_not_decay(tmp_path):
    exif = Image.Exif()
    exif[0x013B] = "Private Name"
    draw_flower(0, 0).save(tmp_path / "a.jpg", exif=exif, comment="Private Name")
    original = Photo(tmp_path / "a.jpg", "a.jpg", 0)
    first = keep_photos(PhotoSet((original,), ("x",), "set"), Preprocessing(32), tmp_path / "1")
    second = keep_photos(first, Preprocessing(32), tmp_path / "2")

    stored = b"".join(file.read_bytes() for file in (tmp_path / "1").iterdir())
    assert b"Private" not in stored
    assert tmp_path.name.encode() not in stored
    assert second.photos[0].read() == first.photos[0].read()
    assert second.photos[0].digest() == original.digest()
