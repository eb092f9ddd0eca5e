"""A phone behind adb: putting files on it and running programs there."""

import hashlib
import re
import secrets
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from mobileflower import progress
from mobileflower.errors import MissingError
from mobileflower.phone import adb, heat, processes, properties
from mobileflower.phone.libraries import digest
from mobileflower.phone.processes import Finished

FOLDER = "/data/local/tmp/mobileflower"
_PATIENCE = 60
_SLOWEST_BYTES_PER_SECOND = 500_000
_ADB_LOST_THE_PHONE = 255


class Phone:
    def __init__(self, adb_path: str, serial: str) -> None:
        self._adb, self._serial = adb_path, serial
        self._patience = processes.patience(_PATIENCE)
        answer = self._ask(f"{properties.QUESTION}; stat -c 'held %s %n' {FOLDER}/*/*; true")
        self.info = properties.describe(serial, answer)
        held = re.findall(r"^held (\d+) (.*)$", answer, re.MULTILINE)
        self._sizes = {path: int(size) for size, path in held}

    def place(self, files: Mapping[str, Path]) -> dict[str, str]:
        """The paths on the phone of `files`, which share a folder named by their contents."""
        digests = repr(sorted((name, digest(file)) for name, file in files.items()))
        folder = f"{FOLDER}/{hashlib.sha256(digests.encode()).hexdigest()[:16]}"
        paths = {name: f"{folder}/{name}" for name in files}
        sizes = {name: file.stat().st_size for name, file in files.items()}
        # A push that was cut short leaves a file of the wrong size.
        missing = [name for name in files if self._sizes.get(paths[name]) != sizes[name]]
        if missing:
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
        # A push from Windows loses the execute bit.
        steps = [f"chmod 755 {shlex.quote(command[0])}"]
        steps += [f"export {k}={shlex.quote(v)}" for k, v in (environment or {}).items()]
        if stdin:
            # Pushed, because adb's standard input isn't binary on Windows. Unlinked at once, so
            # that photos don't outlast the process, however it ends.
            pushed = f"{FOLDER}/input-{secrets.token_hex(8)}"
            self._push(stdin, pushed)
            steps[:0] = [f"exec <{pushed}", f"rm {pushed}"]
        # With exec, the hang-up that adbd sends when we give up reaches the program itself.
        steps.append(f"exec {shlex.join(command)}{' >&2' if silent_for else ''}")
        return self._call("shell", " && ".join(steps), who="The runner", more=silent_for)

    def heat(self) -> heat.Heat:
        return heat.Heat.parse(self._ask(heat.QUESTION))

    def clean(self) -> None:
        self._ask(f"rm -rf {FOLDER}")
        self._sizes.clear()

    def _ask(self, script: str) -> str:
        finished = self._call("shell", script, who="The shell")
        if finished.status:
            raise MissingError(
                f"The shell on {self._serial} {finished.ending}. Restart the phone and try again."
            )
        return finished.output

    def _push(self, file: Path, path: str) -> None:
        size = file.stat().st_size
        allowance = size / _SLOWEST_BYTES_PER_SECOND
        finished = self._call("push", str(file.absolute()), path, who="adb push", more=allowance)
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

    def _call(self, *arguments: str, who: str, more: float = 0) -> Finished:
        command = [self._adb, "-s", self._serial, *arguments]
        finished = processes.run(command, f"{who} on {self._serial}", round(self._patience + more))
        if finished.status and self._was_lost(finished):
            raise MissingError(
                f"The phone {self._serial} was disconnected in mid-run. Check its cable or "
                "Wi-Fi, then try again."
            )
        return finished

    def _was_lost(self, finished: Finished) -> bool:
        if finished.status == _ADB_LOST_THE_PHONE:
            return True
        return adb.Attached(self._serial, "device") not in adb.attached(self._adb)
