"""Google's Android builds of `benchmark_model` and its NPU libraries, and Qualcomm's libraries."""

import logging
import os
import shutil
import struct
import subprocess
import zipfile
from pathlib import Path, PurePosixPath

from mobileflower import progress
from mobileflower.devices.adb.phone import Phone
from mobileflower.devices.runners.linux_libraries import WHEELS
from mobileflower.devices.runners.ours import ABI
from mobileflower.devices.snapdragon import find_snapdragon
from mobileflower.devices.timing.figures import DeviceInfo
from mobileflower.errors import MissingError
from mobileflower.folders import cache_folder, file_digest, replacing

VERSION = WHEELS["tflite"].version
MIRROR_VARIABLE = "MOBILEFLOWER_LITERT_BINARIES"
_HOME = "https://storage.googleapis.com/litert/binaries"
MAVEN_VARIABLE = "MOBILEFLOWER_MAVEN"
# The QNN of the extra `npu`, which compiled the files. A test holds the two together.
QNN_VERSION = "2.51.0"
QNN_SHA256 = "6388face1d5aa5e8958d745e5a547e92b5bec6fc332dfb1b438b1e17ffa02861"
NPU_PLUGINS = "libLiteRtDispatch_Qualcomm.so", "libLiteRtCompilerPlugin_Qualcomm.so"
_ELF_HEADER = struct.Struct("<4s14xH20xQ10xHH")
_AARCH64 = 183


def download(name: str) -> Path:
    """Google publishes no checksum, so the file is only checked to be a whole ARM program."""
    folder = cache_folder(f"android/litert-{VERSION}")
    file = folder / name
    if file.is_file() and _is_whole_arm_program(file):
        return file
    home = f"{(os.environ.get(MIRROR_VARIABLE) or _HOME).rstrip('/')}/{VERSION}/android_arm64"
    remedy = f"Check the network, set {MIRROR_VARIABLE} to a mirror, or save the file in {folder}."
    progress.note(f"Fetching Google's {name} {VERSION}, once.")
    file.unlink(missing_ok=True)
    _retrieve(home, file, None, remedy)
    if not _is_whole_arm_program(file):
        file.unlink()
        raise MissingError(f"{home}/{name} gave something other than a whole ARM program. {remedy}")
    return file


def qnn_libraries(info: DeviceInfo) -> dict[str, Path]:
    """Qualcomm's libraries for this phone's NPU: the user's SDK's, or else Maven Central's."""
    chip = find_snapdragon(info.soc or "")
    if chip is None or chip.hexagon is None:
        raise MissingError(
            f"--accelerator npu needs a recent Snapdragon, and {info.label} has "
            f"{info.soc or 'an unknown chip'}. Use --accelerator gpu."
        )
    parts = "System", "Htp", "HtpPrepare", f"HtpV{chip.hexagon}Stub", f"HtpV{chip.hexagon}Skel"
    *names, skeleton = (f"libQnn{part}.so" for part in parts)
    if not (sdk := os.environ.get("QAIRT_SDK_ROOT") or os.environ.get("QNN_SDK_ROOT")):
        return _from_maven([*names, skeleton])
    root = Path(sdk).expanduser() / "lib"
    files = [root / "aarch64-android" / name for name in names]
    files.append(root / f"hexagon-v{chip.hexagon}/unsigned" / skeleton)
    for file in files:
        if not file.is_file():
            raise MissingError(
                f"{file} doesn't exist. Set QAIRT_SDK_ROOT to Qualcomm's unpacked SDK, or unset "
                "it and QNN_SDK_ROOT to use the libraries from Maven Central."
            )
    return {file.name: file for file in files}


def place_npu_libraries(phone: Phone, files: dict[str, Path]) -> tuple[str, dict[str, str]]:
    """Their folder on the phone, and the variables through which the CPU and NPU find them."""
    folder = str(PurePosixPath(next(iter(phone.place(files).values()))).parent)
    return folder, {"LD_LIBRARY_PATH": folder, "ADSP_LIBRARY_PATH": folder}


def _from_maven(names: list[str]) -> dict[str, Path]:
    folder, name = cache_folder(f"android/qnn-{QNN_VERSION}"), f"qnn-runtime-{QNN_VERSION}.aar"
    files = {name: folder / name for name in names}
    if all(file.is_file() for file in files.values()):
        return files
    remedy = f"Check the network, set {MAVEN_VARIABLE} to a mirror, or save the file in {folder}."
    if not (folder / name).exists():
        progress.note(f"Fetching {name}, once. It is under Qualcomm's AI Stack License.")
    if mirror := os.environ.get(MAVEN_VARIABLE):
        home = f"{mirror.rstrip('/')}/com/qualcomm/qti/qnn-runtime/{QNN_VERSION}"
        _retrieve(home, folder / name, QNN_SHA256, remedy)
    else:
        _copy_with_maven(folder / name, remedy)
    with zipfile.ZipFile(folder / name) as archive:
        for library, file in files.items():
            with replacing(file) as draft:
                draft.write_bytes(archive.read(f"jni/{ABI}/{library}"))
    return files


def _copy_with_maven(file: Path, remedy: str) -> None:
    """By name, so that the user's own Maven settings choose the repository."""
    if not file.exists():
        if not (maven := shutil.which("mvn")):
            raise MissingError(
                f"{file.name} comes from Maven Central. Install Maven, set {MAVEN_VARIABLE} to the "
                f"repository's address, or save the file in {file.parent}."
            )
        artifact = f"-Dartifact=com.qualcomm.qti:qnn-runtime:{QNN_VERSION}:aar"
        command = [maven, "--batch-mode", "dependency:copy", artifact, "-DoutputDirectory=."]
        subprocess.run(command, cwd=file.parent, capture_output=True, stdin=subprocess.DEVNULL)
    if not file.exists() or file_digest(file) != QNN_SHA256:
        file.unlink(missing_ok=True)
        raise MissingError(f"Maven couldn't fetch {file.name} with its pinned hash. {remedy}")


def _retrieve(home: str, file: Path, sha256: str | None, remedy: str) -> None:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    address = f"{home}/{file.name}"
    try:
        pooch.retrieve(address, sha256, file.name, file.parent)
    except (OSError, ValueError) as error:
        if "SHA256" in str(error):
            raise MissingError(f"{address} doesn't match its pinned hash. {remedy}") from error
        raise MissingError(f"Couldn't download {address}. {remedy}") from error


def _is_whole_arm_program(file: Path) -> bool:
    with file.open("rb") as opened:
        header = opened.read(_ELF_HEADER.size).ljust(_ELF_HEADER.size)
    magic, machine, sections_at, section_size, sections = _ELF_HEADER.unpack(header)
    # Linkers put the table of sections last.
    complete = file.stat().st_size >= sections_at + section_size * sections
    return bool(magic == b"\x7fELF" and machine == _AARCH64 and complete)
