"""Export through other projects' converters, for networks that our own graph can't hold."""

import shutil
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import MissingError
from mobileflower.exporting.fallback.onnx2tf import find_program
from mobileflower.exporting.fallback.source import Offer, as_pytorch, own_onnx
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
        if "executorch" in self.targets or not own_onnx(self.source):
            as_pytorch(self.source)
        try:
            if "tflite" in self.targets:
                find_program()
        except MissingError as error:
            raise MissingError(f"This model needs another route{self.because}. {error}") from error

    def write_float(self, folder: Path) -> Path:
        plain = replace(self.description, precision="float32")
        with ExitStack() as stack:
            offer = next(self._offers(stack, "onnx", plain, np.empty(0, np.uint8)))
            return shutil.copyfile(offer.file, float_model_path(folder, "onnx"))

    def attempts(
        self, folder: Path, pixels: Pixels, plan: PhotoPlan, max_drop: float
    ) -> Iterator[Written]:
        with ExitStack() as stack:
            offers = {
                folder / FORMATS[target].file_name: self._offers(
                    stack, target, self.description, pixels
                )
                for target in self.targets
            }
            # Half the limit, since these few photos are the ones that it was calibrated on.
            trial, limit = pixels[:_TRIAL_PHOTOS], max_drop / 2
            chosen = {path: self._good_enough(each, trial, limit) for path, each in offers.items()}
            yield self._written(chosen)
            while safer := {path: o for path, each in offers.items() if (o := next(each, None))}:
                progress.note("That loses too much. Trying again with more left in float.")
                chosen |= safer
                yield self._written(chosen)

    def _offers(
        self, stack: ExitStack, target: str, description: Description, pixels: Pixels
    ) -> Generator[Offer]:
        """A converter offers its fastest file first. Its files last as long as `stack`."""
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mobileflower-")))
        converter = import_module(f"{__package__}.{target}")
        offers: Generator[Offer] = converter.offers(self.source, pixels, description, scratch)
        return stack.enter_context(closing(offers))

    def _good_enough(self, offers: Iterator[Offer], pixels: Pixels, limit: float) -> Offer:
        """The first that is likely to lose under `limit`, or else the one that loses least."""
        if self.description.precision != "int8":
            return next(offers)
        reference, drops = self.source.probabilities(pixels), {}
        for offer in offers:
            answers = open_exported(offer.file).probabilities(pixels)
            drops[offer] = likely_drop(reference, answers, self.description.ending)
            if drops[offer] <= limit:
                break
            progress.note(f"{offer.route} would lose about {drops[offer]:.1f} points.")
        return min(drops, key=drops.__getitem__)

    def _written(self, chosen: dict[Path, Offer]) -> Written:
        for path, offer in chosen.items():
            shutil.copyfile(offer.file, path)
        return Written(
            {path: offer.route + self.because for path, offer in chosen.items()},
            precisions={path: offer.precision for path, offer in chosen.items() if offer.precision},
        )
