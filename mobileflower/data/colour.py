"""Any of Pillow's modes and colour profiles, brought to 8-bit sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms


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
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """A flattened image as sRGB. With no usable profile it is taken to be sRGB, as viewers do."""
    transform = _to_srgb(profile, image.mode) if isinstance(profile, bytes) else None
    if transform:
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (source.profile.profile_description or "").startswith(("sRGB IEC", "sRGB built-in")):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
