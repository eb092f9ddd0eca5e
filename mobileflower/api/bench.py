"""Measuring exported models on a phone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mobileflower.devices.adb.phone import Phone
from mobileflower.devices.choosing import in_parallel, kind_of, open_devices
from mobileflower.devices.runners.own import device_target
from mobileflower.devices.timing.benchmark import Benchmark, OwnRunner, measure
from mobileflower.devices.timing.figures import Accelerator, Measurement
from mobileflower.devices.timing.limits import breaches
from mobileflower.errors import GateFailed, InputError
from mobileflower.exporting.bench_record import Record
from mobileflower.formats.registry import FORMATS, PHONE_TARGETS, target_of

MAX_THREADS, MAX_RUNS = 64, 100_000
# The kinds of device on which each option means something.
_OPTION_KINDS = {
    "--threads": ("phone", "host"),
    "--runs": ("phone", "host"),
    "--max-ms": ("phone", "host"),
    "--max-instructions": ("emulated",),
    "--accelerator": ("phone",),
    "--runner": ("phone",),
    "--cross-check": ("phone",),
    "--clean": ("phone",),
}


@dataclass(frozen=True)
class Bench:
    measurements: list[Measurement]
    pages: list[Path]
    """The reports that now show these measurements."""
    cleaned: list[str]
    """The phones that our files were removed from."""


def bench(
    models: str | Path | Sequence[str | Path] = (),
    *,
    device: str | None = None,
    threads: int | Sequence[int] | None = None,
    accelerator: Accelerator = "cpu",
    runs: int | None = None,
    max_ms: float | None = None,
    max_instructions: float | None = None,
    runner: str | Path | None = None,
    cross_check: bool = False,
    clean: bool = False,
) -> Bench:
    """Time export folders or model files on a phone, or count their instructions under QEMU.

    `device` is a serial, "all", "emulated" or "host"; by default, ANDROID_SERIAL or the only
    phone. An export folder keeps its measurements in `bench.json` and shows them in its report.
    Raises `GateFailed` if a file is over `max_ms` or `max_instructions`.
    """
    named = [models] if isinstance(models, str | Path) else models
    paths = [Path(name).expanduser() for name in named]
    counts = [threads] if isinstance(threads, int) else list(threads or ())
    kind = kind_of(device)
    if not paths and not clean:
        raise InputError("Nothing to measure. Give an export folder, or .tflite or .pte files.")
    _check_values(counts, runs, accelerator, max_ms, max_instructions)
    given = {
        "--max-ms": max_ms,
        "--max-instructions": max_instructions,
        "--threads": counts if kind != "emulated" or counts != [1] else None,
        "--runs": runs,
        "--accelerator": accelerator != "cpu",
        "--runner": runner,
        "--cross-check": cross_check,
        "--clean": clean,
    }
    _check_options_suit(kind, [option for option, value in given.items() if value])

    targets = (
        ("tflite",) if accelerator != "cpu" else tuple(FORMATS) if kind == "host" else PHONE_TARGETS
    )
    records = {path: Record(path) for path in paths if path.is_dir()}
    files = [file for path in paths for file in _files(path, records.get(path), targets)]
    own = OwnRunner.recognise(Path(runner).expanduser()) if runner else None
    _check_some_file_for("--runner", own.target if own else None, files)
    _check_some_file_for("--cross-check", "tflite" if cross_check and not own else None, files)
    benchmark = Benchmark(list(dict.fromkeys(files)), counts, runs, accelerator, own, cross_check)

    devices = open_devices(device)
    measured = in_parallel(partial(measure, benchmark), devices) if files else []
    rows = [row for of_one_device in measured for row in of_one_device]
    pages = [page for record in records.values() if (page := record.add(rows))]
    to_clean = [each for each in devices if clean and isinstance(each, Phone)]
    for phone in to_clean:
        phone.clean()
    result = Bench(rows, pages, [phone.info.label for phone in to_clean])
    if missed := list(breaches(rows, max_ms, max_instructions)):
        advice = "Try a smaller --size or architecture, or `mobileflower tune`."
        raise GateFailed(f"{'; '.join(missed)}. {advice}", result)
    return result


def _check_values(
    threads: list[int],
    runs: int | None,
    accelerator: str,
    max_ms: float | None,
    max_instructions: float | None,
) -> None:
    for count in threads:
        if not 1 <= count <= MAX_THREADS:
            raise InputError(f"--threads is {count}. Choose 1 to {MAX_THREADS}.")
    if runs is not None and not 1 <= runs <= MAX_RUNS:
        raise InputError(f"--runs is {runs}. Choose 1 to {MAX_RUNS:,}.")
    if accelerator not in ("cpu", "gpu", "npu"):
        raise InputError(f"--accelerator is {accelerator!r}. Choose cpu, gpu or npu.")
    for option, limit in (("--max-ms", max_ms), ("--max-instructions", max_instructions)):
        if limit is not None and not 0 < limit < math.inf:
            raise InputError(f"{option} is {limit:g}. Give a number above 0.")


def _check_options_suit(kind: str, options: list[str]) -> None:
    for option in options:
        if kind not in _OPTION_KINDS[option]:
            if option == "--max-instructions":
                raise InputError("Instructions are counted under QEMU. Add --device emulated.")
            if option == "--max-ms":
                raise InputError("Time under QEMU says nothing of a phone. Use --max-instructions.")
            raise InputError(f"{option} doesn't apply to --device {kind}. Drop it, or use a phone.")


def _files(path: Path, record: Record | None, targets: Sequence[str]) -> list[Path]:
    if record is None and not path.exists():
        raise InputError(f"{path} doesn't exist. Check the path.")
    held = record.export.files.values() if record else [path]
    files = [file for file in held if target_of(file) in targets]
    if not files:
        wanted = " or ".join(FORMATS[target].suffix for target in targets)
        raise InputError(
            f"{path} {'holds no' if record else 'is no'} {wanted} file, which this device and "
            "accelerator need. Make one with `mobileflower export --target`."
        )
    for file in files:
        if target_of(file) in PHONE_TARGETS:
            device_target(file)
    return files


def _check_some_file_for(option: str, target: str | None, files: list[Path]) -> None:
    if target and target not in map(target_of, files):
        raise InputError(f"{option} would run no file here. Give it a {FORMATS[target].suffix}.")
