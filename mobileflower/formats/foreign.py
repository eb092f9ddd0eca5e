"""Anyone else's model file, on its real runtime: what it takes, what it gives and what it says."""

import ast
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.photos.preprocessing import GREY, SIZES, Pixels, Preprocessing
from mobileflower.errors import InputError
from mobileflower.formats.conventions import ZERO_TO_ONE, Settings
from mobileflower.formats.exported import Structure

if TYPE_CHECKING:
    from mobileflower.graph.importers.files.program import Program

type Scores = Literal["logits", "softmax", "sigmoid"]
"""What a file's last operator makes. A log-softmax's values are logits too."""
type Feed = Callable[[Pixels], NDArray[Any]]
"""From one photo's `[H, W, 3]` pixels to an input tensor."""


class Network(ABC):
    path: Path
    shape: tuple[int, int, int]
    """Height, width, channels."""
    channels_first: bool
    outputs: int
    scores: Scores
    quantized: bool = False
    labels: Sequence[str] = ()
    stated: Settings
    """The preprocessing that the file, or the program that made it, leaves no doubt about."""
    likely: Settings
    """The best guess at the rest."""
    _logits: Any = None
    """The tensor that a final softmax or sigmoid reads."""
    _open = False

    def answer(self, pixels: Pixels, preprocessing: Preprocessing) -> NDArray[np.float32]:
        """The file's own `[photos, outputs]`, as real numbers."""
        (matrix, offsets), (height, width, _) = pixel_transform(preprocessing), self.shape
        row = np.tile(offsets, width)  # Broadcasting three at a time is slow.

        def feed(photo: Pixels) -> NDArray[np.float32]:
            values = photo.reshape(-1, 3).astype(np.float32) @ matrix
            values = (values.reshape(height, -1) + row).reshape(1, *self.shape)
            return values.transpose(0, 3, 1, 2).copy() if self.channels_first else values

        return self._run(pixels, feed).reshape(len(pixels), -1).astype(np.float32)

    @abstractmethod
    def _run(self, pixels: Pixels, feed: Feed) -> NDArray[Any]: ...

    @abstractmethod
    def structure(self) -> Structure: ...

    def program(self) -> Program:
        """The float network in PyTorch, from a normalised photo to the file's logits."""
        raise NotImplementedError

    def refuse_unless_float(self) -> None:
        """Only a float network whose logits can be found has a `program`."""
        if self.quantized:
            raise InputError(
                f"{self.path} is already quantized. Export the float model that it was made from; "
                "predict, evaluate and bundle take this file as it is."
            )
        if self._open:
            raise InputError(f"{self.path} is already exported. Give its run folder.")
        if self.scores == "softmax" and self._logits is None:
            raise InputError(
                f"{self.path} works out its probabilities without a softmax operator. Save it "
                "again so that it returns logits."
            )

    def _take_input(self, inputs: Sequence[Sequence[int]], size: tuple[int, int] | None) -> None:
        """Read the shapes of the file's inputs, in which a free length is 0 or less."""
        if len(inputs) != 1 or len(dims := inputs[0]) != 4 or not {dims[1], dims[3]} & {1, 3}:
            takes = " and ".join(str([int(n) for n in each]) for each in inputs) or "nothing"
            raise InputError(
                f"{self.path} takes {takes}, not one photo of [1, H, W, C] or [1, C, H, W] with "
                "one channel or three. Give an image classifier."
            )
        self.channels_first = dims[1] in (1, 3) and dims[3] not in (1, 3)
        *sides, channels = map(int, (*dims[2:], dims[1]) if self.channels_first else dims[1:])
        wanted = size or Preprocessing().shape
        height, width = (n if n > 0 else free for n, free in zip(sides, wanted, strict=True))
        if size not in (None, (height, width)):
            raise InputError(f"{self.path} takes {height}x{width} pixels. Leave --size out.")
        if height not in SIZES or width not in SIZES:
            raise InputError(
                f"{self.path} takes {height}x{width} pixels. Give a model for photos of "
                f"{SIZES[0]} to {SIZES[-1]} pixels a side."
            )
        self.shape = height, width, channels
        self.stated = {"size": height, "width": width} if min(sides) > 0 else {}
        self.stated |= {"channels": "grey"} if channels == 1 else {}

    def _take_output(self, scores: Scores) -> None:
        """Run it once, to see what it returns."""
        height, width, channels = self.shape
        shape = (1, channels, height, width) if self.channels_first else (1, *self.shape)
        probe = np.random.default_rng(0).random(shape, np.float32)
        output = self._run(np.zeros((1, height, width, 3), np.uint8), lambda _: probe)
        if output.squeeze().ndim > 1:
            raise InputError(
                f"{self.path} returns {list(output.shape)}, not [1, classes]. Give a classifier."
            )
        if scores == "softmax" and output.size == 1:
            raise InputError(
                f"{self.path} ends in a softmax over one output, which is always 1. Train it "
                "again with a sigmoid there."
            )
        adds_up = output.size > 1 and output.min() >= 0 and abs(output.sum() - 1) < 1e-5
        self.outputs = output.size
        self.scores = "softmax" if scores == "logits" and adds_up else scores

    def _take_own(self, facts: str | bytes | None) -> None:
        """What a float file of our own says about itself."""
        with suppress(ValueError, KeyError, TypeError):
            stored = json.loads(facts or "")
            self.stated["resize"], self._open = stored["resize"], stored.get("ending") == "open"

    def _take_ultralytics(self, metadata: Mapping[str, Any]) -> None:
        if metadata.get("author") != "Ultralytics":
            return
        self.stated |= ZERO_TO_ONE | {"resize": "crop", "channels": "rgb"}
        try:
            names = ast.literal_eval(str(metadata["names"]))
            self.labels = [str(names[number]) for number in sorted(names, key=int)]
        except KeyError, ValueError, SyntaxError, TypeError, IndexError:
            self.labels = ()


def pixel_transform(preprocessing: Preprocessing) -> tuple[NDArray[Any], NDArray[Any]]:
    """A network's input is `rgb @ matrix + offsets`."""
    mixes = {"rgb": np.eye(3), "bgr": np.eye(3)[::-1], "grey": np.array([GREY]).T}
    mix = mixes[preprocessing.channels]
    mean, std = np.array([preprocessing.mean, preprocessing.std])[:, : mix.shape[1]]
    return (mix / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)


def cannot_run(path: Path, runtime: str, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0][-200:].rstrip(".")
    return InputError(
        f"{runtime} can't run {path} on one photo: {cause}. Save it again for a batch of 1, with "
        "the format's standard operators."
    )
