"""From a float model to model files: through our own graph where it fits, else another's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from mobileflower import progress
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.exporting.folder import float_model_path
from mobileflower.exporting.photo_plan import PhotoPlan
from mobileflower.formats.description import Description
from mobileflower.formats.registry import FORMATS
from mobileflower.gate.report import LayerError
from mobileflower.gate.verdict import describe
from mobileflower.graph.graph import Graph
from mobileflower.quantize.pipeline import Quantized, quantize
from mobileflower.quantize.recovery.escalation import escalate

_LAYERS_LISTED = 30


@dataclass(frozen=True)
class Written:
    routes: dict[Path, str]
    """Each file, and how it was made."""
    recovery: list[str] = field(default_factory=list)
    layers: list[LayerError] = field(default_factory=list)
    precisions: dict[Path, str] = field(default_factory=dict)
    """What a file really computes in, where that isn't simply the precision that was asked for."""
    all_int8: Quantized | None = None
    """The graph behind the files, unless it has float layers."""


class Route(Protocol):
    @property
    def description(self) -> Description: ...

    def write_float(self, folder: Path) -> Path:
        """The copy that lets `verify` run the float model without PyTorch or the user's code."""

    def attempts(
        self, folder: Path, pixels: Pixels, plan: PhotoPlan, max_drop: float
    ) -> Iterator[Written]:
        """Write every target, calibrated on `pixels`; then again, with costlier recovery."""


@dataclass(frozen=True)
class GraphRoute:
    graph: Graph
    targets: Sequence[str]
    description: Description

    def write_float(self, folder: Path) -> Path:
        path = float_model_path(folder, "tflite")
        FORMATS["tflite"].write(self.graph, replace(self.description, precision="float32"), path)
        return path

    def attempts(
        self, folder: Path, pixels: Pixels, plan: PhotoPlan, max_drop: float
    ) -> Iterator[Written]:
        if self.description.precision != "int8":
            yield Written(self._write(folder, self.graph))
            return
        synthetic = plan.calibrated_on.synthetic
        progress.note(f"Quantizing on {describe(plan.calibrated_on)}.")
        yield self._written(folder, quantize(self.graph, pixels, synthetic=synthetic))
        progress.note("That may lose too much. Trying costlier recovery.")
        spare = load_pixels(plan.spare.photos, self.description.preprocessing)
        if better := escalate(self.graph, pixels, spare, max_drop, synthetic=synthetic):
            yield self._written(folder, better)

    def _write(self, folder: Path, graph: Graph) -> dict[Path, str]:
        paths = {target: folder / FORMATS[target].file_name for target in self.targets}
        for target, path in paths.items():
            FORMATS[target].write(graph, self.description, path)
        return dict.fromkeys(paths.values(), "mobileflower's own graph")

    def _written(self, folder: Path, quantized: Quantized) -> Written:
        total = sum(quantized.layer_errors.values()) or 1
        ranked = sorted(quantized.layer_errors.items(), key=lambda item: -item[1])[:_LAYERS_LISTED]
        layers = [
            LayerError(layer, 100 * error / total, layer in quantized.float_layers)
            for layer, error in ranked
        ]
        routes = self._write(folder, quantized.graph)
        mixed = dict.fromkeys(routes if quantized.float_layers else (), "int8 with float layers")
        return Written(routes, quantized.steps, layers, mixed, None if mixed else quantized)
