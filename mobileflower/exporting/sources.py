"""What `export` starts from: the float model, and the route that it takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from mobileflower import progress
from mobileflower.errors import InputError
from mobileflower.exporting.routes import GraphRoute, Route
from mobileflower.formats.description import Description, Precision
from mobileflower.formats.registry import target_of
from mobileflower.graph.importers.pytorch.capture import UnsupportedOperator, capture
from mobileflower.graph.passes.pipeline import simplify
from mobileflower.model import Model
from mobileflower.models.classifier import Classifier
from mobileflower.models.loading import load_classifier
from mobileflower.models.options import ModelOptions, ModelSource


def load_source(
    model: ModelSource, classes: Sequence[str], **options: Unpack[ModelOptions]
) -> Model:
    if isinstance(model, str | Path) and target_of(Path(model)) == "onnx":
        from mobileflower.exporting.fallback.source import load_onnx_model

        return load_onnx_model(Path(model).expanduser(), classes, **options)
    classifier = load_classifier(model, classes, **options)
    if reason := getattr(classifier.module, "not_exportable", None):
        raise InputError(reason)
    if len(classifier.labels) < 2:
        raise InputError(
            "The model has one output, and a softmax over one class is always 1. "
            "Give a model with an output for each class."
        )
    return classifier


def choose_route(source: Model, targets: Sequence[str], precision: Precision) -> Route:
    description = Description(
        source.arch, source.labels, source.preprocessing, precision, source.ending
    )
    because = ""
    if isinstance(source, Classifier):
        try:
            graph = simplify(capture(source.module, source.preprocessing))
            return GraphRoute(graph, targets, description)
        except UnsupportedOperator as refusal:
            because = f", because {refusal.cause}"
            progress.note(f"Taking a slower route{because}.")
    from mobileflower.exporting.fallback.route import ConverterRoute

    return ConverterRoute(source, targets, description, because)
