"""What `export` starts from: the float model, and the route that it takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from mobileflower import progress
from mobileflower.errors import InputError
from mobileflower.exporting.routes import GraphRoute, Route
from mobileflower.formats.description import Description, Precision
from mobileflower.graph.importers.pytorch.capture import UnsupportedOperator
from mobileflower.graph.passes.pipeline import simplify
from mobileflower.model import Model
from mobileflower.models.classifier import Classifier
from mobileflower.models.imported.model import ImportedModel
from mobileflower.models.imported.opening import is_model_file, open_imported
from mobileflower.models.loading import load_classifier
from mobileflower.models.options import ModelOptions, ModelSource


def load_source(
    model: ModelSource, classes: Sequence[str], **options: Unpack[ModelOptions]
) -> Model:
    if is_model_file(model):
        return open_imported(Path(str(model)).expanduser(), classes, exporting=True, **options)
    classifier = load_classifier(model, classes, **options)
    if reason := getattr(classifier.module, "not_exportable", None):
        raise InputError(reason)
    return classifier


def choose_route(source: Model, targets: Sequence[str], precision: Precision) -> Route:
    description = Description(
        source.arch, source.labels, source.preprocessing, precision, source.ending
    )
    assert isinstance(source, Classifier | ImportedModel)
    try:
        return GraphRoute(simplify(source.graph()), targets, description)
    except UnsupportedOperator as refusal:
        because = f", because {refusal.cause}"
    from mobileflower.exporting.fallback.route import ConverterRoute

    route = ConverterRoute(source, targets, description, because)
    progress.note(f"Taking a slower route{because}.")
    return route
