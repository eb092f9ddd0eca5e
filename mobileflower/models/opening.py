"""Any model that can answer: a run, a checkpoint, or anyone's model file, which needs no torch."""

from pathlib import Path
from typing import Unpack

from mobileflower.data.photos.listing import PHOTO_SUFFIXES, is_record_file
from mobileflower.errors import InputError
from mobileflower.folders import settle
from mobileflower.formats.exported import ForeignFile
from mobileflower.formats.registry import FORMATS, open_exported, target_of
from mobileflower.model import Model
from mobileflower.models.imported.keras import SAVED_MODEL
from mobileflower.models.imported.opening import is_model_file, open_imported
from mobileflower.models.options import ModelOptions, ModelSource, given_options

_RESULT_FILES = ("run.json", "report.json", "model.safetensors", "config.json", SAVED_MODEL)


def exported_file(model: ModelSource) -> Path | None:
    """The exported file that `model` names. In an export folder, the .tflite comes first."""
    if not isinstance(model, str | Path) or model == "":
        return None
    path = Path(model).expanduser()
    if not path.is_dir():
        return path if target_of(path) else None
    settle(path)
    files = (path / each.file_name for each in FORMATS.values())
    own_weights = any((path / name).exists() for name in ("run.json", "config.json", SAVED_MODEL))
    return None if own_weights else next(filter(Path.is_file, files), None)


def names_photos(path: Path) -> bool:
    """Whether a command's first argument is photos, so that MODEL was left out."""
    if path.is_dir():
        return not (exported_file(path) or any((path / name).exists() for name in _RESULT_FILES))
    return path.name.lower().endswith(PHOTO_SUFFIXES) or is_record_file(path.name)


def open_model(
    model: ModelSource, classes: tuple[str, ...] = (), **options: Unpack[ModelOptions]
) -> Model:
    """`classes` are the labels for a model that has none."""
    file = exported_file(model)
    if file is None and is_model_file(model):
        return open_imported(Path(str(model)).expanduser(), classes, **options)
    if file is None:
        from mobileflower.models.loading import load_classifier

        return load_classifier(model, classes=classes, **options)
    try:
        exported = open_exported(file)
    except ForeignFile:
        return open_imported(file, classes, **options)
    if given := list(given_options(options)):
        raise InputError(f"{file} carries its own labels and preprocessing. Drop --{given[0]}.")
    return exported
