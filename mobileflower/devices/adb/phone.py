"""A phone behind adb: putting files on it and running programs there."""

import hashlib
import re
import secrets
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from mobileflower import progress
from mobileflower.devices import processes
from mobileflower.devices.adb import heat
from mobileflower.devices.processes import Finished
from mobileflower.devices.snapdragon import find_snapdragon
from mobileflower.devices.timing.figures import DeviceInfo
from mobileflower.errors import MissingError
from mobileflower.folders import file_digest

FOLDER = "/data/local/tmp/mobileflower"
_PATIENCE = 60
_SLOWEST_BYTES_PER_SECOND = 500_000
_STATUS = "mobileflower-status="


class Phone:
    def __init__(self, adb_path: str, serial: str) -> None:
        self._adb, self._serial = adb_path, serial
        self._patience = processes.patience(_PATIENCE)
        answer = self._ask(f"getprop; cat /proc/cpuinfo; stat -c 'held %s %n' {FOLDER}/*/*; true")
        self.info = describe(serial, answer)
        held = re.findall(r"^held (\d+) (.*)$", answer, re.MULTILINE)
        self._sizes = {path: int(size) for size, path in held}

    def place(self, files: Mapping[str, Path]) -> dict[str, str]:
        """The paths on the phone of `files`, which share a folder named by their contents."""
        digests = repr(sorted((name, file_digest(file)) for name, file in files.items()))
        folder = f"{FOLDER}/{hashlib.sha256(digests.encode()).hexdigest()[:16]}"
        paths = {name: f"{folder}/{name}" for name in files}
        sizes = {name: file.stat().st_size for name, file in files.items()}
        # A push that was cut short leaves a file of the wrong size.
        missing = [name for name in files if self._sizes.get(paths[name]) != sizes[name]]
        if missing:
            # Android 9's adbd can't make the folders that a push names.
            self._ask(f"mkdir -p {folder}")
            more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
            progress.note(f"Pushing {files[missing[0]].name}{more} to {self._serial}.")
        for name in missing:
            self._push(files[name], paths[name])
            self._sizes[paths[name]] = sizes[name]
        return paths

    def run(
        self,
        command: Sequence[str],
        *,
        stdin: Path | None = None,
        environment: Mapping[str, str] | None = None,
        silent_for: float = 0,
    ) -> Finished:
        """Run a placed program.

        One that reports no progress is given `silent_for` more seconds, and all that it prints
        goes to `errors`.
        """
        source = f"{FOLDER}/input-{secrets.token_hex(8)}" if stdin else "/dev/null"
        steps = [f"exec 3<{source}"]
        if stdin:
            # Pushed, because adb's standard input isn't binary on Windows. Unlinked at once, so
            # that photos don't outlast the process, however it ends.
            self._push(stdin, source)
            steps.append(f"rm {source}")
        steps += [
            # A push from Windows loses the execute bit.
            f"chmod 755 {shlex.quote(command[0])}",
            *(f"export {name}={shlex.quote(text)}" for name, text in (environment or {}).items()),
            # adbd hangs up on the shell when we give up or the cable is pulled.
            "trap 'kill -9 $!' HUP",
            f"{shlex.join(command)} <&3 {'>&2' if silent_for else ''} & wait $!",
        ]
        return self._shell("; ".join(steps), "The runner", silent_for)

    def heat(self) -> heat.Heat:
        return heat.Heat.parse(self._ask(heat.QUESTION))

    def clean(self) -> None:
        self._ask(f"rm -rf {FOLDER}")
        self._sizes.clear()

    def _ask(self, script: str) -> str:
        finished = self._shell(script, "The shell")
        if finished.status:
            raise MissingError(
                f"The shell on {self._serial} {finished.ending}. Restart the phone and try again."
            )
        return finished.output

    def _push(self, file: Path, path: str) -> None:
        size = file.stat().st_size
        allowance = size // _SLOWEST_BYTES_PER_SECOND
        finished = self._call(["push", str(file.absolute()), path], "adb push", allowance)
        if not finished.status:
            return
        # adb often reports a full disk only as a broken connection.
        room = re.search(r"^\S+\s+\d+\s+\d+\s+(\d+)", self._ask("df -k /data/local/tmp"), re.M)
        if "No space" in finished.output + finished.errors or (room and int(room[1]) * 1024 < size):
            raise MissingError(
                f"The phone {self._serial} has no space for {file.name} ({size / 1e6:.1f} MB). "
                "Free some; `mobileflower bench --clean` removes earlier models."
            )
        raise MissingError(
            f"adb push to {self._serial} {finished.ending}. Unlock the phone and try again."
        )

    def _shell(self, script: str, who: str, more_seconds: float = 0) -> Finished:
        # adb can exit with 0 when the phone goes away, so the script states its own status.
        finished = self._call(["shell", f"{script}; echo {_STATUS}$?"], who, more_seconds)
        output, ended, status = finished.output.rpartition(_STATUS)
        if not ended or not status.strip().isdecimal():
            raise MissingError(
                f"The phone {self._serial} was disconnected in mid-run. Check its cable or "
                "Wi-Fi, then try again."
            )
        return Finished(int(status), output, finished.errors)

    def _call(self, arguments: list[str], who: str, more_seconds: float) -> Finished:
        command = [self._adb, "-s", self._serial, *arguments]
        return processes.run(command, f"{who} on {self._serial}", self._patience + more_seconds)


def describe(serial: str, answer: str) -> DeviceInfo:
    """From the system properties and /proc/cpuinfo."""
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
    return chip.label if chip else stated or None
