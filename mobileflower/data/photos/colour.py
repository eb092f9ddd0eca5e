"""Any of Pillow's modes and colour profiles, brought to 8-bit sRGB."""

import io
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

# Linear Display P3 and BT.2020 to linear sRGB, by their numbers in ITU-T H.273.
_WIDE_PRIMARIES = {
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0983)),
    9: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),
}
_PQ, _HLG = 16, 18
_WHITE_NITS = 203
_KNEE = 0.75
_NAMED_COLOURS: dict[str | None, re.Pattern[bytes]] = {
    "AVIF": re.compile(rb"\0\0\0\x13colrnclx\0(.)\0(.)", re.DOTALL),
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL),
}
_PIXELS_BEGIN = re.compile(rb"mdat|IDAT")
_HEADER_BYTES = 2**16


def flattened(image: Image.Image) -> Image.Image:
    """The image as 8-bit L, RGB or CMYK, with whatever is transparent laid on white."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        # Integer files use 16 bits. Float files run from 0 to 1, or else from 0 to 255.
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        grey = np.nan_to_num(values * np.float32(255 / white) + np.float32(0.5)).clip(0, 255)
        return Image.fromarray(grey.astype(np.uint8))
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        paper = Image.new("RGB", image.size, "white")
        paper.paste(layer, mask=layer)
        return paper
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def named_colours(image: Image.Image, file: BinaryIO) -> dict[str, int]:
    """The gamut and curve that an AVIF or a PNG names, which Pillow doesn't report."""
    pattern = _NAMED_COLOURS.get(image.format)
    if pattern is None:
        return {}
    position = file.tell()
    file.seek(0)
    found = pattern.search(_PIXELS_BEGIN.split(file.read(_HEADER_BYTES), 1)[0])
    file.seek(position)
    keys = ("color_primaries", "transfer_characteristics")
    return dict(zip(keys, map(ord, found.groups()), strict=True)) if found else {}


def in_srgb(image: Image.Image, info: Mapping[Any, Any]) -> Image.Image:
    """A flattened image as sRGB. With no usable profile it is taken to be sRGB, as viewers do."""
    named, profile = info.get("nclx_profile", {}), info.get("icc_profile")
    gamut, curve = named.get("color_primaries"), named.get("transfer_characteristics")
    # Beside an HDR curve, a profile is only a stand-in for viewers that lack it.
    hdr = curve in (_PQ, _HLG)
    transform = _to_srgb(profile, image.mode) if isinstance(profile, bytes) and not hdr else None
    if transform:
        return transform.apply(image)
    image = image if image.mode == "RGB" else image.convert("RGB")
    if hdr or (gamut in _WIDE_PRIMARIES and not profile):
        matrix = np.array(_WIDE_PRIMARIES.get(gamut, np.eye(3)), np.float32)
        return _from_named(image, matrix, curve)
    return image


def _from_named(image: Image.Image, matrix: NDArray[np.float32], curve: int | None) -> Image.Image:
    steps = 4095
    level_of = np.interp(np.arange(steps + 1) / steps, _light(None), np.arange(256)).round()
    light = _light(curve)[np.asarray(image)] @ matrix.T
    if curve in (_PQ, _HLG):
        # Highlights roll off towards white. All three channels scale alike, which keeps the hue.
        peak = np.maximum(light.max(-1, keepdims=True), _KNEE)
        light *= (1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)) / peak
    converted = (light * steps + 0.5).clip(0, steps).astype(np.uint16)
    return Image.fromarray(level_of.astype(np.uint8)[converted])


def _light(curve: int | None) -> NDArray[np.float32]:
    """Each level's linear light, where white is 1. The HDR curves are ITU-R BT.2100's."""
    levels = np.linspace(0, 1, 256, dtype=np.float32)
    if curve == _PQ:
        root = levels ** (1 / 78.84375)
        share = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
        return share * (10_000 / _WHITE_NITS)
    if curve == _HLG:
        upper = (np.exp((levels - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(levels <= 0.5, levels**2 / 3, upper) ** 1.2 * (1000 / _WHITE_NITS)
    return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, ImageCms.PyCMSError:
        return None
    # Most profiles are sRGB under one name or another, and applying them would only take time.
    chart = Image.frombytes(mode, (256, 1), np.random.default_rng(0).bytes(256 * len(mode)))
    change = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
