"""TFLite metadata (schema M001) and the packed labels that Android's libraries read.

No maintained package writes it. A table here is a dict from the schema's field numbers to values.
"""

import zipfile
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from mobileflower.formats.description import Description, labels_text
from mobileflower.formats.tflite.builder import add_buffer, serialise
from mobileflower.formats.tflite.file import LABELS_FILE, OWN_METADATA, STANDARD_METADATA
from mobileflower.formats.tflite.versions import oldest_runtime

Table = dict[int, Any]
_FEATURE_PROPERTIES, _IMAGE_PROPERTIES = 1, 2
_RGB = _NORMALIZATION_OPTIONS = 1
_TENSOR_AXIS_LABELS = 2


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
    size, resize = description.preprocessing.size, description.preprocessing.resize
    fitted = "stretched" if resize == "stretch" else "cropped to its central square and scaled"
    image = {
        0: "image",
        1: f"Raw RGB pixels, 0 to 255, of a photo {fitted} to {size} x {size}.",
        3: {0: _IMAGE_PROPERTIES, 1: {0: _RGB}},
        # Mean 0 and deviation 1, because the graph normalises for itself.
        4: [{0: _NORMALIZATION_OPTIONS, 1: {0: np.array([0], "f4"), 1: np.array([1], "f4")}}],
        5: {0: np.array([255], "f4"), 1: np.array([0], "f4")},
    }
    probability = {
        0: "probability",
        1: "The probability of each label.",
        3: {0: _FEATURE_PROPERTIES, 1: {}},
        5: {0: np.array([1], "f4"), 1: np.array([0], "f4")},
        6: [{0: LABELS_FILE, 1: "One label for each output, in order.", 2: _TENSOR_AXIS_LABELS}],
    }
    model = {
        0: description.arch,
        1: f"Tells {len(description.labels)} classes of photo apart ({description.precision}).",
        2: "1",
        3: [{2: [image], 3: [probability]}],
        7: "1.0.0",
    }
    builder = flatbuffers.Builder()
    builder.Finish(_pack(builder, model), file_identifier=b"M001")
    return bytes(builder.Output())


def _pack(builder: flatbuffers.Builder, value: Table | list[Table] | str | np.ndarray) -> int:
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        tables = [_pack(builder, table) for table in value]
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()
    offsets = {field: _pack(builder, v) for field, v in value.items() if not isinstance(v, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for field, item in value.items():
        if field in offsets:
            builder.PrependUOffsetTRelativeSlot(field, offsets[field], 0)
        else:
            builder.PrependInt8Slot(field, item, 0)
    return builder.EndObject()
