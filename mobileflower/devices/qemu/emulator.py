"""The ARM runners on this machine, under QEMU."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mobileflower.devices import processes
from mobileflower.devices.timing.figures import DeviceInfo
from mobileflower.errors import InputError, MissingError

INSTALL_QEMU = (
    "Install qemu-user with Linux's package manager; on Windows use WSL, and on macOS a Linux "
    "container."
)
_PATIENCE = 300


class _Core(NamedTuple):
    name: str
    qemu_cpu: str
    part: int
    features: str


# Each leads XNNPACK to another family of int8 kernels.
_CORES = {
    "a53": _Core("Cortex-A53", "cortex-a53", 0xD03, "fp asimd"),
    "a76": _Core("Cortex-A76", "cortex-a76", 0xD0B, "fp asimd asimdhp asimddp"),
    "i8mm": _Core(
        "a core with i8mm", "max,sve=off,sme=off", 0xD48, "fp asimd asimdhp asimddp i8mm"
    ),
}


def find_qemu() -> str | None:
    return shutil.which("qemu-aarch64") or shutil.which("qemu-aarch64-static")


class Emulator:
    def __init__(self, core: str = "") -> None:
        if core and core not in _CORES:
            raise InputError(f"No emulated core is called {core!r}. Choose {', '.join(_CORES)}.")
        qemu = find_qemu()
        if qemu is None:
            raise MissingError(f"Emulating ARM needs qemu-aarch64. {INSTALL_QEMU}")
        self._qemu, self._core = qemu, _CORES[core or "a76"]
        self.patience = processes.patience(_PATIENCE)
        self.info = DeviceInfo(
            "emulated",
            f"emulated ARM ({self._core.name})",
            "arm64-v8a",
            cores=1,
            cpu_features=tuple(self._core.features.split()),
        )

    def place(self, files: Mapping[str, Path]) -> dict[str, str]:
        return {name: os.fspath(file.absolute()) for name, file in files.items()}

    def run(self, command: Sequence[str], *, stdin: Path | None = None) -> processes.Finished:
        with self.launcher() as qemu:
            return processes.run([*qemu, *command], "The runner under QEMU", self.patience, stdin)

    @contextmanager
    def launcher(self) -> Iterator[list[str]]:
        """The start of a command line, under which a program sees one core of the chosen kind."""
        with tempfile.TemporaryDirectory(prefix="mobileflower-") as root:
            for path, text in self._system_files().items():
                Path(root, path).parent.mkdir(parents=True, exist_ok=True)
                Path(root, path).write_text(text)
            yield [self._qemu, "-L", root, "-cpu", self._core.qemu_cpu]

    def _system_files(self) -> dict[str, str]:
        """The runtimes choose their kernels from these, and QEMU would show them the host's."""
        cpuinfo = (
            f"processor\t: 0\nFeatures\t: {self._core.features}\nCPU implementer\t: 0x41\n"
            f"CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: {self._core.part:#x}\n"
            "CPU revision\t: 0\n\n"
        )
        lists = "kernel_max", "online", "possible", "present"
        return {"proc/cpuinfo": cpuinfo} | {f"sys/devices/system/cpu/{n}": "0\n" for n in lists}
