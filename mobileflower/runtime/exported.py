"""An exported file, whatever its format, on its real runtime."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.preprocessing import Pixels, Preprocessing
from mobileflower.errors import InputError

SUFFIXES = {"tflite": ".tflite", "executorch": ".pte", "onnx": ".onnx"}
"""Each target's file suffix. `runtime/<target>.py` and `writers/<target>.py` serve it."""


@dataclass(frozen=True)
class Structure:
    """How a file sits on its runtime."""

    runtime: str
    """Name and version of the runtime that ran it here."""
    oldest_runtime: str
    operators: int
    delegated: int | None
    """Operators that XNNPACK took; None where the runtime has no delegate."""
    partitions: int | None


class ExportedModel(ABC):
    labels: tuple[str, ...]
    preprocessing: Preprocessing

    @abstractmethod
    def probabilities(self, pixels: Pixels) -> NDArray[np.float32]:
        """`[N, H, W, 3]` raw pixels to `[N, classes]`."""

    @abstractmethod
    def structure(self) -> Structure: ...


def target_of(path: Path) -> str | None:
    return next((name for name, suffix in SUFFIXES.items() if path.suffix.lower() == suffix), None)


def open_exported(path: Path, threads: int | None = None) -> ExportedModel:
    """Load a `.tflite`, `.pte` or `.onnx`, on `threads` threads or on every core."""
    target = target_of(path)
    if target is None:
        raise InputError(f"{path} isn't an exported model. Give a .tflite, .pte or .onnx file.")
    if not path.is_file():
        raise InputError(f"{path} doesn't exist. Check the path.")
    model: ExportedModel = import_module(f"mobileflower.runtime.{target}").load(path, threads)
    return model
