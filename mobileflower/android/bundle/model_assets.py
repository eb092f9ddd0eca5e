"""A model's files in the app's assets: the model, its labels, and a descriptor that names them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mobileflower.android.bundle.changes import Changes
from mobileflower.android.bundle.generated import (
    add_data,
    add_text,
    data_name,
    is_edited,
    lines_of,
    properties,
    read_properties,
    refuse_to_strand,
)
from mobileflower.android.bundle.shipment import Shipment
from mobileflower.android.runtimes import RUNTIMES, Accelerator
from mobileflower.errors import InputError
from mobileflower.formats.description import labels_text

_NAMED = 3


@dataclass(frozen=True)
class ModelAssets:
    name: str
    shipment: Shipment
    accelerator: Accelerator

    @property
    def folder(self) -> str:
        return assets_folder(self.name)

    @property
    def descriptor(self) -> str:
        return f"{self.folder}/{self.shipment.target}.properties"

    @property
    def references(self) -> str:
        return f"{self.folder}/expected.properties"

    @cached_property
    def facts(self) -> dict[str, str]:
        """The descriptor's lines. The usual width, ending and accelerator go without saying."""
        shipment = self.shipment
        height, width = shipment.preprocessing.shape
        facts = {
            "model": f"{self.folder}/{data_name('model', shipment.file.suffix, self._content)}",
            "labels": f"{self.folder}/{data_name('labels', '.txt', labels_text(shipment.labels))}",
            "classes": len(shipment.labels),
            "size": height,
            "resize": shipment.preprocessing.resize,
            "width": width != height and width,
            "ending": shipment.ending != "softmax" and shipment.ending.upper(),
            "accelerator": self.accelerator != "cpu" and self.accelerator.upper(),
        }
        return {key: str(value) for key, value in facts.items() if value}

    def add_to(self, changes: Changes, assets: Path) -> None:
        model, labels = (assets / self.facts[key] for key in ("model", "labels"))
        refuse_to_strand(changes, assets / self.descriptor, properties(self.facts))
        for fault in self._damage(assets):
            raise InputError(f"In the app, {fault}. Mend it, or delete it and bundle again.")
        for earlier in descriptors(assets, self.name).values():
            if earlier.get("model") != self.facts["model"] and "labels" in earlier:
                changes.note(f"It replaces the app's model. {self._relabelling(assets, earlier)}")
        if is_edited(labels):
            pairs = zip(lines_of(labels), self.shipment.labels, strict=True)
            edited = sum(theirs != ours for theirs, ours in pairs)
            changes.note(
                f"{edited:,} of the {len(self.shipment.labels):,} labels are edited in "
                f"{changes.name(labels)}, and the app shows those."
            )
        add_data(changes, model, self._content)
        add_data(changes, labels, labels_text(self.shipment.labels))
        add_text(changes, assets / self.descriptor, properties(self.facts))

    def differences(self, assets: Path) -> Iterator[str]:
        """How the app's assets fall short of holding this model."""
        held = read_properties(assets / self.descriptor)
        if not held:
            yield f'it has no {self.shipment.target} model called "{self.name}"'
        elif held.get("model") != self.facts["model"]:
            yield f"it has another model, {held.get('model')}"
        elif wrong := sorted({key for key, _ in held.items() ^ self.facts.items()}):
            yield f"{self.descriptor} has another {wrong[0]}"
        elif absent := [k for k in ("model", "labels") if not (assets / held[k]).is_file()]:
            yield f"{held[absent[0]]} is missing"
        yield from self._damage(assets)

    @cached_property
    def _content(self) -> bytes:
        return self.shipment.file.read_bytes()

    def _damage(self, assets: Path) -> Iterator[str]:
        model, labels = self.facts["model"], self.facts["labels"]
        if is_edited(assets / model):
            yield f"{model} is no longer the file that was bundled"
        if is_edited(assets / labels):
            lines, classes = lines_of(assets / labels), len(self.shipment.labels)
            if any("\N{REPLACEMENT CHARACTER}" in line for line in lines):
                yield f"{labels} isn't saved as UTF-8"
            elif len(lines) != classes:
                yield f"{labels} has {len(lines):,} lines for {classes:,} classes"

    def _relabelling(self, assets: Path, earlier: dict[str, str]) -> str:
        file, labels = assets / earlier["labels"], self.shipment.labels
        if earlier["labels"] == self.facts["labels"]:
            return "The labels are the same."
        if is_edited(file) or not file.is_file():
            return "The labels change, so the app's own wording of the old ones no longer applies."
        before = {label: index for index, label in enumerate(lines_of(file))}
        kinds = {
            "added": [label for label in labels if label not in before],
            "removed": [label for label in before if label not in set(labels)],
            "at a new index": [
                label for index, label in enumerate(labels) if before.get(label, index) != index
            ],
        }
        parts = (f"{len(some):,} {kind} ({_named(some)})" for kind, some in kinds.items() if some)
        return f"The labels change: {', '.join(parts)}."


def assets_folder(name: str) -> str:
    return f"mobileflower/{name}"


def descriptors(assets: Path, name: str) -> dict[str, dict[str, str]]:
    """What the app says now about the model of this name, by target."""
    folder = assets / assets_folder(name)
    found = {target: read_properties(folder / f"{target}.properties") for target in RUNTIMES}
    return {target: facts for target, facts in found.items() if facts}


def _named(labels: Sequence[str]) -> str:
    return ", ".join([*labels[:_NAMED], *["..."] * (len(labels) > _NAMED)])
