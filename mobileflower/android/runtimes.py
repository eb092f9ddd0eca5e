"""The Android libraries that run each kind of exported file, and what they ask of an app."""

import re
from dataclasses import dataclass
from typing import Literal

from mobileflower.android.gradle.catalogue import Library
from mobileflower.formats.registry import FORMATS

Accelerator = Literal["cpu", "gpu", "npu"]
type Version = tuple[int, ...]


def version_numbers(version: str | None) -> Version | None:
    """`(1, 4, 2)` for "1.4.2-rc1"; None for a range or a computed version."""
    found = re.fullmatch(r"(\d+(?:\.\d+)*)(?:-[\w.]+)?", version or "")
    return tuple(map(int, found[1].split("."))) if found else None


@dataclass(frozen=True)
class AndroidRuntime:
    name: str
    library: Library
    engine: str
    """The wrapper's class for it."""
    min_sdk: int
    min_kotlin: Version = ()
    """A Kotlin compiler refuses a library that is more than one release newer than itself."""
    min_plugin: Version = ()
    """Of the Android Gradle plugin."""
    keep_rules: str | None = None

    @property
    def line(self) -> Version:
        return (version_numbers(self.library.version) or ())[:2]


# The release line that `bench` measures. Its patch releases are only for Python.
_LITERT = f"{FORMATS['tflite'].version.rpartition('.')[0]}.0"
LITERT_GROUP = "com.google.ai.edge.litert"

RUNTIMES = {
    # Its classes are Java 17's, which the plugin reads from version 8.
    "tflite": AndroidRuntime(
        "LiteRT",
        Library(f"{LITERT_GROUP}:litert", _LITERT),
        "LiteRtEngine",
        min_sdk=24,
        min_kotlin=(2, 3),
        min_plugin=(8,),
    ),
    # Its manifest says 23, but its native code is compiled for 26.
    "executorch": AndroidRuntime(
        "ExecuTorch",
        Library("org.pytorch:executorch-android", FORMATS["executorch"].version),
        "ExecuTorchEngine",
        min_sdk=26,
        keep_rules="executorch-rules.pro",
    ),
}
# The last release with delegates, which the support and GPU libraries of its line need.
LITERT_1 = AndroidRuntime("LiteRT", Library(f"{LITERT_GROUP}:litert", "1.4.2"), "LiteRtEngine", 21)

ACCELERATOR_LIBRARIES = {
    "gpu": Library(f"{LITERT_GROUP}:litert-gpu", _LITERT),
    "npu": Library("com.qualcomm.qti:qnn-runtime", "2.51.0"),
}
