"""Anyone's file as a `Model`. It answers on its own runtime, so it needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mobileflower.data.photos.preprocessing import Pixels, Preprocessing
from mobileflower.errors import InputError
from mobileflower.formats.description import Description, Precision
from mobileflower.formats.exported import ExportedModel, Structure
from mobileflower.formats.foreign import Network
from mobileflower.formats.registry import target_of
from mobileflower.model import Ending, Probabilities

if TYPE_CHECKING:
    from mobileflower.graph.graph import Graph
    from mobileflower.models.classifier import Classifier


@dataclass
class ImportedModel(ExportedModel):
    network: Network
    path: Path
    """The file that runs. For a Keras model, that is the .tflite that it was converted to."""
    arch: str
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    ending: Ending = "softmax"
    assumed: frozenset[str] = frozenset()

    def probabilities(self, pixels: Pixels) -> Probabilities:
        scores = self.network.answer(pixels, self.preprocessing)
        one = self.network.outputs == 1
        if self.network.scores == "logits" and (one or self.ending == "sigmoid"):
            scores = np.exp(-np.logaddexp(0, -scores))
        elif self.network.scores == "logits":
            scores = np.exp(scores - np.logaddexp.reduce(scores, 1, keepdims=True))
        return np.hstack([1 - scores, scores]) if one else scores

    def structure(self) -> Structure:
        return self.network.structure()

    def as_classifier(self) -> Classifier:
        """The same float network in PyTorch."""
        from mobileflower.models.classifier import Classifier

        module = self.network.program().eval()
        return Classifier(module, self.arch, self.labels, self.preprocessing, ending=self.ending)

    def graph(self) -> Graph:
        from mobileflower.graph.importers.files.idioms import recognise_idioms

        return recognise_idioms(self.as_classifier().graph())

    def write_wrapped(self, path: Path) -> None:
        """Write the same network as a .tflite that takes raw pixels and carries its labels."""
        if target_of(self.path) != "tflite":
            raise InputError(
                f"An app can't take {self.path.name} as it is. Make a file that it can with "
                "`mobileflower export`, from the float model."
            )
        from mobileflower.formats.tflite.foreign import TfliteNetwork
        from mobileflower.formats.tflite.wrapping import write_wrapped

        assert isinstance(self.network, TfliteNetwork)
        precision: Precision = "int8" if self.network.quantized else "float32"
        facts = Description(self.arch, self.labels, self.preprocessing, precision, self.ending)
        write_wrapped(self.network, facts, path)
