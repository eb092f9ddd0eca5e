"""Describing a phone from its system properties and /proc/cpuinfo."""

import re

from mobileflower.devices.snapdragon import find_snapdragon
from mobileflower.devices.timing.figures import DeviceInfo

QUESTION = "getprop; cat /proc/cpuinfo"


def describe(serial: str, answer: str) -> DeviceInfo:
    properties = dict(re.findall(r"^\[(ro\.[^]]+)\]: \[(.*)\]$", answer, re.MULTILINE))
    cpu = dict(re.findall(r"^(Features|Hardware)\s*: (.*)$", answer, re.MULTILINE))
    virtual = "1" in (properties.get("ro.kernel.qemu"), properties.get("ro.boot.qemu"))
    name = _branded(properties, "ro.product") or "Android device"
    return DeviceInfo(
        kind="virtual" if virtual else "phone",
        name=f"Android emulator {name}" if virtual else name,
        abi=properties.get("ro.product.cpu.abi", "unknown"),
        cores=len(re.findall(r"^processor\s*:", answer, re.MULTILINE)),
        soc=_soc(properties, cpu.get("Hardware")),
        android=properties.get("ro.build.version.release"),
        cpu_features=tuple(cpu.get("Features", "").split()),
        serial=serial,
    )


def _branded(properties: dict[str, str], prefix: str) -> str:
    maker, model = (properties.get(f"{prefix}.{key}", "") for key in ("manufacturer", "model"))
    return model if model.lower().startswith(maker.lower()) else f"{maker} {model}".strip()


def _soc(properties: dict[str, str], hardware: str | None) -> str | None:
    # ro.soc.* came with Android 12. A platform name can cover several chips, so it is last.
    stated = _branded(properties, "ro.soc") or hardware or properties.get("ro.board.platform")
    chip = find_snapdragon(stated) if stated else None
    return f"Snapdragon {chip.name} ({chip.part})" if chip else stated or None
