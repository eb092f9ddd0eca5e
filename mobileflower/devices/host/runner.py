"""The runners' `time` command for this machine: MODEL THREADS RUNS SECONDS.

It is a process of its own so that load time and memory don't depend on what ran before.
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from mobileflower.devices.runners.own import BAD_MODEL
from mobileflower.errors import InputError
from mobileflower.formats.registry import FORMATS, open_exported, target_of

_WARM_UP_SECONDS = 0.1


def _load(file: Path, threads: int) -> Callable[[], object]:
    if target_of(file) == "tflite":
        # Not `open_exported`, so that other tools' files can be timed beside ours.
        interpreter = Interpreter(model_content=file.read_bytes(), num_threads=threads)
        interpreter.allocate_tensors()
        for tensor in interpreter.get_input_details():
            interpreter.set_tensor(tensor["index"], np.ones(tensor["shape"], tensor["dtype"]))
        return lambda: interpreter.invoke()
    model = open_exported(file, threads)
    size = model.preprocessing.size
    pixels = np.ones((1, size, size, 3), np.uint8)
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
