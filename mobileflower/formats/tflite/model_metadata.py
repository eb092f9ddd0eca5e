"""The parts of TFLite metadata (schema M001) that Android's libraries act on."""

from dataclasses import dataclass, field

from flatbuffers import encode, packer
from flatbuffers.table import Table

_IMAGE_PROPERTIES = 2
_RGB = _NORMALIZATION_OPTIONS = 1
_TENSOR_AXIS_LABELS = 2


@dataclass(frozen=True)
class TensorMetadata:
    name: str | None = None
    content: str | None = None
    """One of "rgb", "other image" and "not an image"; None where it isn't stated."""
    mean: list[float] = field(default_factory=list)
    std: list[float] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    labels_file: str | None = None


@dataclass(frozen=True)
class ModelMetadata:
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


def read_metadata(content: bytes) -> ModelMetadata:
    """Raises `struct.error`, `TypeError` or `ValueError` if the flatbuffer is damaged."""
    if content[4:8] != b"M001":
        raise ValueError("not metadata of schema M001")
    root = _Fields(Table(content, encode.Get(packer.uoffset, content, 0)))
    subgraphs = root.tables(3)[:1]
    inputs, outputs = ([_tensor(t) for s in subgraphs for t in s.tables(slot)] for slot in (2, 3))
    return ModelMetadata(inputs, outputs)


class _Fields:
    """A table whose fields are read by their number in the schema."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def byte(self, number: int) -> int:
        offset = self._offset(number)
        return encode.Get(packer.int8, self._table.Bytes, self._table.Pos + offset) if offset else 0

    def text(self, number: int) -> str | None:
        offset = self._offset(number)
        return self._table.String(self._table.Pos + offset).decode() if offset else None

    def table(self, number: int) -> _Fields | None:
        offset = self._offset(number)
        return self._at(self._table.Pos + offset) if offset else None

    def tables(self, number: int) -> list[_Fields]:
        return [self._at(position) for position in self._elements(number)]

    def floats(self, number: int) -> list[float]:
        return [encode.Get(packer.float32, self._table.Bytes, at) for at in self._elements(number)]

    def _offset(self, number: int) -> int:
        return int(self._table.Offset(4 + 2 * number))

    def _at(self, position: int) -> _Fields:
        return _Fields(Table(self._table.Bytes, self._table.Indirect(position)))

    def _elements(self, number: int) -> range:
        if not (offset := self._offset(number)):
            return range(0)
        start = self._table.Vector(offset)
        return range(start, start + 4 * self._table.VectorLen(offset), 4)


def _tensor(tensor: _Fields) -> TensorMetadata:
    units = [unit.table(1) for unit in tensor.tables(4) if unit.byte(0) == _NORMALIZATION_OPTIONS]
    normalization = next(iter(units), None)
    files = [(file.text(0) or "", file.byte(2)) for file in tensor.tables(6)]
    return TensorMetadata(
        name=tensor.text(0),
        content=_content(tensor.table(3)),
        mean=normalization.floats(0) if normalization else [],
        std=normalization.floats(1) if normalization else [],
        files=[name for name, _ in files],
        labels_file=next((name for name, kind in files if kind == _TENSOR_AXIS_LABELS), None),
    )


def _content(content: _Fields | None) -> str | None:
    if not content or not (properties := content.table(1)):
        return None
    if content.byte(0) != _IMAGE_PROPERTIES:
        return "not an image"
    return "rgb" if properties.byte(0) == _RGB else "other image"
