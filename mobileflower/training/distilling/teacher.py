"""The network that a student learns from: an earlier run, or a named backbone with a new head."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch.nn import functional

from mobileflower import progress
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.models.architectures.catalogue import (
    build,
    default_preprocessing,
    head_of,
    is_architecture,
)
from mobileflower.models.classifier import Classifier, normalised
from mobileflower.models.runs import load_run
from mobileflower.training.features import frozen_features
from mobileflower.training.hardware import Hardware
from mobileflower.training.lessons.head import Examples, fit_head
from mobileflower.training.partition import Partition
from mobileflower.training.recipes import HEAD, Distillation

# Foundation models are published at up to 518 pixels, which would take hours on a processor.
_LARGEST_SIZE = 224


@dataclass(frozen=True)
class Teacher:
    classifier: Classifier
    settings: Distillation
    outputs: list[int]
    """Its output for each of the student's classes."""
    features: torch.Tensor
    """Centred, and a row for each of `Partition.taught`."""
    logits: torch.Tensor
    validation_logits: torch.Tensor

    @torch.no_grad()
    def watching(self, views: torch.Tensor, hardware: Hardware) -> torch.Tensor:
        """Its logits for the student's own views."""
        preprocessing = self.classifier.preprocessing
        inputs = normalised(views, preprocessing)
        inputs = functional.interpolate(inputs, preprocessing.shape, mode="bilinear")
        with hardware.teacher_precision():
            return self.classifier.module(inputs)[:, self.outputs].float()


def prepare_teacher(
    settings: Distillation, parts: Partition, seed: int, hardware: Hardware
) -> Teacher:
    name = settings.teacher
    is_run = not is_architecture(name)
    classifier = (
        _from_run(Path(name).expanduser(), parts)
        if is_run
        else _named(name, settings.weights, parts)
    )
    progress.note(f"Running the teacher, {classifier.arch}, on photos that it hasn't cached.")
    photos = parts.taught + parts.validation.photos
    both = frozen_features(classifier.module, classifier.preprocessing, photos, hardware, True)
    taught, validation = both.split([len(parts.taught), len(parts.validation)])
    head = head_of(classifier.module)
    if not is_run:
        train = Examples(taught[: len(parts.train)], labels_of(parts.train))
        check = Examples(validation, labels_of(parts.validation)) if parts.validation else None
        fit_head(head, train, check, HEAD, seed)
    output_of = {label: output for output, label in enumerate(classifier.labels)}
    outputs = [output_of[label] for label in parts.classes]
    with torch.no_grad():
        logits = [head(features)[:, outputs] for features in (taught, validation)]
    if settings.live:
        hardware.place(classifier.module)
    return Teacher(classifier, settings, outputs, taught - taught.mean(0), *logits)


def labels_of(photos: PhotoSet) -> torch.Tensor:
    return torch.tensor([photo.label for photo in photos.photos], dtype=torch.int64)


def _named(arch: str, weights: Path | None, parts: Partition) -> Classifier:
    preprocessing = default_preprocessing(arch)
    if arch.startswith("timm:"):
        preprocessing = replace(preprocessing, size=min(preprocessing.size, _LARGEST_SIZE))
    module = build(arch, len(parts.classes), True, weights, preprocessing.size)
    return Classifier(module, arch, parts.classes, preprocessing)


def _from_run(folder: Path, parts: Partition) -> Classifier:
    if not folder.is_dir():
        raise InputError(
            f"--teacher {folder} is neither a run folder nor an architecture. Give a run, a name "
            "such as dinov2_small or timm:NAME, or none."
        )
    classifier = load_run(folder)
    if unknown := sorted(set(parts.classes) - set(classifier.labels)):
        raise InputError(
            f"The teacher {folder} has no class {unknown[0]!r}. Train it on these classes, or "
            f"pass --teacher {classifier.arch} to have a new head fitted."
        )
    return classifier
