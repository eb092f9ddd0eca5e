"""This computer as a device.

Run as a program, this is the runners' `time` command: MODEL THREADS RUNS SECONDS. A process of its
own keeps load time and memory from depending on what ran before.
"""

import os
import platform
import re
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np

from mobileflower.devices import processes
from mobileflower.devices.runners.ours import BAD_MODEL, timing_from
from mobileflower.devices.timing.figures import DeviceInfo, Timed, Workload
from mobileflower.errors import InputError
from mobileflower.formats.registry import FORMATS, open_exported, target_of

_PATIENCE = 120
_WARM_UP_SECONDS = 0.1


class Host:
    def __init__(self) -> None:
        name = f"this computer ({platform.system()})"
        self.info = DeviceInfo("host", name, platform.machine(), os.process_cpu_count() or 1)

    def time(self, file: Path, workload: Workload) -> Timed:
        arguments = file.absolute(), workload.threads, workload.runs, workload.seconds
        command = [sys.executable, "-P", "-m", __name__, *map(str, arguments)]
        finished = processes.run(command, "The runner", processes.patience(_PATIENCE))
        timing = timing_from(finished, file, self.info)
        return Timed("python", FORMATS[str(target_of(file))].release, timing)


def _load(file: Path, threads: int) -> Callable[[], object]:
    if target_of(file) == "tflite":
        from ai_edge_litert.interpreter import Interpreter

        # Not `open_exported`, so that other tools' files can be timed beside ours.
        interpreter = Interpreter(model_content=file.read_bytes(), num_threads=threads)
        interpreter.allocate_tensors()
        for tensor in interpreter.get_input_details():
            interpreter.set_tensor(tensor["index"], np.ones(tensor["shape"], tensor["dtype"]))
        return lambda: interpreter.invoke()
    model = open_exported(file, threads)

    pixels = np.ones((1, *model.preprocessing.shape, 3), np.uint8)
    return lambda: model.probabilities(pixels)


def _repeat(infer: Callable[[], object], enough: Callable[[int, float], bool]) -> list[float]:
    times: list[float] = []
    start = heartbeat = end = perf_counter()
    while not (times and enough(len(times), end - start)):
        begin = perf_counter()
        infer()
        end = perf_counter()
        times.append(1000 * (end - begin))
        if end - heartbeat > 1:
            print("alive", flush=True)
            heartbeat = end
    return times


def _memory_kb(field: str) -> int:
    status = Path("/proc/self/status")
    found = status.exists() and re.search(rf"{field}:\s*(\d+)", status.read_text())
    return int(found[1]) if found else 0


def _time(file: Path, threads: int, runs: int, seconds: float) -> None:
    FORMATS[str(target_of(file))].module("runtime")
    python_kb, start = _memory_kb("VmRSS"), perf_counter()
    infer = _load(file, threads)
    print("load_ms", 1000 * (perf_counter() - start))
    warm_up = _repeat(infer, lambda count, elapsed: count > 2 and elapsed > _WARM_UP_SECONDS)
    times = _repeat(infer, lambda count, elapsed: count >= runs or elapsed > seconds)
    print("first_ms", warm_up[0])
    print("peak_kb", _memory_kb("VmHWM") - python_kb)
    print("runs_ms", *times)


if __name__ == "__main__":
    try:
        _time(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
    except InputError, ValueError, RuntimeError:
        print("it is damaged, or not a model that this runtime loads", file=sys.stderr)
        sys.exit(BAD_MODEL)
