"""Measuring files on one device, with the runners that suit them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from mobileflower import progress
from mobileflower.errors import InputError
from mobileflower.phone.benchmark_model import BenchmarkModel
from mobileflower.phone.devices import Device, in_parallel
from mobileflower.phone.emulator import Emulator
from mobileflower.phone.executor_runner import ExecutorRunner
from mobileflower.phone.handset import Phone
from mobileflower.phone.heat import throttling
from mobileflower.phone.host import Host, HostRunner
from mobileflower.phone.instructions import count_instructions
from mobileflower.phone.measurement import Accelerator, Measurement, Timed, Workload
from mobileflower.phone.runners import Runner, runtime_name
from mobileflower.runtime.exported import target_of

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
class Plan:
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


def measure(plan: Plan, device: Device) -> list[Measurement]:
    if isinstance(device, Emulator):
        return in_parallel(partial(_counted, device), plan.files, os.process_cpu_count())
    # Everything is pushed first, so that a missing download or a full phone wastes no timing.
    timers = [(file, timer) for file in plan.files for timer in _timers(plan, device, file)]
    at_start = after = device.heat() if isinstance(device, Phone) else None
    rows = []
    for file, timer in timers:
        progress.note(f"Timing {file} on {device.info.label}.")
        for workload in plan.workloads(device.info.cores):
            timed = timer.time(workload)
            row = _row(file, device, workload, timed)
            if isinstance(device, Phone) and at_start and after:
                before, after = after, device.heat()
                signs = throttling(at_start, before, after, timed.timing)
                row = replace(row, temperature_c=after.battery_c, throttling=signs)
            rows.append(row)
    return rows


def _timers(plan: Plan, device: Phone | Host, file: Path) -> Iterator[_Timer]:
    if isinstance(device, Host):
        yield HostRunner(device, file)
        return
    target = target_of(file)
    program = plan.runner.program if plan.runner and plan.runner.target == target else None
    if plan.accelerator == "cpu" and (plan.cross_check or not program):
        yield Runner.install(device, file)
    if target == "tflite" and (program or plan.cross_check or plan.accelerator != "cpu"):
        yield BenchmarkModel(device, file, plan.accelerator, program)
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
        runtime_name(str(target_of(file))),
        threads=1,
        instructions=count_instructions(file, emulator),
    )
