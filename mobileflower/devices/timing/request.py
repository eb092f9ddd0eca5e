"""What `bench` is asked for: its options, checked before any device is needed, and its limits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

from mobileflower.devices.npu.files import is_compiled
from mobileflower.devices.runners.ours import device_target
from mobileflower.devices.timing.figures import Accelerator, Measurement, Workload
from mobileflower.errors import InputError
from mobileflower.formats.registry import FORMATS, PHONE_TARGETS, target_of

_MAX_THREADS, _MAX_RUNS = 64, 100_000
_THREADS = 1, 2, 4
_RUNS, _SECONDS = 200, 10
_SECONDS_FOR_A_CHOSEN_RUN = 2


@dataclass(frozen=True)
class Request:
    kind: str
    """Of the device."""
    threads: Sequence[int] = ()
    runs: int | None = None
    accelerator: Accelerator = "cpu"
    max_ms: float | None = None
    max_instructions: float | None = None
    runner: Path | None = None
    """The user's `benchmark_model` or `executor_runner`."""
    cross_check: bool = False
    clean: bool = False
    max_cycles: float | None = None
    soc: str | None = None
    """The chip that a portable file is compiled for, on the simulated NPU."""

    def __post_init__(self) -> None:
        self._check_values()
        self._check_options_suit_device()

    @property
    def simulated(self) -> bool:
        return (self.kind, self.accelerator) == ("emulated", "npu")

    @cached_property
    def runner_target(self) -> str | None:
        """The format that the user's runner takes, by the flags in it, since builds get renamed."""
        if self.runner is None:
            return None
        if not self.runner.is_file():
            raise InputError(f"--runner {self.runner} isn't a file. Check the path.")
        content = self.runner.read_bytes()
        for flag, target in ((b"num_executions", "executorch"), (b"warmup_runs", "tflite")):
            if flag in content:
                return target
        raise InputError(
            f"--runner {self.runner} is neither benchmark_model nor executor_runner. Give an "
            "Android build of one of them."
        )

    def files_among(self, offered: dict[Path, Sequence[Path]]) -> list[Path]:
        """The files to measure, of those that each of the user's paths stands for."""
        files = [file for path, held in offered.items() for file in self._suitable(path, held)]
        needed = self.runner_target or ("tflite" if self.cross_check else None)
        if needed and needed not in map(target_of, files):
            option = "--runner" if self.runner else "--cross-check"
            raise InputError(
                f"{option} would run no file here. Give it a {FORMATS[needed].suffix}."
            )
        return list(dict.fromkeys(files))

    def workloads(self, cores: int) -> list[Workload]:
        usual = [n for n in _THREADS if n <= max(cores, 1)] if self.accelerator == "cpu" else [1]
        seconds = _SECONDS_FOR_A_CHOSEN_RUN * self.runs if self.runs else _SECONDS
        return [
            Workload(threads, self.runs or _RUNS, seconds, self.accelerator)
            for threads in dict.fromkeys(self.threads or usual)
        ]

    def breaches(self, rows: Sequence[Measurement]) -> Iterator[str]:
        """A clause for each file that misses a limit on a device, even at its best thread count."""
        for file, device in dict.fromkeys((row.file, row.device) for row in rows):
            own = [row for row in rows if (row.file, row.device) == (file, device)]
            time = min((row.timing.typical_ms for row in own if row.timing), default=0)
            count = min(row.instructions or 0 for row in own)
            costs = [row.npu for row in own if row.npu]
            if self.max_cycles and not all(cycles := [c.estimated_cycles or 0 for c in costs]):
                yield f"{file} has no estimate for --max-cycles, as the NPU doesn't take all of it"
            elif self.max_cycles and min(cycles) > self.max_cycles:
                limit = f"--max-cycles {self.max_cycles:,.0f}"
                yield f"{file} takes an estimated {min(cycles):,} cycles, over {limit}"
            if self.max_ms and time > self.max_ms:
                yield f"{file} takes {time:.2f} ms on {device.label}, over --max-ms {self.max_ms:g}"
            if self.max_instructions and count > self.max_instructions:
                limit = f"--max-instructions {self.max_instructions:,.0f}"
                yield f"{file} takes {count:,} instructions, over {limit}"

    def _suitable(self, path: Path, held: Sequence[Path]) -> list[Path]:
        if not path.exists():
            raise InputError(f"{path} doesn't exist. Check the path.")
        on_cpu = tuple(FORMATS) if self.kind == "host" else PHONE_TARGETS
        targets = on_cpu if self.accelerator == "cpu" else ("tflite",)
        takes_compiled = self.simulated or (
            self.accelerator == "npu" and self.runner_target == "executorch"
        )
        files = []
        for file in held:
            if not is_compiled(file):
                files += [file] * (target_of(file) in targets)
            elif takes_compiled and (self.simulated or target_of(file) == "executorch"):
                files.append(file)
            elif file == path:
                raise InputError(
                    f"{path} is compiled for an NPU. Add --device emulated --accelerator npu."
                )
        if not files:
            wanted = " or ".join(FORMATS[target].suffix for target in targets)
            raise InputError(
                f"{path} {'holds no' if path.is_dir() else 'is no'} {wanted} file, which this "
                "device and accelerator need. Make one with `mobileflower export --target`."
            )
        for file in files:
            if target_of(file) in PHONE_TARGETS:
                device_target(file)
        return files

    def _check_values(self) -> None:
        for count in self.threads:
            if not 1 <= count <= _MAX_THREADS:
                raise InputError(f"--threads is {count}. Choose 1 to {_MAX_THREADS}.")
        if self.runs is not None and not 1 <= self.runs <= _MAX_RUNS:
            raise InputError(f"--runs is {self.runs}. Choose 1 to {_MAX_RUNS:,}.")
        if self.accelerator not in get_args(Accelerator):
            raise InputError(f"--accelerator is {self.accelerator!r}. Choose cpu, gpu or npu.")
        for option in ("ms", "instructions", "cycles"):
            limit = getattr(self, f"max_{option}")
            if limit is not None and not 0 < limit < math.inf:
                raise InputError(f"--max-{option} is {limit:g}. Give a number above 0.")

    def _check_options_suit_device(self) -> None:
        emulated, phone = self.kind == "emulated", self.kind == "phone"
        if (self.max_cycles or self.soc) and not self.simulated:
            option = "--soc" if self.soc else "--max-cycles"
            raise InputError(f"{option} needs --device emulated --accelerator npu. Add those.")
        if self.simulated and (self.max_instructions or self.max_ms):
            raise InputError("The simulated NPU gives only estimated cycles. Use --max-cycles.")
        if self.max_instructions and not emulated:
            raise InputError("Instructions are counted under QEMU. Add --device emulated.")
        if self.max_ms and emulated:
            raise InputError("Time under QEMU says nothing of a phone. Use --max-instructions.")
        misplaced = {
            "--threads": emulated and set(self.threads) - {1},
            "--runs": emulated and self.runs,
            "--accelerator": not phone and not self.simulated and self.accelerator != "cpu",
            "--runner": not phone and self.runner,
            "--cross-check": not phone and self.cross_check,
            "--clean": not phone and self.clean,
        }
        if unfit := next(filter(misplaced.get, misplaced), None):
            raise InputError(
                f"{unfit} doesn't apply to --device {self.kind}. Drop it, or use a phone."
            )
