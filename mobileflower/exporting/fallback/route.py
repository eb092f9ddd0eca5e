"""Export through other projects' converters, for networks that our own graph can't hold."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import InputError, MissingError
from mobileflower.exporting.fallback.onnx2tf import find_program
from mobileflower.exporting.fallback.source import OnnxModel
from mobileflower.exporting.folder import float_model_path
from mobileflower.exporting.photo_plan import PhotoPlan
from mobileflower.exporting.routes import Written
from mobileflower.formats.description import Description
from mobileflower.formats.registry import FORMATS, open_exported
from mobileflower.gate.statistics import likely_drop
from mobileflower.model import Model

_TRIAL_PHOTOS = 48


@dataclass(frozen=True)
class ConverterRoute:
    source: Model
    targets: Sequence[str]
    description: Description
    because: str = ""
    """Why the graph can't hold it, as a clause that starts with a comma."""

    def __post_init__(self) -> None:
        """Refuse, before any work, a target that can't be reached here."""
        if isinstance(self.source, OnnxModel) and "executorch" in self.targets:
            raise InputError(
                "An .onnx file can't become a .pte. Give the PyTorch checkpoint, or choose "
                "--target tflite."
            )
        try:
            if "tflite" in self.targets:
                find_program()
        except MissingError as error:
            raise MissingError(f"This model needs another route{self.because}. {error}") from error

    def write_float(self, folder: Path) -> Path:
        path, plain = (
            float_model_path(folder, "onnx"),
            replace(self.description, precision="float32"),
        )
        self._write("onnx", plain, np.empty(0, np.uint8), 0, path)
        return path

    def attempts(
        self, folder: Path, pixels: Pixels, plan: PhotoPlan, max_drop: float
    ) -> Iterator[Written]:
        routes = {}
        for target in self.targets:
            path = folder / FORMATS[target].file_name
            routes[path] = self._write(target, self.description, pixels, max_drop, path)
        yield Written(routes)

    def _write(
        self, target: str, description: Description, pixels: Pixels, max_drop: float, path: Path
    ) -> str:
        """A converter offers its fastest file first. Returns the name of the chosen one's route."""
        converter = import_module(f"{__package__}.{target}")
        with tempfile.TemporaryDirectory(prefix="mobileflower-") as scratch:
            offers = converter.offers(self.source, pixels, description, Path(scratch))
            if description.precision == "int8":
                route, file = self._good_enough(offers, pixels[:_TRIAL_PHOTOS], max_drop / 2)
            else:
                route, file = next(offers)
            offers.close()
            shutil.copyfile(file, path)
        return route + self.because

    def _good_enough(
        self, offers: Iterator[tuple[str, Path]], pixels: Pixels, limit: float
    ) -> tuple[str, Path]:
        """The first that is likely to lose under `limit`, or else the one that loses least."""
        reference, drops = self.source.probabilities(pixels), {}
        for route, file in offers:
            drops[route, file] = likely_drop(reference, open_exported(file).probabilities(pixels))
            if drops[route, file] <= limit:
                break
            progress.note(f"{route} would lose about {drops[route, file]:.1f} points.")
        return min(drops, key=drops.__getitem__)
