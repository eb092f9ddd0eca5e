"""How a decoded photo becomes a model's input."""

from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mobileflower.errors import InputError

Pixels = NDArray[np.uint8]
"""Raw RGB values: `[H, W, 3]` for one photo, `[N, H, W, 3]` for several."""

Resize = Literal["stretch", "crop"]
Channels = Literal["rgb", "bgr", "grey"]
SIZES = range(16, 1025)
GREY = (0.299, 0.587, 0.114)
"""The shares of red, green and blue in grey, as Pillow, OpenCV and torchvision have them."""


@dataclass(frozen=True)
class Preprocessing:
    """`mean` and `std` are on the 0 to 1 scale. "crop" takes the largest central part that fits."""

    size: int = 224
    """The height, and the width too unless that is given."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    resize: Resize = "stretch"
    width: int | None = None
    channels: Channels = "rgb"
    """What the network takes, which `mean` and `std` follow. A model is always given RGB."""

    def __post_init__(self) -> None:
        for side in self.shape:
            if side not in SIZES:
                raise InputError(f"--size is {side}. Choose {SIZES[0]} to {SIZES[-1]} pixels.")
        if self.width == self.size:
            object.__setattr__(self, "width", None)
        if self.channels not in get_args(Channels):
            raise InputError(f"--channels is {self.channels!r}. Choose rgb, bgr or grey.")
        if len(self.mean) != 3 or not all(0 <= value <= 1 for value in self.mean):
            raise InputError(f"--mean is {self.mean}. Give three values on the 0 to 1 scale.")
        if len(self.std) != 3 or not all(0 < value <= 1 for value in self.std):
            raise InputError(f"--std is {self.std}. Give three values above 0 and up to 1.")
        if self.resize not in ("stretch", "crop"):
            raise InputError(f"--resize is {self.resize!r}. Choose stretch or crop.")

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Format version 1 has neither a width nor channels."""
        mean, std = tuple(stored["mean"]), tuple(stored["std"])
        later = {name: stored[name] for name in ("width", "channels") if name in stored}
        return cls(stored["size"], mean, std, stored["resize"], **later)

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return self.size, self.size if self.width is None else self.width

    def box(self, image: Image.Image) -> tuple[int, int, int, int]:
        """The part of the image that the model sees."""
        (width, height), (rows, columns) = image.size, self.shape
        if self.resize == "crop":
            width = max(1, min(image.width, image.height * columns // rows))
            height = max(1, min(image.height, image.width * rows // columns))
        left, top = (image.width - width) // 2, (image.height - height) // 2
        return left, top, left + width, top + height

    def fit(self, image: Image.Image) -> Pixels:
        """Bring an upright RGB image to size, with an antialiased bilinear filter."""
        if self.resize == "crop":
            image = image.crop(self.box(image))
        # Width first: Pillow's own order varies with its version.
        narrow = image.resize((self.shape[1], image.height), Image.Resampling.BILINEAR)
        return np.asarray(narrow.resize(self.shape[::-1], Image.Resampling.BILINEAR))
