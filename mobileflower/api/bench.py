"""Measuring exported models on a phone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mobileflower.devices.adb.phone import Phone
from mobileflower.devices.choosing import Device, in_parallel, kind_of, open_devices
from mobileflower.devices.npu.estimates import estimate_on_npu
from mobileflower.devices.timing.figures import Accelerator, Measurement
from mobileflower.devices.timing.measuring import measure
from mobileflower.devices.timing.request import Request
from mobileflower.errors import GateFailed, InputError
from mobileflower.exporting.bench_record import Record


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
    max_cycles: float | None = None,
    soc: str | None = None,
    runner: str | Path | None = None,
    cross_check: bool = False,
    clean: bool = False,
) -> Bench:
    """Time export folders or model files on a phone, or count their instructions under QEMU.

    `device` is a serial, "all", "emulated" or "host"; by default, ANDROID_SERIAL or the only
    phone. An export folder keeps its measurements in `bench.json` and shows them in its report.
    "emulated" with the accelerator "npu" gives Qualcomm's compiler's figures for the chip `soc`.
    Raises `GateFailed` if a file is over `max_ms`, `max_instructions` or `max_cycles`.
    """
    named = [models] if isinstance(models, str | Path) else models
    paths = [Path(name).expanduser() for name in named]
    if not paths and not clean:
        raise InputError("Nothing to measure. Give an export folder, or .tflite or .pte files.")
    request = Request(
        kind=kind_of(device),
        threads=[threads] if isinstance(threads, int) else list(threads or ()),
        runs=runs,
        accelerator=accelerator,
        max_ms=max_ms,
        max_instructions=max_instructions,
        runner=Path(runner).expanduser() if runner else None,
        cross_check=cross_check,
        clean=clean,
        max_cycles=max_cycles,
        soc=soc,
    )
    records = {path: Record(path) for path in paths if path.is_dir()}
    files = request.files_among({p: records[p].files if p in records else [p] for p in paths})

    devices: Sequence[Device] = ()
    if request.simulated:
        rows = [estimate_on_npu(file, soc) for file in files]
    else:
        devices = open_devices(device)
        measured = in_parallel(partial(measure, request, files), devices) if files else []
        rows = [row for of_one_device in measured for row in of_one_device]
    pages = [page for record in records.values() if (page := record.add(rows))]
    to_clean = [each for each in devices if clean and isinstance(each, Phone)]
    for phone in to_clean:
        phone.clean()
    result = Bench(rows, pages, [phone.info.label for phone in to_clean])
    if missed := list(request.breaches(rows)):
        advice = "Try a smaller --size or architecture, or `mobileflower tune`."
        raise GateFailed(f"{'; '.join(missed)}. {advice}", result)
    return result
