"""From whatever a user gives as MODEL to a `Classifier`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import torch
from torch import nn

from mobileflower.errors import InputError
from mobileflower.formats.registry import target_of
from mobileflower.models import runs
from mobileflower.models.architectures.catalogue import default_preprocessing, rescales
from mobileflower.models.classifier import Classifier
from mobileflower.models.importing.adopting import Found, adopt, from_module
from mobileflower.models.importing.files.checkpoints import read_checkpoint
from mobileflower.models.importing.heads import ends_in_sigmoid, layers_in
from mobileflower.models.importing.hub import folders
from mobileflower.models.importing.hub.published import published, published_name
from mobileflower.models.importing.naming import output_labels
from mobileflower.models.importing.parts import parts_of
from mobileflower.models.importing.recognition import fitted, recognise
from mobileflower.models.options import (
    ModelOptions,
    ModelSource,
    announce,
    preprocessing_overrides,
    settled,
)


def load_classifier(
    model: ModelSource, classes: Sequence[str] = (), **options: Unpack[ModelOptions]
) -> Classifier:
    """Load a run folder, a checkpoint, a hub's folder or name, or a copy of a module.

    None is the built-in model or, with `arch`, that architecture's published weights. `classes`
    are the photos' class names, which label the outputs if nothing else does.
    """
    overrides = preprocessing_overrides(options)
    if isinstance(model, str) and not model.strip():
        raise InputError("MODEL is empty. Name a model, or leave it out for the built-in one.")
    found: Found | Path
    if isinstance(model, nn.Module):
        found = from_module(model, options)
    elif name := published_name(model, options.get("arch")):
        found = published(name, overrides)
    elif isinstance(model, str) and not Path(model).exists() and (name := folders.hub_name(model)):
        found = folders.from_hub(name)
    else:
        found = _from_path(Path(model or runs.BUILTIN).expanduser(), options)
    loaded = adopt(found, classes, options) if isinstance(found, Found) else _run(found, options)
    loaded.module.to(memory_format=torch.channels_last)
    return loaded


def _from_path(path: Path, options: ModelOptions) -> Found | Path:
    """A path that comes back is a run folder."""
    if not path.exists():
        raise InputError(
            f"{path} doesn't exist. Give a run folder, a checkpoint, or timm:NAME for a "
            "published model."
        )
    stands_for_folder = path.name in (*folders.WEIGHTS, folders.CONFIG, runs.DESCRIPTION)
    if path.is_dir() or stands_for_folder:
        folder = path if path.is_dir() else path.parent
        if (folder / runs.DESCRIPTION).is_file():
            return folder
        if folders.is_model_folder(folder):
            return folders.from_folder(folder)
    if target_of(path):
        raise InputError(f"{path} is already exported. Give its run folder or float checkpoint.")
    return path if path.is_dir() else _from_checkpoint(path, options)


def _from_checkpoint(path: Path, options: ModelOptions) -> Found:
    checkpoint = read_checkpoint(path)
    parts, notes = parts_of(checkpoint.weights), checkpoint.notes
    arch = recognise(checkpoint, parts, path, options.get("arch"))
    usual = default_preprocessing(arch)
    size = settled(usual, notes.settings, options)[0].size
    module = fitted(checkpoint, parts, path, arch, size, options.get("activation") or "relu")
    several = ends_in_sigmoid(layers_in(parts.head)[-1], checkpoint.modules)
    return Found(
        module,
        arch,
        usual,
        notes.settings,
        notes.classes,
        "sigmoid" if several else None,
        checkpoint.averaged,
        rescales(arch),
    )


def _run(folder: Path, options: ModelOptions) -> Classifier:
    run = runs.load_run(folder)
    for name, own in (("arch", run.arch), ("ending", run.ending)):
        if options.get(name) not in (None, own):
            raise InputError(
                f"{folder} holds a {own} model, not a {options.get(name)}. Leave --{name} out."
            )
    run = replace(run, preprocessing=replace(run.preprocessing, **preprocessing_overrides(options)))
    if folder != runs.BUILTIN or preprocessing_overrides(options):
        announce(run.arch, run.preprocessing, frozenset())
    if options.get("labels") is None:
        return run
    # New names for its outputs, in its own photos too.
    names = output_labels(len(run.labels), options.get("labels"), run.labels)
    calibration, held_out = (
        replace(photos, classes=names) if photos and photos.classes == run.labels else photos
        for photos in (run.calibration, run.held_out)
    )
    return replace(run, labels=names, calibration=calibration, held_out=held_out)
