"""From whatever a user gives as MODEL to a `Classifier`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import torch
from torch import nn

from mobileflower.errors import InputError
from mobileflower.formats.registry import target_of
from mobileflower.models import runs
from mobileflower.models.architectures.blank import Uninitialised
from mobileflower.models.architectures.catalogue import default_preprocessing
from mobileflower.models.classifier import Classifier
from mobileflower.models.importing.checkpoints import read_checkpoint
from mobileflower.models.importing.fitting import class_count
from mobileflower.models.importing.modules import adopt
from mobileflower.models.importing.naming import Labels, output_labels
from mobileflower.models.importing.published import published, published_name
from mobileflower.models.importing.recognition import recognise
from mobileflower.models.options import ModelOptions, ModelSource, preprocessing_overrides


def load_classifier(
    model: ModelSource, classes: Sequence[str] = (), **options: Unpack[ModelOptions]
) -> Classifier:
    """Load a run folder, a checkpoint, a published model by name, or a copy of a module.

    None is the built-in model or, with `arch`, that architecture's published weights. `classes`
    are the photos' class names, which label the outputs if nothing else does.
    """
    arch, labels = options.get("arch"), options.get("labels")
    overrides = preprocessing_overrides(options)
    if isinstance(model, nn.Module):
        module, name, preprocessing, outputs = adopt(model, arch, overrides)
        found = Classifier(module, name, output_labels(outputs, labels, (), classes), preprocessing)
    elif name_published := published_name(model, arch):
        found = _relabelled(published(name_published, overrides), labels)
    elif (path := Path(str(model or runs.BUILTIN)).expanduser()).is_file():
        found = _from_checkpoint(path, arch, labels, classes, overrides)
    else:
        found = _relabelled(_from_run(path, arch, overrides), labels)
    found.module.to(memory_format=torch.channels_last)
    return found


def _from_checkpoint(
    path: Path,
    arch: str | None,
    labels: Labels | None,
    classes: Sequence[str],
    overrides: dict[str, Any],
) -> Classifier:
    in_run = (path.parent / runs.DESCRIPTION).is_file()
    if in_run and path.name in ("model.safetensors", runs.DESCRIPTION):
        return _relabelled(_from_run(path.parent, arch, overrides), labels)
    if target_of(path):
        raise InputError(f"{path} is already exported. Give its run folder or float checkpoint.")
    checkpoint = read_checkpoint(path)
    module, arch = recognise(checkpoint, path, arch, overrides.get("size"))
    names = output_labels(class_count(checkpoint.weights), labels, checkpoint.classes, classes)
    return Classifier(module, arch, names, replace(default_preprocessing(arch), **overrides))


def _from_run(folder: Path, arch: str | None, overrides: dict[str, Any]) -> Classifier:
    if not folder.exists():
        raise InputError(
            f"{folder} doesn't exist. Give a run folder, a checkpoint, or timm:NAME for a "
            "published model."
        )
    with Uninitialised():
        run = runs.load_run(folder)
    if arch not in (None, run.arch):
        raise InputError(f"{folder} holds a {run.arch}, not a {arch}. Leave --arch out.")
    return replace(run, preprocessing=replace(run.preprocessing, **overrides))


def _relabelled(classifier: Classifier, labels: Labels | None) -> Classifier:
    """With new names for its outputs, in its own photos too."""
    if labels is None:
        return classifier
    names = output_labels(len(classifier.labels), labels, classifier.labels)
    calibration, held_out = (
        replace(photos, classes=names) if photos and photos.classes == classifier.labels else photos
        for photos in (classifier.calibration, classifier.held_out)
    )
    return replace(classifier, labels=names, calibration=calibration, held_out=held_out)
