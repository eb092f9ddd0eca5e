"""The ARM instructions that one inference takes: a repeatable stand-in for its cost on a phone.

QEMU logs each block of code when it translates it, and again each time that it runs it. Counting
from that log needs no plugin, so it works with any build of QEMU.
"""

import re
import select
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import ceil
from pathlib import Path

from mobileflower.devices import processes
from mobileflower.devices.qemu.emulator import Emulator
from mobileflower.devices.runners.ours import Runner, results
from mobileflower.errors import MissingError

_MARK = b"\nmobileflower-mark\n"
_RUN = b"Trace 0: "
_TRANSLATION = re.compile(rb"\nIN:.*\n(0x([0-9a-f]+):.*\n(?:.+\n)*)\n")
_RAW_CODE = re.compile(rb"OBJD-T: (\w+)")
_PIPE_BYTES = 1 << 20
_WHO = "The runner under QEMU"


def count_instructions(file: Path, emulator: Emulator | None = None) -> int:
    """Of a `.tflite` or `.pte`, on one thread, by default on a Cortex-A76."""
    emulator = emulator or Emulator()
    command = Runner.install(emulator, file).command("count", 1)
    with (
        emulator.launcher() as qemu,
        subprocess.Popen(
            [*qemu, "-d", "in_asm,exec,nochain", *command],
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as process,
    ):
        try:
            instructions = count_in_log(_log_of(process, emulator.patience))
            status = process.wait()
        finally:
            process.kill()
    if status == -signal.SIGKILL:
        raise processes.stalled(_WHO, emulator.patience)
    if status:
        # Its complaint is lost in the log, so let it fail again without one.
        results(emulator.run(command), "load_ms", file, emulator.info)
    if status or not instructions:
        raise MissingError(
            "This QEMU's log can't be read to count instructions. Install QEMU 7.2 or newer."
        )
    return instructions


def count_in_log(chunks: Iterable[bytes]) -> int | None:
    """The instructions run between the log's two marks; None if the log doesn't tell."""
    lengths: dict[int, int] = {}
    runs: Counter[bytes] = Counter()
    marks = 0
    for text in _whole_entries(chunks):
        # By address, since a runtime's other thread may be the first to run a block.
        lengths.update((int(at, 16), _length(code)) for code, at in _TRANSLATION.findall(text))
        for number, part in enumerate(text.split(_MARK)):
            marks += number > 0
            if marks == 1:
                runs.update(part.split(b"\n"))
    blocks = {line: int(line.split(b"/")[1], 16) for line in runs if line.startswith(_RUN)}
    if marks != 2 or not all(map(lengths.get, blocks.values())):
        return None
    return sum(runs[line] * lengths[address] for line, address in blocks.items())


def _length(code: bytes) -> int:
    """A QEMU that was built without a disassembler prints hexadecimal in place of instructions."""
    return sum(map(len, _RAW_CODE.findall(code))) // 8 or code.count(b"\n")


def _whole_entries(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The log again, cut only after a line that records a run, so never inside a translation."""
    pending = b""
    for chunk in chunks:
        pending += chunk
        last_run = pending.rfind(b"\n" + _RUN, 0, max(0, pending.rfind(b"\n")))
        if last_run >= 0:
            cut = pending.index(b"\n", last_run + 1)
            yield pending[:cut]
            pending = pending[cut:]
    yield pending


def _log_of(process: subprocess.Popen[bytes], seconds: float) -> Iterator[bytes]:
    # Neither is on Windows, where this module must still import.
    import fcntl
    import resource

    pipe = process.stderr
    assert pipe
    with suppress(OSError):
        # An endless loop logs for ever. Limiting processor time spares a run on a busy machine.
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (ceil(seconds), ceil(seconds)))
    with suppress(OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    while select.select([pipe], [], [], seconds)[0]:
        if not (chunk := pipe.read(_PIPE_BYTES)):
            return
        yield chunk
        # QEMU writes a line at a time. Waking us for each would take most of its time.
        time.sleep(0.001)
    raise processes.stalled(_WHO, seconds)
