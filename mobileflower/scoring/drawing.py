"""A photo with a model's answer written above it, and its explanation laid over it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.scoring.explanations import Explanation

SIDE = 768
_TEXT_SIZE, _PADDING, _NARROWEST = 26, 12, 480
# For scripts that DejaVu lacks: the broadest fonts of macOS, Windows and Linux.
_SYSTEM_FONTS = ("Arial Unicode", "msyh", "malgun", "Nirmala", "NotoSansCJK-Regular")
_HEAT_COLOURS = np.array([(20, 10, 70), (130, 30, 130), (240, 90, 40), (255, 240, 90)])


def reduced(image: Image.Image) -> Image.Image:
    width, height = (max(1, round(side * SIDE / max(image.size))) for side in image.size)
    return image.resize((width, height))


def picture(
    image: Image.Image,
    captions: Sequence[str],
    preprocessing: Preprocessing,
    explanation: Explanation | None = None,
) -> Image.Image:
    if explanation:
        image = _overlaid(image.crop(preprocessing.box(image)), explanation)
    line = _TEXT_SIZE + _PADDING
    top = len(captions) * line + _PADDING
    sheet = Image.new("RGB", (max(image.width, _NARROWEST), top + image.height), (24, 24, 24))
    sheet.paste(image, ((sheet.width - image.width) // 2, top))
    pen, room = ImageDraw.Draw(sheet), sheet.width - 2 * _PADDING
    for number, caption in enumerate(captions):
        caption = caption[:200]
        font = _font_for(caption)
        if (length := font.getlength(caption)) > room:
            font = font.font_variant(size=max(8, int(_TEXT_SIZE * room / length)))
        pen.text((_PADDING, _PADDING + number * line), caption, "white", font)
    return sheet


def _overlaid(image: Image.Image, explanation: Explanation) -> Image.Image:
    coarse = Image.fromarray((explanation.heat * 255).astype(np.uint8))
    if explanation.method == "SCDA mask":
        kept = coarse.resize(image.size, Image.Resampling.NEAREST)
        return Image.composite(image, image.point(lambda value: value // 4), kept)
    heat = coarse.resize(image.size, Image.Resampling.BICUBIC)
    stops = np.linspace(0, 255, len(_HEAT_COLOURS))
    palette = [np.interp(np.arange(256), stops, channel) for channel in _HEAT_COLOURS.T]
    heat.putpalette(np.stack(palette, 1).astype(np.uint8).tobytes())
    return Image.blend(image.convert("L").convert("RGB"), heat.convert("RGB"), 0.55)


@cache
def _fonts() -> list[ImageFont.FreeTypeFont]:
    # Found without importing matplotlib, which takes longer than the whole prediction.
    matplotlib = find_spec("matplotlib")
    assert matplotlib and matplotlib.origin
    dejavu = Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    fonts = []
    for name in (dejavu, *_SYSTEM_FONTS):
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, _TEXT_SIZE))
    return fonts


def _font_for(text: str) -> ImageFont.FreeTypeFont:
    def missing(font: ImageFont.FreeTypeFont) -> int:
        placeholder = bytes(font.getmask("\U0010fffd"))
        return sum(bytes(font.getmask(c)) == placeholder for c in set(text) if not c.isascii())

    return min(_fonts(), key=missing)
