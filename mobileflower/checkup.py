"""What `doctor` looks at."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata

from packaging.requirements import Requirement

from mobileflower.devices import processes
from mobileflower.devices.adb import client as adb
from mobileflower.devices.adb.phone import Phone
from mobileflower.devices.choosing import in_parallel
from mobileflower.devices.npu import native
from mobileflower.devices.npu.process import INSTALL_NPU, QnnFailed, QnnProcess, qnn_version
from mobileflower.devices.qemu.emulator import INSTALL_QEMU, find_qemu
from mobileflower.devices.runners.ours import check_abi
from mobileflower.errors import MissingError

# These hold native code, which can be installed and still not load.
LOAD_TESTS = {
    "ai-edge-litert": "import ai_edge_litert.interpreter",
    "executorch": "import executorch.runtime",
    "onnxruntime": "import onnxruntime",
}
_SECONDS = 120


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    found: str
    remedy: str | None = None


def check_packages() -> Iterator[Check]:
    """A line for each runtime and for each package that is wrong, and one for all the rest."""
    requirements = map(Requirement, metadata.requires("mobileflower") or ())
    needed = [r for r in requirements if not r.marker or r.marker.evaluate({"extra": ""})]
    checks = in_parallel(_check_package, needed)
    shown = [check for check in checks if check.name in LOAD_TESTS or not check.ok]
    yield from shown
    yield Check("other packages", True, f"{len(checks) - len(shown)} at suitable versions")


def check_phones() -> Iterator[Check]:
    path = adb.find_adb()
    if path is None:
        yield Check("adb", False, "not found; bench and verify --device use it", adb.INSTALL_ADB)
        return
    try:
        phones = adb.attached(path)
    except MissingError as error:
        yield Check("adb", False, path, str(error))
        return
    yield Check("adb", True, path)
    if not phones:
        yield Check("phone", False, "none connected", adb.CONNECT_PHONE)
    for phone in phones:
        yield _check_phone(path, phone)


def check_qemu() -> Check:
    path = find_qemu()
    if path is None:
        return Check("QEMU", False, "not found; --device emulated uses it", INSTALL_QEMU)
    finished = processes.run([path, "--version"], "QEMU", _SECONDS)
    if finished.status:
        return Check("QEMU", False, f"{path} {finished.ending}", INSTALL_QEMU)
    return Check("QEMU", True, finished.output.partition("\n")[0])


def check_npu() -> Check:
    try:
        with QnnProcess() as qnn:
            qnn.call(native.load_libraries)
    except QnnFailed as error:
        return Check("NPU", False, error.reason, f"Install the extra again. {INSTALL_NPU}")
    except MissingError as error:
        return Check("NPU", False, "no compiler; --soc and the simulator use it", str(error))
    return Check("NPU", True, f"QNN {qnn_version()}")


def check_onnx2tf() -> Check:
    from mobileflower.exporting.fallback.onnx2tf import INSTALL, find_program

    try:
        return Check("onnx2tf", True, find_program())
    except MissingError:
        remedy = f"Run: {INSTALL}"
        return Check("onnx2tf", False, "not found; only unusual networks need it", remedy)


def _check_package(requirement: Requirement) -> Check:
    name, wanted = requirement.name, f'"{requirement.name}{requirement.specifier}"'
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        return Check(name, False, "not installed", f"Run: pip install {wanted}")
    if not requirement.specifier.contains(version, prereleases=True):
        return Check(name, False, f"{version} doesn't suit", f"Run: pip install {wanted}")
    if name in LOAD_TESTS:
        command = [sys.executable, "-P", "-c", LOAD_TESTS[name]]
        finished = processes.run(command, f"Importing {name}", _SECONDS)
        if finished.status:
            remedy = f"Run: pip install --force-reinstall {wanted}"
            return Check(name, False, f"{version}: its import {finished.ending}", remedy)
    return Check(name, True, version)


def _check_phone(adb_path: str, phone: adb.Attached) -> Check:
    if phone.trouble:
        return Check("phone", False, phone.serial, phone.trouble)
    try:
        info = Phone(adb_path, phone.serial).info
        check_abi(info)
    except MissingError as error:
        return Check("phone", False, phone.serial, str(error))
    return Check("phone", True, info.description)
