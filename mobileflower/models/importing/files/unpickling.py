"""Reading what `torch.save` wrote, as a zip archive or in the format before PyTorch 1.6.

Every name in the pickle becomes an inert stand-in, so nothing is imported and nothing is called.
A tensor is made only when it is asked for, as a view of bytes that the file really holds.
"""

import io
import pickle
import pickletools
import zipfile
from collections.abc import Callable
from functools import cache
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
# torch.save doesn't compress, but people zip its folder up again. Weights barely shrink.
_MOST_COMPRESSION = 20
_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "QInt32Storage": torch.int32,
    "ShortStorage": torch.int16,
    "BoolStorage": torch.bool,
}


class Program(Exception):
    """The archive is a TorchScript or torch.export program."""


class Inert(dict[Any, Any]):
    """Stands in for a pickled object or call, as a dict of its items and attributes.

    Each pickled name gets a subclass, with that `__name__` and `__module__`.
    """

    arguments: tuple[Any, ...]
    state: Any = None
    listed: list[Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        self.arguments, self.listed = arguments, []
        return self

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        if type(self).__name__ == "OrderedDict":
            self.update(*arguments)

    def __call__(self, *arguments: Any) -> Inert:
        return Inert(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state
        if isinstance(state, dict):
            self.update(state)

    def extend(self, items: list[Any]) -> None:
        self.listed += items

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


class _Storage(NamedTuple):
    key: str
    dtype: torch.dtype
    offset: int
    bytes_of: Callable[[str], bytearray]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, bytes_of: Callable[[str], bytearray]) -> None:
        # The unpickler allocates whatever a length or an index asks for, so both are checked first.
        start = file.tell()
        for opcode, argument, position in pickletools.genops(file):
            if opcode.name.endswith("PUT") and int(argument or 0) > (position or 0):
                raise pickle.UnpicklingError("a memo index is too large")
        length = file.tell() - start
        file.seek(start)
        super().__init__(io.BytesIO(file.read(length)), encoding="utf-8", errors="replace")
        self.bytes_of = bytes_of
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if name == "_make_skeleton_class":
            # cloudpickle's way of saving a class that a notebook defined.
            return lambda _, named, *rest: type(named, (Inert,), {})
        return type(name, (Inert,), {"__module__": module})

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":
            return saved[1]
        _, kind, key, _, _, *view = saved
        self.dtypes[key] = _DTYPES.get(kind.__name__, torch.uint8)
        return _Storage(key, self.dtypes[key], view[0][1] if any(view) else 0, self.bytes_of)


def unpickled(path: Path) -> Any:
    """The file's content, in which `tensor_of` finds the tensors. Damage raises anything."""
    content = path.read_bytes()
    return _from_archive(content) if content.startswith(b"PK") else _from_old_format(content)


def _from_archive(content: bytes) -> Any:
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(entry.file_size for entry in archive.infolist()) > _MOST_COMPRESSION * len(content):
        raise zipfile.BadZipFile("it unpacks to far more than a checkpoint would")
    names = archive.namelist()
    if any(name.endswith(("/constants.pkl", "/archive_format")) for name in names):
        raise Program
    folder = next(name for name in names if name.endswith("data.pkl")).removesuffix("data.pkl")
    bytes_of = cache(lambda key: bytearray(archive.read(f"{folder}data/{key}")))
    return _Unpickler(io.BytesIO(archive.read(f"{folder}data.pkl")), bytes_of).load()


def _from_old_format(content: bytes) -> Any:
    """Five pickles, the fourth being the content, and then each storage after its length."""
    file = io.BytesIO(content)
    storages: dict[str, bytearray] = {}

    def unpickler() -> _Unpickler:
        return _Unpickler(file, storages.__getitem__)

    if unpickler().load() != _OLD_MAGIC:
        raise pickle.UnpicklingError("torch.save didn't write it")
    _, _, main = unpickler(), unpickler(), unpickler()
    loaded = main.load()
    for key in unpickler().load():
        length = int.from_bytes(file.read(8), "little") * main.dtypes[key].itemsize
        if not 0 <= length <= len(content) - file.tell():
            raise EOFError
        storages[key] = bytearray(file.read(length))
    return loaded


def tensor_of(value: Any) -> torch.Tensor | None:
    if not isinstance(value, Inert):
        return value if isinstance(value, torch.Tensor) else None
    name, arguments = type(value).__name__, value.arguments
    if name.startswith(("_rebuild_parameter", "_rebuild_device_tensor_from_cpu")):
        return tensor_of(arguments[0])
    if name.startswith("_rebuild_from_type"):
        return tensor_of(arguments[0](*arguments[2]))
    if name not in ("_rebuild_tensor", "_rebuild_tensor_v2"):
        return None
    storage, offset, shape, strides = arguments[:4]
    data = storage.bytes_of(storage.key)
    # Strides of zero would let a few bytes claim to be any number of values.
    if not 0 < prod(shape) * storage.dtype.itemsize <= len(data):
        return None
    values = torch.frombuffer(data, dtype=storage.dtype)
    return values.as_strided(shape, strides, storage.offset + offset)


def plain(value: Any) -> Any:
    """A list or a number, for a tensor, a NumPy value or a collection of any library's."""
    if (tensor := tensor_of(value)) is not None:
        return tensor.flatten().tolist()
    if isinstance(value, list | tuple | set):
        return [plain(item) if type(item).__name__ == "scalar" else item for item in value]
    if not isinstance(value, Inert):
        return value
    name = type(value).__name__
    if name == "scalar":
        return _array(*value.arguments)[0]
    if name == "_reconstruct":
        return _array(value.state[2], value.state[4])
    if name in ("set", "Size", "fastuple") and value.arguments:
        return plain(value.arguments[0])
    # fastai's lists and vocabularies keep their members in `items`.
    return plain(value["items"]) if "items" in value else value.listed or value


def _array(dtype: Inert, data: Any) -> list[Any]:
    if isinstance(data, list):
        return data
    # Pickle's protocol 2 spells bytes as a call that encodes text.
    raw = data.arguments[0].encode("latin1") if isinstance(data, Inert) else data
    values: list[Any] = np.frombuffer(raw, dtype.arguments[0]).tolist()
    return values
