"""From a `--device` value to devices, and working on several at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from mobileflower.devices.adb import client as adb
from mobileflower.devices.adb.phone import Phone
from mobileflower.devices.host import Host
from mobileflower.devices.qemu.emulator import Emulator

Device = Phone | Emulator | Host


def kind_of(choice: str | None) -> Literal["phone", "emulated", "host"]:
    if choice == "host":
        return "host"
    return "emulated" if choice and choice.partition(":")[0] == "emulated" else "phone"


def open_devices(choice: str | None) -> Sequence[Device]:
    """Only a phone is ever chosen by default."""
    match kind_of(choice):
        case "host":
            return [Host()]
        case "emulated":
            return [Emulator(str(choice).partition(":")[2])]
        case "phone":
            adb_path, serials = adb.choose(choice)
            return in_parallel(lambda serial: Phone(adb_path, serial), serials)


def in_parallel[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], at_once: int | None = None
) -> list[Result]:
    if len(items) == 1:
        return [work(items[0])]
    with ThreadPoolExecutor(at_once or len(items)) as pool:
        return list(pool.map(work, items))
