"""`--soc`: the files compiled for a chip's NPU, with as few 16-bit layers as the gate allows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from mobileflower import progress
from mobileflower.devices.npu.compiler import tflite_coverage
from mobileflower.devices.npu.files import COMPILED_TARGETS, compiled_name, write_compiled
from mobileflower.devices.npu.process import library_folder
from mobileflower.devices.snapdragon import Snapdragon, chip_named
from mobileflower.errors import InputError
from mobileflower.formats.description import Description
from mobileflower.formats.exported import Compatibility
from mobileflower.formats.registry import FORMATS
from mobileflower.gate.checking import Gate
from mobileflower.gate.report import FileResult
from mobileflower.gate.simulating import check_on_npu

if TYPE_CHECKING:
    from mobileflower.quantize.pipeline import Quantized

# Aim well inside the limit, as the other recovery steps do.
_AIM = 0.5


@dataclass(frozen=True)
class Compilation:
    chip: Snapdragon
    targets: Sequence[str]

    @property
    def file_names(self) -> list[str]:
        return [compiled_name(self.chip, target) for target in self.targets]

    def coverage(self, tflite: Path) -> Compatibility:
        """A .tflite stays portable, and is compiled on the phone."""
        found = tflite_coverage(tflite, self.chip)
        library = f"The NPU of the {self.chip.label}"
        return Compatibility(library, found.whole, [f"It takes {found.words}."])

    def write_and_check(
        self, quantized: Quantized | None, description: Description, gate: Gate, folder: Path
    ) -> list[FileResult]:
        """Without a `quantized` graph, another converter's .tflite in `folder` is compiled."""
        model = quantized.graph if quantized else folder / FORMATS["tflite"].file_name
        if isinstance(model, Path) and not model.exists():
            raise InputError("This network reaches the NPU as a .tflite. Add --target tflite.")

        def attempt(wide: set[str], precision: str | None) -> list[FileResult]:
            progress.note(f"Compiling for the {self.chip.label}: {precision or 'int8'}.")
            paths = write_compiled(model, description, self.chip, folder, self.targets, wide)
            routes = dict.fromkeys(paths, f"Qualcomm's compiler, for the {self.chip.label}")
            return [replace(each, precision=precision) for each in check_on_npu(gate, routes)]

        files = attempt(set(), None)
        loss = max(file.parity.estimated_drop.value for file in files)
        bearable = _AIM * gate.limits.max_drop / max(loss, 1e-9)
        for wide in _widenings(quantized, min(bearable, _AIM)) if quantized else ():
            if all(file.parity.verdict != "failed" for file in files):
                break
            files = attempt(wide, f"int8 with 16-bit activations in {len(wide)} operators")
        return files


def compilations(
    soc: str | Sequence[str], targets: Sequence[str], precision: str
) -> list[Compilation]:
    """For the targets that can be compiled or, if none was asked for, for all of those."""
    chips = dict.fromkeys(map(chip_named, [soc] if isinstance(soc, str) else soc))
    if precision != "int8":
        raise InputError("--soc compiles the int8 model. Leave --precision out.")
    library_folder()
    compiled = [target for target in COMPILED_TARGETS if target in targets] or COMPILED_TARGETS
    return [Compilation(chip, compiled) for chip in chips]


def _widenings(quantized: Quantized, bearable: float) -> Iterator[set[str]]:
    """The worst nodes, until the rest make a `bearable` share of the error; and then every node."""
    errors, graph = quantized.node_errors, quantized.graph
    left, wide = 1.0, set[str]()
    for name in sorted(errors, key=errors.__getitem__, reverse=True):
        if left <= bearable:
            break
        left -= errors[name] / (sum(errors.values()) or 1)
        # A value has its finer steps only if its readers take them too.
        wide |= {name, *(reader.name for reader in graph.readers[name])}
    yield wide
    if len(wide) < len(graph):
        yield {node.name for node in graph}
