"""The Android library that runs each kind of exported file."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from packaging.version import Version

from mobileflower.android.gradle.catalogue import Library
from mobileflower.formats.registry import FORMATS

_EXECUTORCH = FORMATS["executorch"].version


@dataclass(frozen=True)
class AndroidRuntime:
    name: str
    library: Library
    min_sdk: int
    engine: str
    """The wrapper's class for it."""
    suits: Callable[[tuple[int, ...]], bool]
    """Whether another version, which an app already has, will do."""
    needs: str
    """What the versions that suit have in common."""
    rivals: tuple[str, ...] = ()
    """Modules that hold the same classes, and so can't be in the same app."""
    keep_rules: str | None = None


RUNTIMES = {
    # Version 1.4 has XNNPACK and little else. 2.x needs API 23, and 2.0 has no Interpreter.
    "tflite": AndroidRuntime(
        "LiteRT",
        Library("com.google.ai.edge.litert:litert", "1.4.2"),
        min_sdk=21,
        engine="LiteRtEngine",
        suits=lambda version: version >= (1, 4) and version[:2] != (2, 0),
        needs="has the Interpreter API and is aligned for 16 KB pages",
        rivals=("org.tensorflow:tensorflow-lite", "com.google.android.gms:play-services-tflite"),
    ),
    # A .pte is only sure to load on the release that wrote it.
    "executorch": AndroidRuntime(
        "ExecuTorch",
        Library("org.pytorch:executorch-android", _EXECUTORCH),
        min_sdk=23,
        engine="ExecuTorchEngine",
        suits=lambda version: version[:2] >= Version(_EXECUTORCH).release[:2],
        needs="is sure to load this .pte",
        rivals=("org.pytorch:executorch-android-",),
        keep_rules="executorch-rules.pro",
    ),
}


def version_numbers(version: str | None) -> tuple[int, ...] | None:
    """`(1, 4, 2)` for "1.4.2-rc1"; None for a range or a computed version."""
    found = re.fullmatch(r"(\d+(?:\.\d+)+)(?:-[\w.]+)?", version or "")
    return tuple(map(int, found[1].split("."))) if found else None
