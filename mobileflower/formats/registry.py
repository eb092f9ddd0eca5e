"""The formats that `--target` names. Each has a folder here, with a `writer` and a `runtime`.

Those load on first use, since a writer imports torch and a runtime its native library.
"""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from mobileflower.errors import InputError

if TYPE_CHECKING:
    from mobileflower.formats.description import Description
    from mobileflower.formats.exported import ExportedModel
    from mobileflower.formats.foreign import Network
    from mobileflower.graph.graph import Graph


@dataclass(frozen=True)
class Format:
    target: str
    suffix: str
    runtime: str
    package: str
    """The runtime's name in `pyproject.toml`, which alone states its version."""
    identifier: bytes | None = None
    """Bytes 4 to 8 of a file, for the formats that have a runner for phones."""

    @property
    def file_name(self) -> str:
        return f"model{self.suffix}"

    @property
    def version(self) -> str:
        from importlib.metadata import version

        return version(self.package).partition("+")[0]

    @property
    def release(self) -> str:
        return f"{self.runtime} {self.version}"

    def write(self, graph: Graph, description: Description, path: Path) -> None:
        self.module("writer").write(graph, description, path)

    def module(self, name: str) -> ModuleType:
        return import_module(f"{__package__}.{self.target}.{name}")


FORMATS = {
    each.target: each
    for each in (
        Format("tflite", ".tflite", "LiteRT", "ai-edge-litert", b"TFL3"),
        Format("executorch", ".pte", "ExecuTorch", "executorch", b"ET12"),
        Format("onnx", ".onnx", "ONNX Runtime", "onnxruntime"),
    )
}
PHONE_TARGETS = tuple(target for target, each in FORMATS.items() if each.identifier)


def target_of(path: Path) -> str | None:
    return next(
        (name for name, each in FORMATS.items() if path.suffix.lower() == each.suffix), None
    )


def open_foreign(path: Path, size: tuple[int, int] | None = None) -> Network:
    """Load anyone's file on its real runtime. `size` is for one that takes photos of any size."""
    network: Network = _format_of(path).module("foreign").load(path, size)
    return network


def open_exported(path: Path, threads: int | None = None) -> ExportedModel:
    """Load one of our own files on its real runtime, with `threads` threads or on every core."""
    model: ExportedModel = _format_of(path).module("runtime").load(path, threads)
    return model


def _format_of(path: Path) -> Format:
    target = target_of(path)
    if target is None:
        suffixes = ", ".join(each.suffix for each in FORMATS.values())
        raise InputError(f"{path} isn't an exported model. Give a file ending in {suffixes}.")
    if not path.is_file():
        raise InputError(f"{path} doesn't exist. Check the path.")
    return FORMATS[target]
