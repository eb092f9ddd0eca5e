"""Running adb, QEMU and the runners so that none of them can hang a command."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mobileflower.errors import InputError, MissingError

PATIENCE_VARIABLE = "MOBILEFLOWER_DEVICE_TIMEOUT"
# Linux's numbers, which aren't those of every host.
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 9: "SIGKILL", 11: "SIGSEGV", 31: "SIGSYS"}


@dataclass(frozen=True)
class Finished:
    status: int
    output: str
    errors: str

    @property
    def last_words(self) -> str:
        return (self.errors.strip() or self.output.strip()).rpartition("\n")[2].strip()[:200]

    @property
    def ending(self) -> str:
        """How the process ended, to follow its name in a sentence."""
        signal = _SIGNALS.get(-self.status if self.status < 0 else self.status - 128)
        if signal:
            return f"crashed with {signal}"
        how = f"failed with status {self.status}" if self.status else "gave no result"
        return f"{how} ({self.last_words})" if self.last_words else how


def patience(default: float) -> float:
    """Seconds that a process may stay silent."""
    setting = os.environ.get(PATIENCE_VARIABLE) or str(default)
    if not setting.replace(".", "", 1).isdecimal() or not float(setting):
        raise InputError(f"{PATIENCE_VARIABLE} is {setting!r}. Give a number of seconds above 0.")
    return float(setting)


def stalled(who: str, seconds: float) -> MissingError:
    return MissingError(
        f"{who} made no progress for {seconds:g} s and was stopped. Try again, or for a very "
        f"slow model set {PATIENCE_VARIABLE} to more seconds."
    )


def run(command: Sequence[str], who: str, seconds: float, stdin: Path | None = None) -> Finished:
    """Run `command` to its end, or until a spell of `seconds` adds nothing to its output."""
    # Files, not pipes: a server that adb starts may hold a pipe open for ever.
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors,
        (stdin or Path(os.devnull)).open("rb") as source,
        subprocess.Popen(command, stdin=source, stdout=output, stderr=errors) as process,
    ):
        try:
            heard = 0
            while not _ends_within(process, seconds):
                earlier, heard = heard, os.fstat(output.fileno()).st_size
                if heard == earlier:
                    raise stalled(who, seconds)
        finally:
            process.kill()
        output.seek(0)
        errors.seek(0)
        return Finished(process.returncode, output.read(), errors.read())


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True
