"""The oldest TensorFlow Lite release that loads a file, from its operators' versions."""

from typing import Any

from mobileflower.formats.tflite.file import operator_name

# As TensorFlow's lite/tools/versioning/runtime_version.cc has them: for each operator, the
# releases that introduced its versions 1, 2 and so on.
_INTRODUCED = {
    "ADD": "1.5 1.14",
    "CONCATENATION": "1.5 1.14",
    "CONV_2D": "1.5 1.14 1.14 2.3 2.4 2.9",
    "DEPTHWISE_CONV_2D": "1.5 1.12 1.14",
    "DEQUANTIZE": "1.13 1.14 1.15",
    "HARD_SWISH": "1.15",
    "LOGISTIC": "1.14 1.14",
    "MAXIMUM": "1.14 1.14",
    "MAX_POOL_2D": "1.5 1.14",
    "MEAN": "1.6 1.14",
    "MINIMUM": "1.14 1.14",
    "MUL": "1.5 1.14 1.15",
    "PAD": "1.5 1.14",
    "PADV2": "1.9 1.14",
    "QUANTIZE": "1.14 1.15",
    "REDUCE_MAX": "1.11 1.14",
    "RESHAPE": "1.5",
    "SLICE": "1.14 1.14",
    "SOFTMAX": "1.5 1.14",
}
# Earlier releases load these files, but 1.15 was seen to give wrong int8 answers.
_OLDEST_TRUSTED = (2, 3)


def oldest_runtime(model: Any) -> str:
    """For a `schema.ModelT`. Another converter's operators count by that converter's own note."""
    needed = [_OLDEST_TRUSTED]
    for code in model.operatorCodes:
        releases = _INTRODUCED.get(operator_name(code), "").split()
        if code.version > len(releases):
            return _noted(model)
        major, minor = releases[code.version - 1].split(".")
        needed.append((int(major), int(minor)))
    return "{}.{}.0".format(*max(needed))


def _noted(model: Any) -> str:
    for entry in model.metadata or ():
        if entry.name == b"min_runtime_version":
            return bytes(model.buffers[entry.buffer].data).rstrip(b"\0").decode()
    return ""
