"""Keeping other packages' chatter from users."""

import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from mobileflower import progress

# The streams belong to the whole process, so the first caller takes them and the last returns them.
_lock, _taken = threading.Lock(), ExitStack()
_callers = 0


@contextmanager
def silenced() -> Iterator[None]:
    """Drop warnings, logs and output, including native code's. Our own progress still shows."""
    global _callers
    with _lock:
        if not _callers:
            _take_streams()
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _taken.close()


def _take_streams() -> None:
    nowhere = _taken.enter_context(Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115
    terminal = sys.stderr
    if terminal is sys.__stderr__:
        _taken.enter_context(suppress(BrokenPipeError))
        terminal = _taken.enter_context(os.fdopen(os.dup(2), "w", errors="backslashreplace"))
    _taken.enter_context(progress.writing_to(terminal))
    for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
        stream.flush()
        original = os.dup(descriptor)
        _taken.callback(os.close, original)
        _taken.callback(os.dup2, original, descriptor)
        os.dup2(nowhere.fileno(), descriptor)
    _taken.enter_context(redirect_stdout(nowhere))
    _taken.enter_context(redirect_stderr(nowhere))
    _taken.enter_context(warnings.catch_warnings(action="ignore"))
    _taken.callback(logging.disable, logging.root.manager.disable)
    logging.disable()
