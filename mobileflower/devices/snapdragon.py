"""Qualcomm's chips, by the part numbers and platform names that Android reports."""

import re
from typing import NamedTuple


class Snapdragon(NamedTuple):
    part: str
    name: str
    hexagon: int | None
    """The version of its NPU, where LiteRT can use it."""
    platform: str | None = None


_CHIPS = (
    Snapdragon("SM8850", "8 Elite Gen 5", 81),
    Snapdragon("SM8845", "8 Gen 5", 81),
    Snapdragon("SM8750", "8 Elite", 79),
    Snapdragon("SM8735", "8s Gen 4", None),
    Snapdragon("SM8650", "8 Gen 3", 75),
    Snapdragon("SM8635", "8s Gen 3", 73),
    Snapdragon("SM8550", "8 Gen 2", 73),
    Snapdragon("SM8475", "8+ Gen 1", 69),
    Snapdragon("SM8450", "8 Gen 1", 69),
    Snapdragon("SM8350", "888", 68, "lahaina"),
    Snapdragon("SM8250", "865 or 870", None, "kona"),
    Snapdragon("SM8150", "855 or 860", None, "msmnile"),
    Snapdragon("SDM845", "845", None, "sdm845"),
    Snapdragon("MSM8998", "835", None, "msm8998"),
    Snapdragon("SM7675", "7+ Gen 3", 73),
    Snapdragon("SM7635", "7s Gen 3", None),
    Snapdragon("SM7550", "7 Gen 3", 73),
    Snapdragon("SM7475", "7+ Gen 2", 69),
    Snapdragon("SM7450", "7 Gen 1", 69),
    Snapdragon("SM7435", "7s Gen 2", 73),
    Snapdragon("SM7350", "780G", 68),
    Snapdragon("SM7325", "778G", 68),
    Snapdragon("SM7250", "765", None),
    Snapdragon("SM7225", "750G", None),
    Snapdragon("SM7150", "730 or 732G", None),
    Snapdragon("SM7125", "720G", None),
    Snapdragon("SM6450", "6 Gen 1", 73),
    Snapdragon("SM6375", "695", None),
    Snapdragon("SM6350", "690", None),
    Snapdragon("SM6225", "680 or 685", None),
    Snapdragon("SM6125", "665", None),
    Snapdragon("SM6115", "662", None),
    Snapdragon("SM4450", "4 Gen 2", None),
    Snapdragon("SM4350", "480", None),
)


def find_snapdragon(text: str) -> Snapdragon | None:
    """The chip whose part number, or else whose platform name, is in `text`."""
    by_part = (chip for chip in _CHIPS if re.search(rf"\b{chip.part}(?!\d)", text, re.IGNORECASE))
    return next(by_part, None) or next((c for c in _CHIPS if c.platform == text), None)
