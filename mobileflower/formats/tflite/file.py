"""Reading a .tflite's flatbuffer, its metadata and the files packed behind it."""

import io
import struct
import zipfile
from functools import cached_property
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from mobileflower.formats.exported import damaged

LABELS_FILE = "labels.txt"
STANDARD_METADATA = "TFLITE_METADATA"
OWN_METADATA = "mobileflower"

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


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
            return schema.ModelT.InitFromPackedBuf(self.content, 0)
        except (struct.error, IndexError, TypeError, ValueError) as error:
            raise damaged(self._path) from error

    def operators(self) -> list[str]:
        names = [operator_name(code) for code in self.model.operatorCodes]
        return [names[operator.opcodeIndex] for operator in self.model.subgraphs[0].operators]

    def metadata(self, name: str) -> bytes | None:
        root = schema.Model.GetRootAs(self.content, 0)
        for entry in map(root.Metadata, range(root.MetadataLength())):
            if entry.Name() == name.encode():
                return bytes(root.Buffers(entry.Buffer()).DataAsNumpy())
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
