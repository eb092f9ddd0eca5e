"""What an Android library sees when it opens a .tflite."""

import io
import json
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from mobileflower.formats.exported import damaged
from mobileflower.formats.tflite.file import (
    OWN_METADATA,
    STANDARD_METADATA,
    TfliteFile,
    operator_name,
)
from mobileflower.formats.tflite.metadata import ModelMetadata, TensorMetadata, read_metadata
from mobileflower.formats.tflite.versions import oldest_runtime

_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


@dataclass(frozen=True)
class TensorFacts:
    shape: list[int]
    dtype: str
    scale: float
    """1 for a tensor that isn't quantized."""
    zero_point: int
    metadata: TensorMetadata
    label_count: int | None


@dataclass(frozen=True)
class ModelFacts:
    subgraphs: int
    inputs: list[TensorFacts]
    outputs: list[TensorFacts]
    metadata: ModelMetadata | None
    metadata_damaged: bool
    packed: dict[str, bool]
    """Whether each file behind the model is compressed."""
    operator_versions: list[tuple[str, int]]
    custom_operators: list[str]
    oldest_runtime: tuple[int, ...] | None
    crops: bool


def read_facts(path: Path) -> ModelFacts:
    file = TfliteFile(path)
    try:
        return _facts(file)
    # Flatbuffers and zipfile raise nearly every kind of exception on a damaged file.
    except Exception as error:
        raise damaged(path) from error


def _facts(file: TfliteFile) -> ModelFacts:
    model, stored = file.model, file.metadata(STANDARD_METADATA)
    metadata = read_metadata(stored) if stored else None
    content = io.BytesIO(file.content)
    archive = zipfile.ZipFile(content) if zipfile.is_zipfile(content) else None
    graph, described = model.subgraphs[0], metadata or ModelMetadata([], [])

    def tensors(indices: Any, entries: list[TensorMetadata]) -> list[TensorFacts]:
        padded = [*entries, *(TensorMetadata() for _ in indices)]
        pairs = zip(indices, padded, strict=False)
        return [_tensor(graph.tensors[index], entry, archive) for index, entry in pairs]

    custom = [code for code in model.operatorCodes or () if operator_name(code) == "CUSTOM"]
    return ModelFacts(
        subgraphs=len(model.subgraphs),
        inputs=tensors(graph.inputs, described.inputs),
        outputs=tensors(graph.outputs, described.outputs),
        metadata=metadata,
        metadata_damaged=bool(stored) and not metadata,
        packed={e.filename: bool(e.compress_type) for e in archive.infolist()} if archive else {},
        operator_versions=[(operator_name(c), c.version) for c in model.operatorCodes or ()],
        custom_operators=[code.customCode.decode() for code in custom],
        oldest_runtime=tuple(map(int, re.findall(r"\d+", oldest_runtime(model))[:3])) or None,
        crops=json.loads(file.metadata(OWN_METADATA) or "{}").get("resize") == "crop",
    )


def _tensor(tensor: Any, metadata: TensorMetadata, archive: zipfile.ZipFile | None) -> TensorFacts:
    quantization = tensor.quantization
    quantized = quantization and quantization.scale is not None and any(quantization.scale)
    label_count = None
    if archive and metadata.labels_file and metadata.labels_file in archive.namelist():
        label_count = len(archive.read(metadata.labels_file).splitlines())
    return TensorFacts(
        shape=[] if tensor.shape is None else [int(side) for side in tensor.shape],
        dtype=_TYPES.get(tensor.type, "an unknown type"),
        scale=float(quantization.scale[0]) if quantized else 1,
        zero_point=int(quantization.zeroPoint[0]) if quantized else 0,
        metadata=metadata,
        label_count=label_count,
    )
