"""Telling whether a phone was held back while it was timed."""

import re
from dataclasses import dataclass
from typing import Self

from mobileflower.devices.timing.figures import Timing

QUESTION = (
    "dumpsys battery; dumpsys thermalservice; "
    "grep -H . /sys/devices/system/cpu/cpufreq/policy*/scaling_max_freq; true"
)
_STATUSES = "none", "light", "moderate", "severe", "critical", "emergency", "shutdown"
_SLOWDOWN = 1.2


@dataclass(frozen=True)
class Heat:
    battery_c: float | None
    status: int
    """Android's thermal status, from 0 (not throttling) to 6."""
    speed_limits: dict[str, int]
    """The highest frequency that each cluster of cores is allowed now."""

    @classmethod
    def parse(cls, answer: str) -> Self:
        tenths = re.search(r"^\s*temperature: (-?\d+)$", answer, re.MULTILINE)
        status = re.search(r"^Thermal Status: ([0-6])$", answer, re.MULTILINE)
        limits = re.findall(r"(policy\d+)/scaling_max_freq:(\d+)", answer)
        return cls(
            int(tenths[1]) / 10 if tenths else None,
            int(status[1]) if status else 0,
            {cluster: int(limit) for cluster, limit in limits},
        )


def throttling(at_start: Heat, before: Heat, after: Heat, timing: Timing) -> tuple[str, ...]:
    """The signs of throttling in one timing. `at_start` is from before the command's first."""
    signs = []
    if status := max(before.status, after.status):
        signs.append(f"thermal status {_STATUSES[status]}")
    limits = at_start.speed_limits
    if any(limit < limits.get(cluster, 0) for cluster, limit in after.speed_limits.items()):
        signs.append("the CPU's frequency limit fell")
    if timing.slowdown and timing.slowdown > _SLOWDOWN:
        signs.append(f"the last runs were {timing.slowdown - 1:.0%} slower than the first")
    return tuple(signs)
