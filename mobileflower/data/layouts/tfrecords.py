"""TFRecord files of `tf.train.Example`s, read without TensorFlow.

A record is its length (8 bytes), that length's checksum (4), the payload, and its checksum (4).
The payload is a protocol buffer, walked here by hand because a photo is kept as its place in the
file, which a generated parser wouldn't tell:

    Example { 1: Features { 1: repeated { 1: name, 2: Feature } } }
    Feature { 1: BytesList | 2: FloatList | 3: Int64List }, each { 1: repeated value }
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import google_crc32c

from mobileflower.data.limits import MAX_RECORD_BYTES
from mobileflower.errors import InputError

_BYTES_LIST, _INT64_LIST = 1, 3
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


@dataclass(frozen=True)
class Example:
    offset: int
    """Where the payload starts in the file."""
    payload: bytes
    features: dict[str, int | slice | None]
    """Each feature's one value: an integer, or a slice of the payload. None for anything else."""


def read_examples(path: Path) -> Iterator[Example]:
    with path.open("rb") as file:
        number = 0
        while header := file.read(12):
            number += 1
            if len(header) < 12 or _checksum(header[:8]) != header[8:]:
                raise _foreign(path, header) if number == 1 else _damaged(path, number)
            (length,) = struct.unpack_from("<Q", header)
            if length > MAX_RECORD_BYTES:
                raise InputError(
                    f"Record {number} of {path} is past the limit of {MAX_RECORD_BYTES >> 20} MB. "
                    "Write it again with a smaller photo."
                )
            offset, payload = file.tell(), file.read(length)
            if _checksum(payload) != file.read(4):
                raise _damaged(path, number)
            try:
                features = _features(payload)
            except (ValueError, IndexError, KeyError) as error:
                raise InputError(
                    f"Record {number} of {path} isn't a tf.train.Example. Write it as one."
                ) from error
            yield Example(offset, payload, features)


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def _features(payload: bytes) -> dict[str, int | slice | None]:
    features = {}
    for _, holder in _fields(payload, slice(0, len(payload))):
        for _, entry in _fields(payload, holder):
            parts = dict(_fields(payload, entry))
            features[payload[parts[1]].decode()] = _value(payload, parts[2])
    return features


def _value(payload: bytes, feature: slice) -> int | slice | None:
    for kind, holder in _fields(payload, feature):
        values = [value for _, value in _fields(payload, holder)]
        if len(values) == 1 and kind == _BYTES_LIST:
            return values[0]
        if len(values) == 1 and kind == _INT64_LIST:
            number, end = _varint(payload, values[0].start)
            if end == values[0].stop:
                return number - 2**64 if number >= 2**63 else number
    return None


def _fields(payload: bytes, message: slice) -> Iterator[tuple[int, slice]]:
    """Each field's number, and where its value lies."""
    position = message.start
    while position < message.stop:
        tag, start = _varint(payload, position)
        if tag & 7 == _DELIMITED:
            length, start = _varint(payload, start)
            position = start + length
        elif tag & 7 == _VARINT:
            _, position = _varint(payload, start)
        else:
            position = start + _FIXED_WIDTHS[tag & 7]
        if position > message.stop:
            raise ValueError("a field overruns its message")
        yield tag >> 3, slice(start, position)


def _varint(payload: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = payload[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise ValueError("a number is too long")


def _foreign(path: Path, header: bytes) -> InputError:
    if header.startswith(b"\x1f\x8b"):
        return InputError(f"{path} is compressed. Unpack it with gunzip, then try again.")
    return InputError(f"{path} isn't an uncompressed TFRecord file. Replace or remove it.")


def _damaged(path: Path, number: int) -> InputError:
    return InputError(f"{path} is cut short or damaged at record {number}. Copy or write it again.")
