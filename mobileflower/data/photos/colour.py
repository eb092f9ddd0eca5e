"""Any of Pillow's modes and colour profiles, brought to 8-bit sRGB."""

import io
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

# Linear Display P3 and BT.2020 to linear sRGB, by their numbers in ITU-T H.273.
_WIDE_PRIMARIES = {
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0983)),
    9: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),
}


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


def in_srgb(image: Image.Image, info: Mapping[Any, Any]) -> Image.Image:
    """A flattened image as sRGB. With no usable profile it is taken to be sRGB, as viewers do."""
    profile = info.get("icc_profile")
    transform = _to_srgb(profile, image.mode) if isinstance(profile, bytes) else None
    if transform:
        return transform.apply(image)
    image = image if image.mode == "RGB" else image.convert("RGB")
    # A HEIC may name its gamut instead of carrying a profile.
    matrix = _WIDE_PRIMARIES.get(info.get("nclx_profile", {}).get("color_primaries"))
    return _from_primaries(image, np.array(matrix, np.float32)) if matrix and not profile else image


def _from_primaries(image: Image.Image, matrix: NDArray[np.float32]) -> Image.Image:
    levels = np.linspace(0, 1, 256, dtype=np.float32)
    light = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    steps = 4095
    level_of = np.interp(np.arange(steps + 1) / steps, light, np.arange(256)).round()
    converted = (light[np.asarray(image)] @ (steps * matrix.T) + 0.5).clip(0, steps)
    return Image.fromarray(level_of.astype(np.uint8)[converted.astype(np.uint16)])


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
