"""Finding adb, and the phones that it sees."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from mobileflower.devices import processes
from mobileflower.errors import MissingError

INSTALL_ADB = "Install Android's platform-tools, then put adb on PATH or set ANDROID_HOME."
CONNECT_PHONE = "Plug a phone in and turn on USB debugging in its developer options."
# Where Android Studio puts the SDK on Linux, macOS and Windows.
_USUAL_SDKS = "Android/Sdk", "Library/Android/sdk", "AppData/Local/Android/Sdk"
_REMEDIES = {
    "unauthorized": "is unauthorised. Unlock it and accept the USB debugging prompt.",
    "offline": "is offline. Plug it in again, or run `adb reconnect offline`.",
    "no permissions": "can't be opened by this user. Add a udev rule for it, and plug it in again.",
}


@dataclass(frozen=True)
class Attached:
    serial: str
    state: str

    @property
    def trouble(self) -> str | None:
        """Why it can't be used, and what to do."""
        if self.state == "device":
            return None
        other = f"is in the state {self.state!r}. Let it start Android, then try again."
        remedy = next((r for state, r in _REMEDIES.items() if self.state.startswith(state)), other)
        return f"The phone {self.serial} {remedy}"


def find_adb() -> str | None:
    named = filter(None, map(os.environ.get, ("ANDROID_HOME", "ANDROID_SDK_ROOT")))
    sdks = [*map(Path, named), *(Path.home() / sdk for sdk in _USUAL_SDKS)]
    places = [None, *(sdk / "platform-tools" for sdk in sdks)]
    return next(filter(None, (shutil.which("adb", path=place) for place in places)), None)


def attached(adb: str) -> list[Attached]:
    finished = processes.run([adb, "devices"], "adb", processes.patience(20))
    if finished.status:
        raise MissingError(f"adb {finished.ending}. Run `adb kill-server`, then try again.")
    rows = (line.rpartition("\t") for line in finished.output.splitlines())
    return [Attached(serial, state) for serial, tab, state in rows if tab]


def choose(choice: str | None) -> tuple[str, list[str]]:
    """adb's path, and the serials that `choice` means: a serial, "all", or None for the default."""
    without = "Without a phone, pass --device emulated or --device host."
    adb = find_adb()
    if adb is None:
        raise MissingError(f"adb isn't installed. {INSTALL_ADB} {without}")
    phones = attached(adb)
    serials = ", ".join(phone.serial for phone in phones)
    serial = None if choice == "all" else choice or os.environ.get("ANDROID_SERIAL")
    if not phones:
        raise MissingError(f"No phone is connected. {CONNECT_PHONE} {without}")
    if serial:
        phones = [phone for phone in phones if phone.serial == serial]
        if not phones:
            source = "--device" if choice else "ANDROID_SERIAL"
            raise MissingError(
                f"No phone has the serial {serial}. Set {source} to one of: {serials}"
            )
    elif len(phones) > 1 and choice != "all":
        raise MissingError(
            f"{len(phones)} phones are connected: {serials}. Pass --device SERIAL or --device all."
        )
    if len({phone.serial for phone in phones}) < len(phones):
        raise MissingError(f"Two phones share a serial: {serials}. Unplug one of them.")
    for phone in phones:
        if phone.trouble:
            raise MissingError(phone.trouble)
    return adb, [phone.serial for phone in phones]
