"""TFLite metadata and the packed labels that Android's libraries read.

No maintained package reads or writes it, so flatc does, by `metadata.fbs`.
"""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from mobileflower.formats import flatc
from mobileflower.formats.description import Description, labels_text
from mobileflower.formats.tflite.builder import add_buffer, serialise
from mobileflower.formats.tflite.file import LABELS_FILE, OWN_METADATA, STANDARD_METADATA
from mobileflower.formats.tflite.versions import oldest_runtime

SCHEMA = Path(__file__).with_suffix(".fbs")
_MEANINGS = {
    "softmax": "The probability of each label.",
    "sigmoid": "The probability of each label. Several may apply, or none.",
    "open": "The probability of each label. If they add up to under 0.5, it is none of them.",
}


@dataclass(frozen=True)
class TensorMetadata:
    name: str | None = None
    content: str | None = None
    """One of "rgb", "other image" and "not an image"; None where it isn't stated."""
    mean: list[float] = field(default_factory=list)
    std: list[float] = field(default_factory=list)
    labels_file: str | None = None


@dataclass(frozen=True)
class ModelMetadata:
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


def read_metadata(content: bytes) -> ModelMetadata | None:
    """None if it is damaged."""
    try:
        subgraph = (flatc.decode(content, SCHEMA).get("subgraphs") or [{}])[0]
    except CalledProcessError, ValueError:
        return None
    return ModelMetadata(*([*map(_tensor, subgraph.get(s, []))] for s in ("inputs", "outputs")))


def save_with_metadata(model: Any, description: Description, path: Path) -> None:
    """Write a `schema.ModelT` whose input is raw pixels and whose output is probabilities."""
    entries = {
        "min_runtime_version": oldest_runtime(model).encode().ljust(16, b"\0"),
        STANDARD_METADATA: _standard_metadata(description),
        OWN_METADATA: description.metadata_json().encode(),
    }
    model.metadata = [schema.MetadataT(k, add_buffer(model, data)) for k, data in entries.items()]
    path.write_bytes(serialise(model))
    # Appended and uncompressed, as the readers require; undated, so that the bytes repeat.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS_FILE), labels_text(description.labels))


def _standard_metadata(description: Description) -> bytes:
    (height, width), resize = description.preprocessing.shape, description.preprocessing.resize
    fitted = "stretched" if resize == "stretch" else "cropped about its centre and scaled"
    image = {
        "name": "image",
        "description": f"Raw RGB pixels, 0 to 255, of a photo {fitted} to {width} x {height}.",
        "content": {"properties_type": "Image", "properties": {"colours": "Rgb"}},
        # Mean 0 and deviation 1, because the graph normalises for itself.
        "steps": [{"options_type": "Normalisation", "options": {"mean": [0], "std": [1]}}],
        "extremes": {"max": [255], "min": [0]},
    }
    labels = {"name": LABELS_FILE, "description": "One label for each output, in order."}
    probability = {
        "name": "probability",
        "description": _MEANINGS[description.ending],
        "content": {"properties_type": "Features", "properties": {}},
        "extremes": {"max": [1], "min": [0]},
        "files": [labels | {"kind": "AxisLabels"}],
    }
    classes = len(description.labels)
    model = {
        "name": description.arch,
        "description": f"Tells {classes} classes of photo apart ({description.precision}).",
        "version": "1",
        "subgraphs": [{"inputs": [image], "outputs": [probability]}],
        "oldest_parser": "1.0.0",
    }
    return flatc.encode(model, SCHEMA)


def _tensor(tensor: flatc.Document) -> TensorMetadata:
    steps = (step for step in tensor.get("steps", []) if step["options_type"] == "Normalisation")
    normalisation: flatc.Document = next((step.get("options", {}) for step in steps), {})
    labels = (file.get("name") for file in tensor.get("files", []) if file["kind"] == "AxisLabels")
    kinds = {None: "not an image", "Rgb": "rgb"}
    properties = tensor.get("content", {}).get("properties")
    return TensorMetadata(
        name=tensor.get("name"),
        content=None if properties is None else kinds.get(properties.get("colours"), "other image"),
        mean=normalisation.get("mean", []),
        std=normalisation.get("std", []),
        labels_file=next(labels, None),
    )
