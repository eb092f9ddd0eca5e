"""Measuring files on one device, with the runners that suit them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from mobileflower import progress
from mobileflower.devices.adb.heat import throttling
from mobileflower.devices.adb.phone import Phone
from mobileflower.devices.choosing import Device, in_parallel
from mobileflower.devices.host.computer import Host, HostRunner
from mobileflower.devices.qemu.emulator import Emulator
from mobileflower.devices.qemu.instructions import count_instructions
from mobileflower.devices.runners.benchmark_model import BenchmarkModel
from mobileflower.devices.runners.executor_runner import ExecutorRunner
from mobileflower.devices.runners.own import Runner
from mobileflower.devices.timing.figures import Accelerator, Measurement, Timed, Workload
from mobileflower.errors import InputError
from mobileflower.formats.registry import FORMATS, target_of

_THREADS = 1, 2, 4
_RUNS, _SECONDS = 200, 10
_SECONDS_FOR_A_CHOSEN_RUN = 2
_Timer = Runner | BenchmarkModel | ExecutorRunner | HostRunner


@dataclass(frozen=True)
class OwnRunner:
    """The user's `benchmark_model` or `executor_runner`, and the target that it runs."""

    program: Path
    target: str

    @classmethod
    def recognise(cls, program: Path) -> OwnRunner:
        """By the flags inside it, since builds get renamed."""
        if not program.is_file():
            raise InputError(f"--runner {program} isn't a file. Check the path.")
        content = program.read_bytes()
        for flag, target in ((b"num_executions", "executorch"), (b"warmup_runs", "tflite")):
            if flag in content:
                return cls(program, target)
        raise InputError(
            f"--runner {program} is neither benchmark_model nor executor_runner. Give an Android "
            "build of one of them."
        )


@dataclass(frozen=True)
class Benchmark:
    files: Sequence[Path]
    threads: Sequence[int] | None = None
    runs: int | None = None
    accelerator: Accelerator = "cpu"
    runner: OwnRunner | None = None
    cross_check: bool = False

    def workloads(self, cores: int) -> list[Workload]:
        usual = [n for n in _THREADS if n <= max(cores, 1)] if self.accelerator == "cpu" else [1]
        seconds = _SECONDS_FOR_A_CHOSEN_RUN * self.runs if self.runs else _SECONDS
        return [
            Workload(threads, self.runs or _RUNS, seconds, self.accelerator)
            for threads in dict.fromkeys(self.threads or usual)
        ]


def measure(benchmark: Benchmark, device: Device) -> list[Measurement]:
    if isinstance(device, Emulator):
        return in_parallel(partial(_counted, device), benchmark.files, os.process_cpu_count())
    # Everything is pushed first, so that a missing download or a full phone wastes no timing.
    timers = [
        (file, timer) for file in benchmark.files for timer in _timers(benchmark, device, file)
    ]
    at_start = after = device.heat() if isinstance(device, Phone) else None
    rows = []
    for file, timer in timers:
        progress.note(f"Timing {file} on {device.info.label}.")
        for workload in benchmark.workloads(device.info.cores):
            timed = timer.time(workload)
            row = _row(file, device, workload, timed)
            if isinstance(device, Phone) and at_start and after:
                before, after = after, device.heat()
                signs = throttling(at_start, before, after, timed.timing)
                row = replace(row, temperature_c=after.battery_c, throttling=signs)
            rows.append(row)
    return rows


def _timers(benchmark: Benchmark, device: Phone | Host, file: Path) -> Iterator[_Timer]:
    if isinstance(device, Host):
        yield HostRunner(device, file)
        return
    target = target_of(file)
    program = (
        benchmark.runner.program if benchmark.runner and benchmark.runner.target == target else None
    )
    if benchmark.accelerator == "cpu" and (benchmark.cross_check or not program):
        yield Runner.install(device, file)
    if target == "tflite" and (program or benchmark.cross_check or benchmark.accelerator != "cpu"):
        yield BenchmarkModel(device, file, benchmark.accelerator, program)
    elif program:
        yield ExecutorRunner(device, file, program)


def _row(file: Path, device: Device, workload: Workload, timed: Timed) -> Measurement:
    return Measurement(
        str(file),
        file.stat().st_size,
        device.info,
        timed.runner,
        timed.runtime,
        workload.threads,
        workload.accelerator,
        timed.delegation,
        timed.timing,
    )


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
