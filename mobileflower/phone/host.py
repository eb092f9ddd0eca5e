"""This machine as a device."""

import os
import platform
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from mobileflower.phone import processes
from mobileflower.phone.measurement import DeviceInfo, Timed, Workload
from mobileflower.phone.runners import timing_from
from mobileflower.runtime.exported import target_of

_PATIENCE = 120
_RUNTIMES = {
    "tflite": ("LiteRT", "ai-edge-litert"),
    "executorch": ("ExecuTorch", "executorch"),
    "onnx": ("ONNX Runtime", "onnxruntime"),
}


class Host:
    def __init__(self) -> None:
        name = f"this computer ({platform.system()})"
        self.info = DeviceInfo("host", name, platform.machine(), os.process_cpu_count() or 1)


@dataclass(frozen=True)
class HostRunner:
    host: Host
    file: Path

    def time(self, workload: Workload) -> Timed:
        arguments = self.file.absolute(), workload.threads, workload.runs, workload.seconds
        command = [sys.executable, "-P", "-m", "mobileflower.phone.host_runner"]
        patience = processes.patience(_PATIENCE)
        finished = processes.run([*command, *map(str, arguments)], "The runner", patience)
        name, package = _RUNTIMES[str(target_of(self.file))]
        timing = timing_from(finished, self.file, self.host.info)
        return Timed("python", f"{name} {version(package)}", timing)
