import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from mobileflower.data.photos.decoding import BrokenPhoto, load_pixels, open_photo
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.data.photos.sets import Photo
from tests.support import draw_flower

FLOWER = draw_flower(2, 0, (160, 120))
GREY = FLOWER.convert("L")
# How a camera held in each orientation stores the upright scene.
STORED = {
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.transpose(1, 0, 2),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].transpose(1, 0, 2),
    8: lambda a: np.rot90(a, -1),
}


def saved(tmp_path, image, format, **options):
    path = tmp_path / "photo.jpg"  # the content decides, not the name
    if format == "HEIF":
        pillow_heif.register_heif_opener()
    image.save(path, format, **options)
    return Photo(path, path.name)


def distance(photo, expected=FLOWER):
    preprocessing = Preprocessing(32)
    pixels = load_pixels([photo], preprocessing)[0].astype(int)
    return np.abs(pixels - preprocessing.fit(expected.convert("RGB"))).mean()


@pytest.mark.parametrize(
    "format", ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "GIF", "PPM", "JPEG2000"]
)
def test_every_format_gives_the_same_pixels(tmp_path, format):
    assert distance(saved(tmp_path, FLOWER, format, quality=95)) < 2


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(tmp_path, format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(STORED[orientation](np.asarray(FLOWER)))
    photo = saved(tmp_path, stored, format, exif=exif.tobytes(), quality=95)
    assert distance(photo) < 2
    assert open_photo(photo).size == FLOWER.size


@pytest.mark.parametrize(
    ("image", "format", "expected"),
    [
        (FLOWER.convert("RGBA"), "PNG", FLOWER),
        (FLOWER.quantize(256), "PNG", FLOWER),
        (FLOWER.convert("CMYK"), "JPEG", FLOWER),
        (FLOWER.convert("CMYK"), "TIFF", FLOWER),
        (FLOWER.convert("LAB"), "TIFF", FLOWER),
        (GREY, "JPEG", GREY),
        (GREY.convert("LA"), "PNG", GREY),
        (Image.fromarray(np.asarray(GREY).astype("<u2") * 257), "PNG", GREY),
        (Image.fromarray((np.asarray(GREY).astype("u2") * 257).astype(">u2")), "TIFF", GREY),
        (Image.fromarray(np.asarray(GREY).astype("<u2") * 257), "PPM", GREY),
        (Image.fromarray(np.asarray(GREY).astype("f4") / 255), "TIFF", GREY),
    ],
    ids=lambda value: getattr(value, "mode", value),
)
def test_every_mode_gives_the_same_pixels(tmp_path, image, format, expected):
    assert distance(saved(tmp_path, image, format, quality=95), expected) < 2


@pytest.mark.parametrize("palette", [False, True])
def test_what_is_transparent_is_white_whatever_lies_beneath(tmp_path, palette):
    cut_out, expected = FLOWER.convert("RGBA"), FLOWER.copy()
    cut_out.paste((255, 0, 255, 0), (0, 0, 80, 120))
    expected.paste("white", (0, 0, 80, 120))
    assert (
        distance(saved(tmp_path, cut_out.quantize() if palette else cut_out, "PNG"), expected) < 3
    )


def display_p3():
    """sRGB's profile with Display P3's primaries (adapted to D50) and another description."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"rXYZ": (0.5151, 0.2412, -0.0011),
        b"gXYZ": (0.2920, 0.6922, 0.0419),
        b"bXYZ": (0.1571, 0.0666, 0.7841),
    }
    for tag, xyz in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(v * 65536) for v in xyz))
    return bytes(profile)


def in_display_p3(image):
    wide = ImageCms.ImageCmsProfile(io.BytesIO(display_p3()))
    converted = ImageCms.profileToProfile(image, ImageCms.createProfile("sRGB"), wide)
    return Image.fromarray(np.asarray(converted))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_a_wide_gamut_profile_is_converted(tmp_path, format):
    wide = in_display_p3(FLOWER)
    assert distance(saved(tmp_path, wide, format, quality=95)) > 6
    assert distance(saved(tmp_path, wide, format, quality=95, icc_profile=display_p3())) < 2.5


def test_a_heic_that_names_its_gamut_without_a_profile_is_converted(tmp_path):
    colours = {"color_primaries": 12, "transfer_characteristics": 13, "matrix_coefficients": 6}
    photo = saved(tmp_path, in_display_p3(FLOWER), "HEIF", quality=95, full_range_flag=1, **colours)
    assert distance(photo) < 2.5


def test_a_damaged_profile_or_exif_spoils_nothing(tmp_path):
    junk = {"icc_profile": b"junk" * 50, "exif": b"Exif\0\0junk junk"}
    assert distance(saved(tmp_path, FLOWER, "JPEG", quality=95, **junk)) < 2


@pytest.mark.parametrize("format", ["JPEG", "BMP"])
def test_a_large_photo_is_decoded_small_and_gives_the_same_pixels(tmp_path, format):
    large = FLOWER.resize((1603, 1201))
    photo = saved(tmp_path, large, format)
    assert 96 <= open_photo(photo, 32).height < 192
    assert distance(photo, large) < 2


def test_200_megapixels_open(tmp_path):
    photo = saved(tmp_path, Image.new("L", (16320, 12240), 90), "JPEG")
    assert distance(photo, Image.new("L", (64, 64), 90)) < 1


@pytest.mark.parametrize("side", [18_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, recwarn, side):
    photo = saved(tmp_path, FLOWER, "PNG")
    content = bytearray(photo.read())
    struct.pack_into(">II", content, 16, side, side)
    struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    photo.path.write_bytes(content)
    with pytest.raises(BrokenPhoto, match="limit of 300 megapixels"):
        open_photo(photo, 32)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_cut_file_is_broken(tmp_path, recwarn, format, kept):
    photo = saved(tmp_path, FLOWER, format)
    content = photo.read()
    photo.path.write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(BrokenPhoto, match=r"photo\.jpg isn't a readable photo"):
        open_photo(photo, 10)


def test_crop_takes_the_central_square():
    wide = ImageOps.expand(FLOWER.crop((0, 0, 120, 120)), (50, 0), "blue")
    square = Preprocessing(32).fit(FLOWER.crop((0, 0, 120, 120)))
    assert np.array_equal(Preprocessing(32, resize="crop").fit(wide), square)


def naming(photo, gamut, curve):
    """Pillow can't write these numbers, so they go into its file."""
    content = photo.read()
    if b"nclx" in content:
        at = content.index(b"nclx") + 4
        content = content[:at] + struct.pack(">HH", gamut, curve) + content[at + 4 :]
    else:
        chunk = b"cICP" + bytes([gamut, curve, 0, 1])
        whole = struct.pack(">I", 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        content = content[:33] + whole + content[33:]
    photo.path.write_bytes(content)
    return photo


@pytest.mark.parametrize("format", ["AVIF", "PNG"])
def test_a_gamut_that_is_only_named_is_converted(tmp_path, format):
    photo = saved(tmp_path, in_display_p3(FLOWER), format, quality=95)
    assert distance(naming(photo, 12, 13)) < 2.5


@pytest.mark.parametrize("format", ["AVIF", "PNG"])
@pytest.mark.parametrize(("curve", "grey", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)])
def test_hdr_has_its_usual_brightness_and_keeps_its_highlights(
    tmp_path, format, curve, grey, white
):
    """ITU-R BT.2408 gives each curve's signal for a grey card, 26 nits, and for white."""

    def level(signal):
        flat = Image.new("RGB", (32, 32), (round(255 * signal),) * 3)
        return open_photo(naming(saved(tmp_path, flat, format), 9, curve)).getpixel((9, 9))[1]

    assert abs(level(grey) - 100) <= 3
    assert 235 < level(white) < level(0.9) <= 255


def test_pillows_own_limit_stays_as_the_host_set_it(tmp_path, monkeypatch):
    photo = saved(tmp_path, FLOWER, "PNG")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert open_photo(photo).size == FLOWER.size
    assert Image.MAX_IMAGE_PIXELS == 100
