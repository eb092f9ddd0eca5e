"""A model's answers on a device, for the parity gate."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.devices.choosing import Device, in_parallel, open_devices
from mobileflower.devices.host import Host
from mobileflower.devices.qemu.emulator import Emulator
from mobileflower.devices.runners.ours import Runner
from mobileflower.formats.registry import open_exported

# Over 200 photos to a process at 224 pixels, without needing much of the phone's storage.
_GROUP_BYTES = 32_000_000
_Classify = Callable[[Pixels], NDArray[np.float32]]


@dataclass(frozen=True)
class DeviceOutputs:
    device: str
    """For reports, so it has no serial number."""
    probabilities: NDArray[np.float32]


def probabilities_on(device: str, file: Path, batches: Iterable[Pixels]) -> list[DeviceOutputs]:
    """`file`'s `[photos, classes]` answers on each device that `device` names."""
    devices = open_devices(device)
    classifiers = in_parallel(partial(_classifier, file), devices)
    progress.note(f"Running {file.name} on {', '.join(each.info.label for each in devices)}.")

    done = 0

    def on_every_device(pixels: Pixels) -> list[NDArray[np.float32]]:
        nonlocal done
        if done:
            progress.note(f"{done:,} photos done.")
        done += len(pixels)
        return in_parallel(lambda classify: classify(pixels), classifiers)

    answers = zip(*map(on_every_device, _groups(batches)), strict=True)
    return [
        DeviceOutputs(name, np.concatenate(rows))
        for name, rows in zip(_distinct_names(devices), answers, strict=True)
    ]


def _classifier(file: Path, device: Device) -> _Classify:
    if isinstance(device, Host):
        return open_exported(file).probabilities
    runner = Runner.install(device, file)
    return partial(_on_every_core, runner) if isinstance(device, Emulator) else runner.classify


def _on_every_core(runner: Runner, pixels: Pixels) -> NDArray[np.float32]:
    shares = np.array_split(pixels, min(os.process_cpu_count() or 1, len(pixels)))
    return np.concatenate(in_parallel(runner.classify, shares))


def _groups(batches: Iterable[Pixels]) -> Iterator[Pixels]:
    group: list[Pixels] = []
    held = 0
    for batch in batches:
        group.append(batch)
        held += batch.nbytes
        if held >= _GROUP_BYTES:
            yield np.concatenate(group)
            group, held = [], 0
    if group:
        yield np.concatenate(group)


def _distinct_names(devices: Iterable[Device]) -> list[str]:
    names = [device.info.name for device in devices]
    return [
        f"{name} #{names[: index + 1].count(name)}" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]
