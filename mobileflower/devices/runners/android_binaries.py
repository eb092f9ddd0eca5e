"""Google's Android builds of `benchmark_model` and its NPU libraries, and Qualcomm's libraries."""

import logging
import os
import struct
from pathlib import Path

from mobileflower import progress
from mobileflower.devices.runners.linux_libraries import WHEELS
from mobileflower.devices.snapdragon import find_snapdragon
from mobileflower.devices.timing.figures import DeviceInfo
from mobileflower.errors import MissingError
from mobileflower.folders import cache_folder

VERSION = WHEELS["tflite"].version
MIRROR_VARIABLE = "MOBILEFLOWER_LITERT_BINARIES"
_HOME = "https://storage.googleapis.com/litert/binaries"
_NPU_PLUGINS = "libLiteRtDispatch_Qualcomm.so", "libLiteRtCompilerPlugin_Qualcomm.so"
_ELF_HEADER = struct.Struct("<4s14xH20xQ10xHH")
_AARCH64 = 183


def download(name: str) -> Path:
    """Google publishes no checksum, so the file is only checked to be a whole ARM program."""
    folder = cache_folder(f"android/litert-{VERSION}")
    file = folder / name
    if file.is_file() and _is_whole_arm_program(file):
        return file
    import pooch

    address = (
        f"{(os.environ.get(MIRROR_VARIABLE) or _HOME).rstrip('/')}/{VERSION}/android_arm64/{name}"
    )
    remedy = f"Check the network, set {MIRROR_VARIABLE} to a mirror, or save the file in {folder}."
    progress.note(f"Fetching Google's {name} {VERSION}, once.")
    pooch.get_logger().setLevel(logging.WARNING)
    file.unlink(missing_ok=True)
    try:
        pooch.retrieve(address, None, name, folder)
    except (OSError, ValueError) as error:
        raise MissingError(f"Couldn't download {address}. {remedy}") from error
    if not _is_whole_arm_program(file):
        file.unlink()
        raise MissingError(f"{address} gave something other than a whole ARM program. {remedy}")
    return file


def npu_libraries(info: DeviceInfo) -> dict[str, Path]:
    """Everything that LiteRT needs to compile a model for this phone's Hexagon NPU."""
    chip = find_snapdragon(info.soc or "")
    if chip is None or chip.hexagon is None:
        raise MissingError(
            f"--accelerator npu needs a recent Snapdragon, and {info.label} has "
            f"{info.soc or 'an unknown chip'}. Use --accelerator gpu."
        )
    sdk = os.environ.get("QAIRT_SDK_ROOT") or os.environ.get("QNN_SDK_ROOT")
    remedy = "Unpack Qualcomm's AI Runtime SDK (QAIRT), and set QAIRT_SDK_ROOT to its folder."
    if not sdk:
        raise MissingError(f"--accelerator npu needs Qualcomm's libraries. {remedy}")
    parts = "System", "Htp", f"HtpV{chip.hexagon}Stub", "HtpPrepare", "Ir", "Saver"
    files = [Path(sdk, "lib/aarch64-android", f"libQnn{part}.so") for part in parts]
    files += [Path(sdk, f"lib/hexagon-v{chip.hexagon}/unsigned/libQnnHtpV{chip.hexagon}Skel.so")]
    for file in files:
        if not file.is_file():
            raise MissingError(f"{file} doesn't exist. {remedy}")
    return {file.name: file for file in [*files, *map(download, _NPU_PLUGINS)]}


def _is_whole_arm_program(file: Path) -> bool:
    with file.open("rb") as opened:
        header = opened.read(_ELF_HEADER.size).ljust(_ELF_HEADER.size)
    magic, machine, sections_at, section_size, sections = _ELF_HEADER.unpack(header)
    # Linkers put the table of sections last.
    complete = file.stat().st_size >= sections_at + section_size * sections
    return bool(magic == b"\x7fELF" and machine == _AARCH64 and complete)
