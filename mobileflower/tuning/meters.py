"""How a candidate's cost is measured: on a phone, else under QEMU, else by counting."""

from dataclasses import dataclass
from pathlib import Path

from mobileflower.devices.choosing import Device, kind_of, open_devices
from mobileflower.devices.npu.compiler import estimated_cycles
from mobileflower.devices.npu.process import library_folder
from mobileflower.devices.qemu.emulator import Emulator, find_qemu
from mobileflower.devices.timing.measuring import measure
from mobileflower.devices.timing.request import Request
from mobileflower.errors import InputError, MissingError
from mobileflower.models.classifier import Classifier
from mobileflower.scoring.cost import cost_of_classifier


@dataclass(frozen=True)
class Meter:
    unit: str
    device: Device | None = None

    def cost(self, model: Classifier, int8_file: Path) -> float:
        if self.device is None:
            return cost_of_classifier(model).macs
        kind = "emulated" if isinstance(self.device, Emulator) else "phone"
        request = Request(kind, [1], None, "cpu", None, None, None, cross_check=False, clean=False)
        (row,) = measure(request, [int8_file], self.device)
        return round(row.timing.typical_ms, 3) if row.timing else float(row.instructions or 0)


class _NpuMeter(Meter):
    def cost(self, model: Classifier, int8_file: Path) -> float:
        return estimated_cycles(int8_file)


def npu_meter(device: str | None) -> Meter:
    if kind_of(device or "emulated") != "emulated":
        raise InputError("Cycles are the NPU compiler's estimate. Leave out --device.")
    library_folder()
    return _NpuMeter("estimated cycles of a Hexagon v73")


def choose_meter(device: str | None, needs_phone: bool, needs_qemu: bool) -> Meter:
    kind = kind_of(device)
    if kind == "host" or device == "all" or (needs_phone and kind != "phone"):
        raise InputError(f"tune can't use --device {device} here. Give one phone's serial.")
    if needs_qemu and device and kind != "emulated":
        raise InputError("Instructions are counted under QEMU. Leave out --device.")
    if kind == "phone" and not needs_qemu:
        try:
            (phone,) = open_devices(device)
            return Meter(f"milliseconds on one thread of {phone.info.name}", phone)
        except MissingError as error:
            if needs_phone or device:
                cause = str(error).partition(" Without a phone")[0]
                raise MissingError(f"{cause} Without a phone, use --max-instructions.") from error
    if not (find_qemu() or needs_qemu or device):
        return Meter("multiply-adds")
    (emulator,) = open_devices(device or "emulated")
    return Meter(f"instructions on {emulator.info.name}", emulator)
