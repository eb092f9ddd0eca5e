"""Timing a .tflite with `benchmark_model`: Google's build or the user's own."""

import re
from dataclasses import replace
from pathlib import Path

from mobileflower.devices.adb.phone import Phone
from mobileflower.devices.processes import Finished
from mobileflower.devices.runners import android_binaries
from mobileflower.devices.runners.android_binaries import NPU_PLUGINS, place_npu_libraries
from mobileflower.devices.runners.ours import check_abi, place_model
from mobileflower.devices.timing.figures import Accelerator, Delegation, Timed, Timing, Workload
from mobileflower.errors import MissingError

_NUMBER = r"([\d.]+(?:e[+-]?\d+)?)"


class BenchmarkModel:
    def __init__(
        self, phone: Phone, file: Path, accelerator: Accelerator, program: Path | None = None
    ) -> None:
        self._phone, self._file = phone, file
        version = "your" if program else f"LiteRT {android_binaries.VERSION}"
        self._runtime = f"{version} benchmark_model"
        if program is None:
            check_abi(phone.info)
        npu = android_binaries.qnn_libraries(phone.info) if accelerator == "npu" else {}
        program = program or android_binaries.download("benchmark_model")
        self._command = [
            phone.place({"benchmark_model": program})["benchmark_model"],
            f"--graph={place_model(phone, file)}",
        ]
        self._environment: dict[str, str] = {}
        if npu:
            plugins = {name: android_binaries.download(name) for name in NPU_PLUGINS}
            folder, self._environment = place_npu_libraries(phone, npu | plugins)
            self._command += [
                f"--{n}_library_path={folder}" for n in ("dispatch", "compiler_plugin")
            ]

    def time(self, workload: Workload) -> Timed:
        if workload.accelerator == "cpu":
            return self._read(self._run(workload), None)
        # It falls back to the CPU without a word, so first forbid that.
        use = f"--use_{workload.accelerator}=true"
        strict = self._run(workload, use, "--use_cpu=false", "--require_full_delegation=true")
        if not strict.status:
            return self._read(strict, "whole")
        lenient = self._run(workload, use)
        reason = refusal(lenient.errors) or refusal(strict.errors) or f"it {strict.ending}"
        if not lenient.status and accelerator_took_some(lenient.errors):
            return replace(self._read(lenient, "part"), reason=reason)
        raise MissingError(
            f"The {workload.accelerator.upper()} of {self._phone.info.label} refused "
            f"{self._file.name}: {reason}. Leave out --accelerator to time the CPU."
        )

    def _run(self, workload: Workload, *more: str) -> Finished:
        flags = [
            f"--num_threads={workload.threads}",
            f"--num_runs={workload.runs}",
            "--min_secs=0",
            f"--max_secs={workload.seconds:g}",
            "--warmup_runs=3",
            "--warmup_min_secs=0.1",
            "--report_peak_memory_footprint=true",
        ]
        command = [*self._command, *flags, *more]
        return self._phone.run(command, environment=self._environment, silent_for=workload.seconds)

    def _read(self, finished: Finished, delegation: Delegation | None) -> Timed:
        timing = None if finished.status else read_timing(finished.errors)
        if timing is None:
            raise MissingError(
                f"benchmark_model on {self._phone.info.label} {finished.ending}. Check that "
                f"{self._file.name} runs with the default runner, on the CPU."
            )
        return Timed("benchmark_model", self._runtime, timing, delegation)


def read_timing(log: str) -> Timing | None:
    """It prints a line of statistics in microseconds for the warm-up, then one for the runs."""
    lines = re.findall(r"\bcount=\d+ .*", log)
    if len(lines) != 2:
        return None
    warm_up, runs = (
        {name: float(value) for name, value in re.findall(rf"(\w+)={_NUMBER}", line)}
        for line in lines
    )

    def milliseconds(figures: dict[str, float], name: str) -> float | None:
        # When every run took the same time, `curr` is the only figure.
        same = 0 if name == "std" else figures["curr"]
        value = figures.get(name, None if "avg" in figures else same)
        return None if value is None else value / 1000

    def stated(pattern: str) -> float | None:
        found = re.search(pattern, log)
        return float(found[1]) if found else None

    return Timing(
        runs=int(runs["count"]),
        mean_ms=runs.get("avg", runs["curr"]) / 1000,
        median_ms=milliseconds(runs, "median"),
        p95_ms=milliseconds(runs, "p95"),
        spread_ms=milliseconds(runs, "std"),
        load_ms=stated(rf"Initialized session in {_NUMBER}"),
        first_ms=milliseconds(warm_up, "first"),
        peak_mb=stated(rf"(?:Peak memory|periodic monitoring):\s+{_NUMBER}"),
    )


def refusal(log: str) -> str | None:
    """The log's first complaint, since those after it only follow from it."""
    # A delegate lists the operators that it refuses on the lines after this one.
    listed = re.search(r"operations are not supported.*\n((?:\w+: .*\n)+?)(?=\d+ operations)", log)
    if listed:
        return "; ".join(listed[1].splitlines())[:300].rstrip(".")
    first = re.search(r"^ERROR: (?:\[.*?\] )?(?!Benchmarking failed)([^[\n].*)", log, re.MULTILINE)
    return first[1].strip()[:300].rstrip(".") if first else None


def accelerator_took_some(log: str) -> bool:
    replaced = re.findall(
        r"Replacing [1-9]\d* (?:out of \d+ )?node\(s\) with delegate \((.*?)\)", log
    )
    return any("xnnpack" not in delegate.lower() for delegate in replaced)
