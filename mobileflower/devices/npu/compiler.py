"""Qualcomm's compiler: what it takes, a chip's binary, and its estimate of the cost."""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from mobileflower.devices.npu import native
from mobileflower.devices.npu.network import Network
from mobileflower.devices.npu.process import QnnFailed, QnnProcess
from mobileflower.devices.npu.rewrites import fitted
from mobileflower.devices.npu.translation import NO_RULE, translate
from mobileflower.devices.snapdragon import Snapdragon, chip_named
from mobileflower.errors import InputError
from mobileflower.formats import flatc
from mobileflower.formats.tflite.file import TfliteFile

USUAL_CHIP = chip_named("SM8650")
# The compiler estimates cycles for no phone's chip. This one is a car's, with the 8 Gen 2's NPU.
ESTIMATED_CHIP = Snapdragon("SA8255", "Ride", 73, 52)
HEADER = 256
"""ExecuTorch's, before QNN's binary: a magic number, a signature, the size, then padding."""
_SCHEMA = flatc.EXECUTORCH / "backends/qualcomm/serialization/qc_compiler_spec.fbs"
CYCLES = "Simulated (Accelerator exec cycles)"


@dataclass(frozen=True)
class Coverage:
    operators: int
    refused: tuple[str, ...]
    """The kind of each operator that would stay on the CPU, or that has no rule here."""

    @property
    def whole(self) -> bool:
        return not self.refused

    @property
    def words(self) -> str:
        if self.whole:
            return f"all {self.operators} operators"
        kinds = ", ".join(dict.fromkeys(self.refused))
        return f"{self.operators - len(self.refused)} of {self.operators} operators (not {kinds})"


@dataclass(frozen=True)
class Compiled:
    binary: bytes
    """QNN's context binary, behind ExecuTorch's header."""
    bytes_moved: int
    """Between the NPU and memory, for one photo."""
    cycles: int | None


@cache
def options(chip: Snapdragon, *, floats: bool = False, reporting: bool = False) -> bytes:
    """ExecuTorch's `QnnExecuTorchOptions`. A .pte carries them too, for the phone."""
    htp = {
        "performance_mode": "kHtpBurst",
        "precision": "kHtpFp16" if floats else "kHtpQuantized",
        "use_conv_hmx": True,
        "use_fold_relu": True,
    }
    # A size of 0 asks for all of the chip's own fast memory.
    npu = {"htp_arch": chip.hexagon, "vtcm_size_in_mb": 8 if chip == ESTIMATED_CHIP else 0}
    document = {
        "soc_info": {"soc_model": chip.qnn_id, "htp_info": npu},
        "backend_options": {"backend_type": "kHtpBackend", "htp_options": htp},
        "library_path": "",
        "saver_output_dir": "",
        "op_package_options": {"op_package_infos": []},
        "is_from_context_binary": True,
        "log_level": "kLogLevelInfo" if reporting else "kLogLevelError",
        "profile_level": "kProfileBasic" if reporting else "kProfileOff",
    }
    return flatc.encode(document, _SCHEMA)


def tflite_coverage(file: Path, chip: Snapdragon = USUAL_CHIP) -> Coverage:
    """How much of a portable .tflite the chip's NPU takes."""
    return coverage(translate(TfliteFile(file)), chip)


def estimated_cycles(file: Path) -> int:
    """Of a .tflite's network, as `--soc` would compile it. It takes a few seconds."""
    return estimate(fitted(translate(TfliteFile(file))), file.name)


def coverage(network: Network, chip: Snapdragon) -> Coverage:
    known = [each for each in network.operators if not each.kind.startswith(NO_RULE)]
    refused = [each.kind for each in network.operators if each.kind.startswith(NO_RULE)]
    if known:
        with QnnProcess() as qnn:
            settings = options(chip, floats=network.floats)
            taken = qnn.call(native.accepted, replace(network, operators=known), settings)
        refused += [each.kind for each, yes in zip(known, taken, strict=True) if not yes]
    return Coverage(len(network.operators), tuple(refused))


def compile_network(network: Network, chip: Snapdragon, name: str) -> Compiled:
    """`name` is for the message if the NPU doesn't take all of it."""
    settings = options(chip, floats=network.floats, reporting=True)
    try:
        with QnnProcess() as qnn:
            binary, log = qnn.call(native.compiled, network, settings), qnn.log()
            figures = qnn.call(native.profile, profile_in(log))
    except QnnFailed as error:
        if (taken := coverage(network, chip)).whole:
            raise
        raise InputError(
            f"The NPU of the {chip.label} takes {taken.words} of {name}, and it can be compiled "
            "and simulated only whole. Use the CPU, or another chip or architecture."
        ) from error
    moved = re.findall(r"\b(?:read|write)_total_bytes=(\d+)", log)
    # The header's signature tells models apart. As the time of day, it would differ on each export.
    signed = binary[:4] + hashlib.sha256(binary[HEADER:]).digest()[:8] + binary[12:]
    return Compiled(signed, sum(map(int, moved)), figures.get(CYCLES))


def estimate(network: Network, name: str) -> int:
    cycles = compile_network(network, ESTIMATED_CHIP, name).cycles
    assert cycles, "the compiler gave no estimate"
    return cycles


def profile_in(log: str) -> int:
    """The handle of the graph's profile, which is the last to be made."""
    return int(re.findall(r"QnnProfile_create (0x\w+)", log)[-1], 16)
