"""Everything that mobileflower uses of ExecuTorch below its public Python interface.

The public route imports `executorch.exir` and lowers through it, which takes most of a minute.
Its file formats are stable, though, and the wheel ships their schemas and the compiler for them.
`pyproject.toml` holds ExecuTorch to the release that the tests have passed on.
"""

import struct
from importlib import import_module
from itertools import accumulate
from typing import Any

from mobileflower.formats import flatc
from mobileflower.formats.flatc import Document

SAFE_NAME = "whole-layer-"
"""Starts our constants' names, and so marks a file that can share the cache of packed weights."""
_PROGRAM_SCHEMA = flatc.EXECUTORCH / "schema/program.fbs"
_XNNPACK_SCHEMA = flatc.EXECUTORCH / "backends/xnnpack/serialization/schema.fbs"
_ALIGNMENT = 128
# After the root offset and the file identifier: magic, this header's length, the flatbuffer's
# size, and the segments' offset and size.
_PROGRAM_HEADER = struct.Struct("<4sIQQQ")
# Magic, this header's length, then the offset and size of the flatbuffer and of the constants.
_XNNPACK_HEADER = struct.Struct("<4x4sHIIIQ")


def thread_count() -> int:
    return int(_bindings()._threadpool_get_thread_count())


def restart_threads(count: int) -> None:
    """Methods that were loaded before this must not run after it."""
    _bindings()._unsafe_reset_threadpool(count)


def _bindings() -> Any:
    return import_module("executorch.extension.pybindings._C")


def xnnpack_payload(graph: Document) -> bytes:
    """What the XNNPACK back end is given: a header, then an `XNNGraph`."""
    table = flatc.encode(graph, _XNNPACK_SCHEMA)
    end = _ALIGNMENT + len(_aligned(table))
    header = _XNNPACK_HEADER.pack(b"XH00", _XNNPACK_HEADER.size, _ALIGNMENT, len(table), end, 0)
    return _aligned(header) + _aligned(table)


def program_file(program: Document, segments: list[bytes]) -> bytes:
    """A .pte: the `Program`, then the segments of data that it refers to by number."""
    padded = [_aligned(segment) for segment in segments]
    offsets = list(accumulate(map(len, padded), initial=0))
    spans = [{"offset": at, "size": len(data)} for at, data in zip(offsets, segments, strict=False)]
    table = flatc.encode({**program, "segments": spans}, _PROGRAM_SCHEMA)
    size = len(table) + _PROGRAM_HEADER.size
    root = int.from_bytes(table[:4], "little") + _PROGRAM_HEADER.size
    start = size + -size % _ALIGNMENT
    header = _PROGRAM_HEADER.pack(b"eh00", _PROGRAM_HEADER.size, size, start, offsets[-1])
    return _aligned(root.to_bytes(4, "little") + table[4:8] + header + table[8:]) + b"".join(padded)


def is_whole(content: bytes) -> bool:
    """Asked first, because the runtime answers on standard error."""
    if content[4:8] != b"ET12" or len(content) < 8 + _PROGRAM_HEADER.size:
        return False
    magic, length, size, start, segments = _PROGRAM_HEADER.unpack_from(content, 8)
    stated = max(size, start + segments) if length >= _PROGRAM_HEADER.size else size
    return magic != b"eh00" or len(content) >= stated


def read_program(content: bytes) -> tuple[Document, list[Document]]:
    """A valid .pte's `Program`, and the `XNNGraph` of each of its delegates."""
    _, _, size, start, _ = _PROGRAM_HEADER.unpack_from(content, 8)
    program = flatc.decode(content[:size], _PROGRAM_SCHEMA)
    graphs = []
    for plan in program["execution_plan"]:
        for delegate in plan["delegates"]:
            at = start + program["segments"][delegate["processed"]["index"]]["offset"]
            _, _, offset, length, _, _ = _XNNPACK_HEADER.unpack_from(content, at)
            graphs.append(flatc.decode(content[at + offset :][:length], _XNNPACK_SCHEMA))
    return program, graphs


def _aligned(data: bytes) -> bytes:
    return data + bytes(-len(data) % _ALIGNMENT)
