"""Any model that can answer: a run, a checkpoint, or an exported file, which needs no torch."""

from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.listing import PHOTO_SUFFIXES, is_record_file
from mobileflower.data.photos import Photo
from mobileflower.data.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.folders import settle
from mobileflower.runtime.exported import SUFFIXES, ExportedModel, open_exported, target_of

if TYPE_CHECKING:
    from torch import nn

    from mobileflower.models.classifier import Classifier

type Predictor = "Classifier | ExportedModel"
type ModelSource = "str | Path | nn.Module | None"

_BATCH = 32
_RESULT_FILES = ("run.json", "report.json", "model.safetensors")


def exported_file(model: ModelSource) -> Path | None:
    """The exported file that `model` names. In an export folder, the .tflite comes first."""
    if not isinstance(model, str | Path):
        return None
    path = Path(model).expanduser()
    if not path.is_dir():
        return path if target_of(path) else None
    settle(path)
    files = (path / f"model{suffix}" for suffix in SUFFIXES.values())
    return None if (path / "run.json").exists() else next(filter(Path.is_file, files), None)


def names_photos(path: Path) -> bool:
    """Whether a command's first argument is photos, so that MODEL was left out."""
    if path.is_dir():
        return not (exported_file(path) or any((path / name).exists() for name in _RESULT_FILES))
    return path.name.lower().endswith(PHOTO_SUFFIXES) or is_record_file(path.name)


def open_predictor(model: ModelSource, classes: tuple[str, ...] = (), **options: Any) -> Predictor:
    """`options` describe a checkpoint, and `classes` are the labels for one that has none."""
    file = exported_file(model)
    if file is None:
        from mobileflower.models.loading import load_classifier

        return load_classifier(model, classes=classes, **options)
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"{file} carries its own labels and preprocessing. Drop --{given[0]}.")
    return open_exported(file)


def answers(
    predictor: Predictor, fitted: Iterable[tuple[Photo, Pixels]]
) -> Iterator[tuple[Photo, NDArray[np.float32]]]:
    """Each photo with its probabilities, checked, in bounded memory."""
    for batch in batched(fitted, _BATCH, strict=False):
        photos, pixels = zip(*batch, strict=True)
        probabilities = predictor.probabilities(np.stack(pixels))
        if probabilities.shape != (len(photos), len(predictor.labels)):
            raise InputError(
                f"The model has {probabilities.shape[-1]} outputs and {len(predictor.labels)} "
                "labels. Give it a label for each output."
            )
        for photo, row in zip(photos, probabilities, strict=True):
            if not np.isfinite(row).all():
                raise InputError(
                    f"The model's probabilities for {photo.location} aren't finite numbers, so its "
                    "weights are damaged. Train or export it again."
                )
            yield photo, row
