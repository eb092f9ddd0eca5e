"""From a float model to model files: through our own graph where it fits, else another route."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mobileflower import progress
from mobileflower.data.decoding import load_pixels
from mobileflower.data.preprocessing import Pixels
from mobileflower.errors import MobileflowerError
from mobileflower.exporting.folder import float_model_path, model_path
from mobileflower.exporting.photo_plan import PhotoPlan
from mobileflower.graph.capture import UnsupportedOperator, capture
from mobileflower.graph.graph import Graph
from mobileflower.graph.passes.pipeline import simplify
from mobileflower.models.classifier import Classifier
from mobileflower.quantize.escalation import escalate
from mobileflower.quantize.pipeline import Quantized, quantize
from mobileflower.report.report import LayerError
from mobileflower.report.verdict import describe
from mobileflower.runtime.exported import open_exported
from mobileflower.writers import tflite
from mobileflower.writers.description import Description

if TYPE_CHECKING:
    from mobileflower.exporting.fallback import Source

_OWN_ROUTE = "mobileflower's own graph"
_LAYERS_LISTED = 30


@dataclass(frozen=True)
class Written:
    routes: dict[str, str]
    """By target."""
    recovery: list[str] = field(default_factory=list)
    layers: list[LayerError] = field(default_factory=list)


class Conversion:
    def __init__(self, source: Source, targets: Sequence[str], description: Description) -> None:
        """Settles the route, so that a missing program is reported before any work."""
        self._source, self._targets, self._description = source, targets, description
        self._graph: Graph | None = None
        self._detour = ""
        if isinstance(source, Classifier):
            try:
                self._graph = simplify(capture(source.module, source.preprocessing))
            except UnsupportedOperator as refusal:
                self._detour = f", because {refusal.cause}"
                progress.note(f"Taking a slower route{self._detour}.")
        if self._graph is None:
            from mobileflower.exporting.fallback import check_route

            for target in targets:
                try:
                    check_route(source, target)
                except MobileflowerError as error:
                    reason = (
                        f"This model needs another route{self._detour}. " if self._detour else ""
                    )
                    raise type(error)(f"{reason}{error}") from error

    def write(self, folder: Path, pixels: Pixels, plan: PhotoPlan) -> Written:
        """Write every target, calibrated on `pixels`."""
        if self._graph is None:
            from mobileflower.exporting.fallback import write_by_fallback

            routes = {}
            for target in self._targets:
                path = model_path(folder, target)
                route = write_by_fallback(self._source, target, pixels, self._description, path)
                routes[target] = route + self._detour
            return Written(routes)
        if self._description.precision != "int8":
            return self._write_graph(folder, self._graph)
        progress.note(f"Quantizing on {describe(plan.calibrated_on)}.")
        quantized = quantize(self._graph, pixels, synthetic=plan.calibrated_on.synthetic)
        return self._write_quantized(folder, quantized)

    def write_escalated(
        self, folder: Path, pixels: Pixels, plan: PhotoPlan, max_drop: float
    ) -> Written | None:
        """Write every target again after costlier recovery, unless none of it helps."""
        if self._graph is None or self._description.precision != "int8":
            return None
        spare = (
            load_pixels(plan.spare.photos, self._source.preprocessing) if plan.spare else pixels[:0]
        )
        better = escalate(
            self._graph, pixels, spare, max_drop, synthetic=plan.calibrated_on.synthetic
        )
        return self._write_quantized(folder, better) if better else None

    def write_float_model(self, folder: Path, pixels: Pixels) -> None:
        """The copy that lets `verify` run the float model without PyTorch or the user's code."""
        path = float_model_path(folder, ".tflite" if self._graph else ".onnx")
        path.parent.mkdir(exist_ok=True)
        if self._graph:
            tflite.write(self._graph, replace(self._description, precision="float32"), path)
        else:
            from mobileflower.exporting.fallback import write_float_reference

            write_float_reference(self._source, path)
        copied = open_exported(path).probabilities(pixels)
        if not np.allclose(copied, self._source.probabilities(pixels), atol=0.01):
            raise MobileflowerError(
                "The converted float model doesn't give the original's answers. Check that the "
                "model's forward pass is deterministic and treats each photo alone."
            )

    def _write_graph(self, folder: Path, graph: Graph) -> Written:
        for target in self._targets:
            writer = import_module(f"mobileflower.writers.{target}")
            writer.write(graph, self._description, model_path(folder, target))
        return Written(dict.fromkeys(self._targets, _OWN_ROUTE))

    def _write_quantized(self, folder: Path, quantized: Quantized) -> Written:
        total = sum(quantized.layer_errors.values()) or 1
        ranked = sorted(quantized.layer_errors.items(), key=lambda item: -item[1])[:_LAYERS_LISTED]
        layers = [
            LayerError(layer, 100 * error / total, layer in quantized.float_layers)
            for layer, error in ranked
        ]
        written = self._write_graph(folder, quantized.graph)
        return replace(written, recovery=quantized.steps, layers=layers)
