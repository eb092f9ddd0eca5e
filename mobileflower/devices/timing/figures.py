"""What `bench` reports. `bench.json` stores these fields, so add to them but never rename one."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Literal, Self

Accelerator = Literal["cpu", "gpu", "npu"]
Delegation = Literal["whole", "part", "none"]


@dataclass(frozen=True)
class DeviceInfo:
    kind: Literal["phone", "virtual", "emulated", "host"]
    """A "virtual" device is an Android emulator behind adb; an "emulated" one is QEMU or the
    NPU's simulator."""
    name: str
    abi: str
    cores: int
    soc: str | None = None
    android: str | None = None
    cpu_features: tuple[str, ...] = ()
    serial: str | None = None

    @property
    def label(self) -> str:
        return f"{self.name} ({self.serial})" if self.serial else self.name

    @property
    def description(self) -> str:
        android = self.android and f"Android {self.android}"
        return ", ".join(filter(None, (self.label, self.soc, android, self.abi)))


@dataclass(frozen=True)
class Timing:
    """None stands for a figure that the runner doesn't give."""

    runs: int
    mean_ms: float
    median_ms: float | None = None
    p90_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None
    spread_ms: float | None = None
    """The standard deviation."""
    load_ms: float | None = None
    first_ms: float | None = None
    peak_mb: float | None = None
    slowdown: float | None = None
    """The median of the last third of the runs over that of the first third."""

    @classmethod
    def of_runs(
        cls, times: Sequence[float], load_ms: float | None, first_ms: float, peak_mb: float | None
    ) -> Self:
        ordered, third = sorted(times), len(times) // 3
        p90, p95, p99 = (ordered[ceil(len(times) * share / 100) - 1] for share in (90, 95, 99))
        median = statistics.median
        return cls(
            runs=len(times),
            mean_ms=statistics.fmean(times),
            median_ms=median(times),
            p90_ms=p90,
            p95_ms=p95,
            p99_ms=p99,
            spread_ms=statistics.pstdev(times),
            load_ms=load_ms,
            first_ms=first_ms,
            peak_mb=peak_mb,
            slowdown=median(times[-third:]) / median(times[:third]) if third >= 10 else None,
        )

    @property
    def typical_ms(self) -> float:
        return self.mean_ms if self.median_ms is None else self.median_ms


@dataclass(frozen=True)
class NpuCost:
    """What Qualcomm's compiler says of a network. The last two need the NPU to take all of it."""

    soc: str
    operators: int
    taken: int
    bytes_moved: int | None = None
    """Between the NPU and memory, for one photo."""
    estimated_cycles: int | None = None
    """For a Hexagon v73, whatever `soc` is."""


@dataclass(frozen=True)
class Measurement:
    file: str
    size_bytes: int
    device: DeviceInfo
    runner: str
    """One of "mobileflower", "benchmark_model", "executor_runner", "python" on the host, or
    "compiler" on the simulated NPU."""
    runtime: str
    threads: int
    accelerator: Accelerator = "cpu"
    delegation: Delegation | None = None
    """How much of the graph the GPU or NPU took."""
    timing: Timing | None = None
    """None under QEMU, whose speed means nothing."""
    instructions: int | None = None
    temperature_c: float | None = None
    """The battery's, after the runs."""
    throttling: tuple[str, ...] = ()
    """The signs that the phone was held back."""
    npu: NpuCost | None = None
    reason: str | None = None
    """Why the GPU or NPU didn't take the whole graph."""


@dataclass(frozen=True)
class Workload:
    """Timed runs stop after `runs` of them or after `seconds`, whichever is first."""

    threads: int
    runs: int
    seconds: float
    accelerator: Accelerator = "cpu"


@dataclass(frozen=True)
class Timed:
    """A runner's answer."""

    runner: str
    runtime: str
    timing: Timing
    delegation: Delegation | None = None
    reason: str | None = None
