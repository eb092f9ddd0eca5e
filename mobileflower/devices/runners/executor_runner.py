"""Timing a .pte with the user's own build of ExecuTorch's `executor_runner`."""

import re
from pathlib import Path

from mobileflower.devices.adb.phone import Phone
from mobileflower.devices.runners.android_binaries import place_npu_libraries, qnn_libraries
from mobileflower.devices.runners.ours import place_model
from mobileflower.devices.timing.figures import Accelerator, Timed, Timing, Workload
from mobileflower.errors import MissingError

_WARM_UP_RUNS = 3


class ExecutorRunner:
    def __init__(self, phone: Phone, file: Path, accelerator: Accelerator, program: Path) -> None:
        self._phone, self._backend = phone, "QNN" if accelerator == "npu" else "XNNPACK"
        self._environment: dict[str, str] = {}
        if accelerator == "npu":
            _, self._environment = place_npu_libraries(phone, qnn_libraries(phone.info))
        self._command = [
            phone.place({"executor_runner": program})["executor_runner"],
            f"--model_path={place_model(phone, file)}",
        ]

    def time(self, workload: Workload) -> Timed:
        # It has no time limit of its own, so a short trial tells how many runs fit.
        trial = self._run(workload, 1)
        fitting = int(1000 * workload.seconds / max(trial.mean_ms, 0.001))
        timing = self._run(workload, max(1, min(workload.runs, fitting)))
        return Timed("executor_runner", "your executor_runner", timing)

    def _run(self, workload: Workload, runs: int) -> Timing:
        flags = [f"--cpu_threads={workload.threads}", f"--num_executions={runs + _WARM_UP_RUNS}"]
        finished = self._phone.run(
            [*self._command, *flags], environment=self._environment, silent_for=workload.seconds
        )
        timing = None if finished.status else read_timing(finished.errors)
        if timing is None:
            raise MissingError(
                f"executor_runner on {self._phone.info.label} {finished.ending}. Build it for "
                f"this phone with {self._backend}, -DEXECUTORCH_ENABLE_LOGGING=ON and, so that it "
                "logs to the shell and not to logcat, -DEXECUTORCH_PAL_DEFAULT=posix."
            )
        return timing


def read_timing(log: str) -> Timing | None:
    """Some builds log each run, and others only the total, which includes the warm-up."""
    total = re.search(r"executed successfully (\d+) time\(s\) in ([\d.]+) ms", log)
    if total is None:
        return None
    times = [float(ms) for ms in re.findall(r"Iteration \d+ of \d+: ([\d.]+) ms", log)]
    if len(times) <= _WARM_UP_RUNS:
        return Timing(int(total[1]), float(total[2]) / int(total[1]))
    load = re.search(r"Model loaded in ([\d.]+) ms", log)
    return Timing.of_runs(times[_WARM_UP_RUNS:], float(load[1]) if load else None, times[0], None)
