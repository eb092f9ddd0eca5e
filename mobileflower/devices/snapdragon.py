"""Qualcomm's chips, by the part numbers and platform names that Android reports."""

import re
from typing import NamedTuple

from mobileflower.errors import InputError


class Snapdragon(NamedTuple):
    part: str
    name: str
    hexagon: int | None = None
    """The version of its NPU, where QNN can use it."""
    qnn_id: int | None = None
    platform: str | None = None

    @property
    def label(self) -> str:
        return f"Snapdragon {self.name} ({self.part})"


_CHIPS = (
    Snapdragon("SM8850", "8 Elite Gen 5", 81, 87),
    Snapdragon("SM8845", "8 Gen 5", 81, 97),
    Snapdragon("SM8750", "8 Elite", 79, 69),
    Snapdragon("SM8735", "8s Gen 4", 73, 85),
    Snapdragon("SM8650", "8 Gen 3", 75, 57),
    Snapdragon("SM8635", "8s Gen 3", 73, 68),
    Snapdragon("SM8550", "8 Gen 2", 73, 43),
    Snapdragon("SM8475", "8+ Gen 1", 69, 42),
    Snapdragon("SM8450", "8 Gen 1", 69, 36),
    Snapdragon("SM8350", "888", 68, 30, "lahaina"),
    Snapdragon("SM8250", "865 or 870", platform="kona"),
    Snapdragon("SM8150", "855 or 860", platform="msmnile"),
    Snapdragon("SDM845", "845", platform="sdm845"),
    Snapdragon("MSM8998", "835", platform="msm8998"),
    Snapdragon("SM7750", "7 Gen 4", 73, 86),
    Snapdragon("SM7675", "7+ Gen 3", 73, 70),
    Snapdragon("SM7635", "7s Gen 3", 73, 73),
    Snapdragon("SM7550", "7 Gen 3", 73, 64),
    Snapdragon("SM7475", "7+ Gen 2", 69, 54),
    Snapdragon("SM7450", "7 Gen 1", 69, 41),
    Snapdragon("SM7435", "7s Gen 2", 73, 61),
    Snapdragon("SM7350", "780G", 68, 32),
    Snapdragon("SM7325", "778G", 68, 35),
    Snapdragon("SM7250", "765"),
    Snapdragon("SM7225", "750G"),
    Snapdragon("SM7150", "730 or 732G"),
    Snapdragon("SM7125", "720G"),
    Snapdragon("SM6650", "6 Gen 4", 73, 74),
    Snapdragon("SM6475", "6 Gen 3", 73, 76),
    Snapdragon("SM6450", "6 Gen 1", 73, 50),
    Snapdragon("SM6375", "695"),
    Snapdragon("SM6350", "690"),
    Snapdragon("SM6225", "680 or 685"),
    Snapdragon("SM6125", "665"),
    Snapdragon("SM6115", "662"),
    Snapdragon("SM4450", "4 Gen 2"),
    Snapdragon("SM4350", "480"),
)
NPU_CHIPS = tuple(chip for chip in _CHIPS if chip.hexagon)


def find_snapdragon(text: str) -> Snapdragon | None:
    """The chip whose part number, or else whose platform name, is in `text`."""
    by_part = (chip for chip in _CHIPS if re.search(rf"\b{chip.part}(?!\d)", text, re.IGNORECASE))
    return next(by_part, None) or next((c for c in _CHIPS if c.platform == text), None)


def chip_named(name: str) -> Snapdragon:
    """The chip that `--soc` means: "SM8650", "SM8650-AB", "8 Gen 3" or "snapdragon-8-gen3"."""
    by_name = (c for c in _CHIPS if _spelling(name) in map(_spelling, c.name.split(" or ")))
    chip = find_snapdragon(name) or next(by_name, None)
    if chip is None or chip.hexagon is None:
        cause = f"{chip.label} has no NPU that QNN compiles for" if chip else f"--soc is {name!r}"
        choices = ", ".join(f"{each.part} ({each.name})" for each in NPU_CHIPS)
        raise InputError(f"{cause}. Choose one of {choices}.")
    return chip


def _spelling(name: str) -> str:
    bare = re.sub(r"qualcomm|snapdragon|^sd|for.galaxy|[^a-z0-9+]", "", name.lower())
    # The faster bin of these chips is the same part.
    return re.sub(r"(888|778g)\+", r"\1", bare.replace("plus", "+"))
