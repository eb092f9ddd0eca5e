"""This machine as a device."""

import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from mobileflower.devices import processes
from mobileflower.devices.runners.own import timing_from
from mobileflower.devices.timing.figures import DeviceInfo, Timed, Workload
from mobileflower.formats.registry import FORMATS, target_of

_PATIENCE = 120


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
        command = [sys.executable, "-P", "-m", "mobileflower.devices.host.runner"]
        patience = processes.patience(_PATIENCE)
        finished = processes.run([*command, *map(str, arguments)], "The runner", patience)
        timing = timing_from(finished, self.file, self.host.info)
        return Timed("python", FORMATS[str(target_of(self.file))].release, timing)
