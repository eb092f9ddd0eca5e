"""A model under test, with what its folder knows about it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from mobileflower.data.duplicates.seen import recognised
from mobileflower.data.layouts.datasets import Dataset
from mobileflower.data.photos.listing import as_text
from mobileflower.data.photos.sets import PhotoSet
from mobileflower.errors import InputError
from mobileflower.exporting.folder import VERIFY, ExportFolder, float_model_path, open_export
from mobileflower.exporting.sanity import check_settings
from mobileflower.folders import file_digest
from mobileflower.formats.exported import ExportedModel
from mobileflower.formats.registry import FORMATS, open_exported
from mobileflower.model import Model, Probabilities
from mobileflower.models.opening import exported_file, open_model
from mobileflower.models.options import ModelOptions, ModelSource
from mobileflower.scoring.answers import answers
from mobileflower.scoring.cost import Cost, cost_of_classifier, cost_of_file
from mobileflower.scoring.evaluation import Outcomes

if TYPE_CHECKING:
    from mobileflower.models.classifier import Classifier

_PHOTOS_FOR_SETTINGS = 256


@dataclass(frozen=True)
class Subject:
    model: Model
    path: Path | None
    """What the user named. None for a module or the built-in model."""
    options: ModelOptions

    @classmethod
    def open(cls, source: ModelSource, classes: tuple[str, ...], options: ModelOptions) -> Self:
        path = Path(source).expanduser() if isinstance(source, str | Path) else None
        return cls(open_model(source, classes, **options), path, options)

    @property
    def name(self) -> str:
        """For a page that may be passed around, so it has at most one folder's name."""
        if self.path is None:
            return self.model.arch
        return as_text("/".join(self.path.parts[-2 if self.path.is_file() else -1 :]) or ".")

    @property
    def file(self) -> Path | None:
        """The exported file, if the model is one."""
        return self.model.path if isinstance(self.model, ExportedModel) else None

    @property
    def size_bytes(self) -> int | None:
        files = [self.file, self.path, self.path and self.path / "model.safetensors"]
        return next((file.stat().st_size for file in files if file and file.is_file()), None)

    @cached_property
    def export(self) -> ExportFolder | None:
        """The export that the file is in, under any name. A file scores as well without one."""
        if self.file is None:
            return None
        digest = file_digest(self.file)
        for home in (self.file.absolute().parent, self.file.resolve().parent):
            folder = home.parent if home.name == VERIFY else home
            with suppress(InputError):
                export = open_export(folder)
                own = [*export.files.values(), *_float_models(folder)]
                if digest in map(file_digest, own) and export.seen:
                    return export
        return None

    @property
    def marks(self) -> frozenset[str]:
        """Of the photos that the model has seen. Empty if its training is unknown."""
        if self.export and self.export.seen.training:
            return self.export.seen.training | self.export.seen.calibration
        return self.model.trained_on

    @property
    def held_out(self) -> PhotoSet | None:
        """The labelled photos that its folder keeps, reduced to its input size."""
        photos = self.export.photos if self.export else self.model.held_out
        return photos if photos and photos.classes else None

    def cost(self) -> Cost | None:
        if self.file is None:
            return cost_of_classifier(cast("Classifier", self.model))
        # A .pte can't be counted, but the float model that its folder keeps has the same layers.
        twins = _float_models(self.export.path) if self.export else []
        return next(filter(None, map(cost_of_file, (self.file, *twins))), None)

    def unseen(self, photos: PhotoSet) -> PhotoSet:
        known = recognised(photos.photos, self.marks)
        return photos.subset(index for index, seen in enumerate(known) if not seen)

    def outcomes(self, photos: PhotoSet) -> Outcomes:
        """On photos that are labelled with its outputs. Wrongly assumed settings are refused."""
        step, sample = max(len(photos) // _PHOTOS_FOR_SETTINGS, 1), []

        def scored() -> Iterator[tuple[int, Probabilities]]:
            rows = answers(self.model, photos, "Scoring", needed=set(photos.photos))
            for number, (photo, row) in enumerate(rows):
                if number % step == 0:
                    sample.append(row.copy())
                yield photo.label or 0, row

        outcomes = Outcomes(scored(), self.model.labels)
        if self.model.assumed:
            sampled = photos.subset(range(0, len(photos), step))
            check_settings(self.model, self.options, sampled, np.stack(sample))
        return outcomes


def labelled_part(dataset: Dataset, split: str | None) -> PhotoSet:
    """By default the test split, else the validation split, else everything."""
    available = {"all": dataset.everything, **dataset.splits}
    if split and split not in available:
        raise InputError(f"{dataset.name} has no {split} split. Choose {' or '.join(available)}.")
    photos = available[split] if split else dataset.for_scoring
    if not photos.classes:
        raise InputError(
            f"The photos in {photos.description} have no labels. Put them in a folder for each "
            "class, or use `mobileflower predict`."
        )
    return photos


def describes_itself(source: ModelSource) -> bool:
    """Whether it is a run or one of our exported files, which need no model options."""
    if not isinstance(source, str | Path):
        return source is None
    if file := exported_file(source):
        with suppress(InputError):
            return bool(open_exported(file))
    return (Path(source).expanduser() / "run.json").is_file()


def _float_models(folder: Path) -> list[Path]:
    return [file for target in FORMATS if (file := float_model_path(folder, target)).is_file()]
