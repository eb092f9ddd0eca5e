"""Measuring files on one device, with the runners that suit them."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from mobileflower import progress
from mobileflower.devices.adb.heat import throttling
from mobileflower.devices.adb.phone import Phone
from mobileflower.devices.choosing import Device, in_parallel
from mobileflower.devices.host import Host
from mobileflower.devices.qemu.emulator import Emulator
from mobileflower.devices.qemu.instructions import count_instructions
from mobileflower.devices.runners.benchmark_model import BenchmarkModel
from mobileflower.devices.runners.executor_runner import ExecutorRunner
from mobileflower.devices.runners.ours import Runner
from mobileflower.devices.timing.figures import Measurement, Timed, Workload
from mobileflower.devices.timing.request import Request
from mobileflower.formats.registry import FORMATS, target_of


def measure(request: Request, files: Sequence[Path], device: Device) -> list[Measurement]:
    if isinstance(device, Emulator):
        return in_parallel(partial(_counted, device), files, os.process_cpu_count())
    # Everything is pushed first, so that a missing download or a full phone wastes no timing.
    timers = [(file, timer) for file in files for timer in _timers(request, device, file)]
    at_start = after = device.heat() if isinstance(device, Phone) else None
    rows = []
    for file, timer in timers:
        progress.note(f"Timing {file} on {device.info.label}.")
        for workload in request.workloads(device.info.cores):
            timed = timer(workload)
            how = {"threads": workload.threads, "accelerator": workload.accelerator, **vars(timed)}
            row = Measurement(str(file), file.stat().st_size, device.info, **how)
            if isinstance(device, Phone) and at_start and after:
                before, after = after, device.heat()
                signs = throttling(at_start, before, after, timed.timing)
                row = replace(row, temperature_c=after.battery_c, throttling=signs)
            rows.append(row)
    return rows


def _timers(
    request: Request, device: Phone | Host, file: Path
) -> Iterator[Callable[[Workload], Timed]]:
    if isinstance(device, Host):
        yield partial(device.time, file)
        return
    target = target_of(file)
    program = request.runner if request.runner_target == target else None
    if request.accelerator == "cpu" and (request.cross_check or not program):
        yield Runner.install(device, file).time
    if target == "tflite" and (program or request.cross_check or request.accelerator != "cpu"):
        yield BenchmarkModel(device, file, request.accelerator, program).time
    elif program:
        yield ExecutorRunner(device, file, request.accelerator, program).time


def _counted(emulator: Emulator, file: Path) -> Measurement:
    progress.note(f"Counting the instructions of {file.name} on {emulator.info.label}.")
    return Measurement(
        str(file),
        file.stat().st_size,
        emulator.info,
        "mobileflower",
        FORMATS[str(target_of(file))].release,
        threads=1,
        instructions=count_instructions(file, emulator),
    )
