"""A model's files in the app's assets, and the reference photos in its test's."""

import io
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mobileflower.android.bundle.changes import Changes
from mobileflower.android.bundle.generated import (
    add_data,
    add_text,
    data_name,
    is_edited,
    is_outdated,
)
from mobileflower.data.photos.decoding import open_photo
from mobileflower.data.splits import balanced_sample
from mobileflower.errors import InputError
from mobileflower.exporting.folder import ExportFolder
from mobileflower.formats.registry import open_exported

_REFERENCE_PHOTOS = 8
_CANDIDATES = 24


@dataclass(frozen=True)
class ModelAssets:
    name: str
    export: ExportFolder
    target: str

    @property
    def folder(self) -> str:
        return assets_folder(self.name)

    @property
    def descriptor(self) -> str:
        return descriptor_path(self.name, self.target)

    @property
    def references(self) -> str:
        return f"{self.folder}/expected.properties"

    def add_model(self, changes: Changes, assets: Path) -> None:
        model, content = self._model()
        listed = "".join(f"{label}\n" for label in self.export.labels).encode()
        labels = f"{self.folder}/{data_name('labels', '.txt', listed)}"
        preprocessing = self.export.preprocessing
        facts = _properties(
            model=model,
            labels=labels,
            classes=len(self.export.labels),
            size=preprocessing.size,
            resize=preprocessing.resize,
        )
        refuse_to_strand(changes, assets / self.descriptor, facts)
        add_data(changes, assets / model, content)
        add_data(changes, assets / labels, listed)
        add_text(changes, assets / self.descriptor, facts)

    def add_references(self, changes: Changes, assets: Path) -> None:
        heading = _properties(model=self._model()[0])
        index = assets / self.references
        # Outputs and PNG bytes vary a little between machines, so a model's references stand.
        if (photos := _photos_if_current(index, heading)) is not None:
            for path in (*photos, index):
                changes.record(path, "kept" if is_edited(path) else "unchanged")
            return
        sample = balanced_sample(self.export.photos, _CANDIDATES).photos
        size = self.export.preprocessing.size
        # One side to shrink and one to enlarge, so that the app's resize has work to do.
        upright = [open_photo(photo).resize((size * 5 // 4, size * 7 // 8)) for photo in sample]
        pixels = np.stack([self.export.preprocessing.fit(image) for image in upright])
        scores = open_exported(self.export.files[self.target]).probabilities(pixels)
        # A near-tie swings with a processor's rounding, and would fail a sound app.
        chosen = np.argsort(-scores.max(axis=1), kind="stable")[:_REFERENCE_PHOTOS]
        cases: dict[str, object] = {"cases": len(chosen)}
        for number, position in enumerate(chosen):
            rotation = number % 4 * 90
            encoded = _png(upright[position].rotate(rotation, expand=True))
            photo = f"{self.folder}/{data_name('photo', '.png', encoded)}"
            add_data(changes, assets / photo, encoded)
            cases[f"{number}.photo"] = photo
            cases[f"{number}.rotation"] = rotation
            cases[f"{number}.pixels"] = zlib.crc32(pixels[position].tobytes())
            cases[f"{number}.scores"] = " ".join(f"{score:.4f}" for score in scores[position])
        add_text(changes, index, heading + _properties(**cases))

    def _model(self) -> tuple[str, bytes]:
        file = self.export.files[self.target]
        content = file.read_bytes()
        return f"{self.folder}/{data_name('model', file.suffix, content)}", content


def assets_folder(name: str) -> str:
    return f"mobileflower/{name}"


def descriptor_path(name: str, target: str) -> str:
    return f"{assets_folder(name)}/{target}.properties"


def refuse_to_strand(changes: Changes, path: Path, text: str) -> None:
    """Stop if keeping the user's edits to `path` would leave the app on the earlier model."""
    if is_edited(path) and is_outdated(path, text):
        raise InputError(
            f"{changes.name(path)} has your edits, and must change for the app to use this model. "
            "Move it aside, bundle again, then put your edits back."
        )


def _photos_if_current(index: Path, heading: str) -> list[Path] | None:
    lines = index.read_text("utf-8", "replace").splitlines() if index.is_file() else []
    photos = [index.with_name(line.rpartition("/")[2]) for line in lines if ".photo=" in line]
    return photos if heading.strip() in lines and all(p.is_file() for p in photos) else None


def _png(image: Image.Image) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, "PNG")
    return encoded.getvalue()


def _properties(**facts: object) -> str:
    return "".join(f"{key}={value}\n" for key, value in facts.items())
