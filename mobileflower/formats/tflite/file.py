"""Reading a .tflite's flatbuffer, its metadata and the files packed behind it."""

import io
import struct
import zipfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from mobileflower.formats.exported import damaged

LABELS_FILE = "labels.txt"
STANDARD_METADATA = "TFLITE_METADATA"
OWN_METADATA = "mobileflower"

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_MALFORMED = struct.error, IndexError, TypeError, ValueError
_TYPES = {
    getattr(schema.TensorType, name.upper()): name
    for name in ("float32", "float16", "int64", "int32", "int8", "uint8")
}


class TfliteFile:
    def __init__(self, path: Path) -> None:
        self.content = path.read_bytes()
        self._path = path
        if self.content[4:8] != b"TFL3":
            raise damaged(self._path)

    @cached_property
    def model(self) -> Any:
        """The whole flatbuffer, as a `schema.ModelT`."""
        try:
            model: Any = schema.ModelT.InitFromPackedBuf(self.content, 0)
            # Some converters keep the weights behind the flatbuffer.
            for buffer in model.buffers or ():
                if buffer.offset > 1:
                    buffer.data = np.frombuffer(self.content, np.uint8, buffer.size, buffer.offset)
                    buffer.offset = buffer.size = 0
            return model
        except _MALFORMED as error:
            raise damaged(self._path) from error

    def operators(self) -> list[str]:
        names = [operator_name(code) for code in self.model.operatorCodes]
        return [names[operator.opcodeIndex] for operator in self.model.subgraphs[0].operators]

    def constant(self, index: int) -> NDArray[Any] | None:
        """The values of a tensor of the main subgraph, if it is a dense constant."""
        tensor = self.model.subgraphs[0].tensors[index]
        data, shape = self.model.buffers[tensor.buffer].data, tensor.shape
        if index < 0 or data is None or not len(data) or tensor.sparsity:
            return None
        if (dtype := _TYPES.get(tensor.type)) is None:
            return None
        return np.frombuffer(data, dtype).reshape(() if shape is None else shape)

    def metadata(self, name: str) -> bytes | None:
        try:
            root = schema.Model.GetRootAs(self.content, 0)
            for entry in map(root.Metadata, range(root.MetadataLength())):
                if entry.Name() == name.encode():
                    buffer = root.Buffers(entry.Buffer())
                    if buffer.Offset() > 1:
                        return self.content[buffer.Offset() :][: buffer.Size()]
                    return bytes(buffer.DataAsNumpy())
        except _MALFORMED as error:
            raise damaged(self._path) from error
        return None

    def packed_files(self) -> dict[str, bytes]:
        try:
            with zipfile.ZipFile(io.BytesIO(self.content)) as archive:
                return {name: archive.read(name) for name in archive.namelist()}
        except zipfile.BadZipFile:
            return {}


def operator_name(code: Any) -> str:
    """The name of a `schema.OperatorCodeT`, such as "CONV_2D"."""
    return _OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")
