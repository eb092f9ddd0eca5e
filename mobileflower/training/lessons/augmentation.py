"""Random views of photos. All chance comes from the generator given, so any view can be redrawn."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageEnhance

from mobileflower.data.photos.preprocessing import Pixels

_WIDEST_ASPECT = 4 / 3
_CORNER_GREY = (124, 116, 104)
_STRONGEST_ALIASING, _STRONGEST_GRAIN = 2.0, 2.5


@dataclass(frozen=True)
class Augmentation:
    smallest_crop: float = 1.0
    """As a share of the photo's area."""
    flip: bool = False
    degrees: float = 0.0
    jitter: float = 0.0
    """Brightness, contrast and saturation each change by up to this share."""
    aliased: float = 0.25
    """The share of views scaled without antialiasing, as Android's libraries scale photos."""
    mixup: float = 0.0
    cutmix: float = 0.0
    """The parameters of the beta distributions that mixing draws from; zero turns one off."""

    def view(self, pixels: Pixels, size: int, random: Generator) -> Pixels:
        photo = Image.fromarray(pixels)
        box = self._crop(photo.width, random)
        image = photo.resize((size, size), Image.Resampling.BILINEAR, box)
        if random.random() < self.aliased:
            image = _aliased(image, photo.resize(image.size, Image.Resampling.NEAREST, box), random)
        if self.flip and random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        # Half stay upright, because real photos have no grey corners.
        if self.degrees and random.random() < 0.5:
            angle = random.uniform(-self.degrees, self.degrees)
            image = image.rotate(angle, Image.Resampling.BILINEAR, fillcolor=_CORNER_GREY)
        if self.jitter:
            for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
                image = change(image).enhance(1 + random.uniform(-self.jitter, self.jitter))
        return np.asarray(image)

    def mixed(self, batch: Pixels, random: Generator) -> tuple[Pixels, float]:
        """Mix each view with its partner in the reversed batch. Also gives the share it keeps."""
        if not (self.mixup or self.cutmix):
            return batch, 1.0
        if not self.cutmix or (self.mixup and random.random() < 0.5):
            kept = float(random.beta(self.mixup, self.mixup))
            blend = np.float32(kept) * batch + np.float32(1 - kept) * batch[::-1]
            return blend.round().astype(np.uint8), kept
        size = batch.shape[1]
        side = int(size * math.sqrt(random.beta(self.cutmix, self.cutmix) / 2))
        top, left = random.integers(size - side + 1, size=2)
        patch = np.s_[:, top : top + side, left : left + side]
        pasted = batch.copy()
        pasted[patch] = batch[::-1][patch]
        return pasted, 1 - (side / size) ** 2

    def _crop(self, side: int, random: Generator) -> tuple[float, float, float, float]:
        if self.smallest_crop == 1:
            return 0, 0, side, side
        area, aspect = (
            random.uniform(self.smallest_crop, 1),
            _WIDEST_ASPECT ** random.uniform(-1, 1),
        )
        width, height = (side * min(math.sqrt(area * a), 1) for a in (aspect, 1 / aspect))
        left, top = random.uniform(0, side - width), random.uniform(0, side - height)
        return left, top, min(left + width, side), min(top + height, side)


def _aliased(smooth: Image.Image, nearest: Image.Image, random: Generator) -> Image.Image:
    """A full-size photo has detail that our stored copy lacks. Sampled, it is grain near edges."""
    overshot = np.asarray(Image.blend(smooth, nearest, random.uniform(1, _STRONGEST_ALIASING)))
    coarse = smooth.reduce(2).resize(smooth.size, Image.Resampling.BICUBIC)
    detail = np.asarray(nearest, np.float32) - np.asarray(coarse)
    grain = random.standard_normal((*detail.shape[:2], 1), np.float32)
    grainy = overshot + random.uniform(0, _STRONGEST_GRAIN) * grain * detail
    return Image.fromarray(grainy.round().clip(0, 255).astype(np.uint8))
