"""`bench` on the simulated NPU: the compiler's figures, as the simulator's speed means nothing."""

from pathlib import Path

from mobileflower import progress
from mobileflower.devices.npu.compiler import USUAL_CHIP, tflite_coverage
from mobileflower.devices.npu.files import compile_with_cost, is_compiled
from mobileflower.devices.npu.process import qnn_version
from mobileflower.devices.npu.simulator import simulated
from mobileflower.devices.npu.translation import translate
from mobileflower.devices.snapdragon import chip_named
from mobileflower.devices.timing.figures import DeviceInfo, Measurement, NpuCost
from mobileflower.formats.tflite.file import TfliteFile


def estimate_on_npu(file: Path, soc: str | None) -> Measurement:
    """A compiled file holds the figures from when it was made. A .tflite is compiled for `soc`."""
    chip, runtime, reason = chip_named(soc) if soc else USUAL_CHIP, f"QNN {qnn_version()}", None
    if is_compiled(file):
        with simulated([file]) as (model,):
            chip, cost = model.chip, model.cost
    elif (taken := tflite_coverage(file, chip)).whole:
        progress.note(f"Compiling {file.name} for the {chip.label}.")
        _, cost = compile_with_cost(translate(TfliteFile(file)), chip, file.name)
    else:
        cost = NpuCost(chip.part, taken.operators, taken.operators - len(taken.refused))
        reason = f"it takes {taken.words}"
    assert cost
    device = DeviceInfo(
        "emulated", f"simulated NPU ({chip.part})", f"hexagon-v{chip.hexagon}", 1, chip.label
    )
    return Measurement(
        str(file),
        file.stat().st_size,
        device,
        "compiler",
        runtime,
        threads=1,
        accelerator="npu",
        delegation="whole" if reason is None else "part" if cost.taken else "none",
        npu=cost,
        reason=reason,
    )
