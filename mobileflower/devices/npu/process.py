"""Qualcomm's libraries, each use in a process of its own.

They find each other through the library path, which is fixed when a process starts. They also
report only through their log, and keep to one core.
"""

import os
import pickle
import platform
import re
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from mobileflower.devices import processes
from mobileflower.errors import MissingError

INSTALL_NPU = 'Run `pip install ".[npu]"` in mobileflower\'s folder.'
_PATIENCE = 600
# Logged as an error by every compilation that ExecuTorch starts.
_HARMLESS = "unexpected GraphHtpSettings"


def library_folder() -> Path:
    """Where the extra put Qualcomm's libraries. Raises `MissingError` if it isn't there."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise MissingError(
            "Qualcomm's NPU compiler and simulator are built only for x86-64 Linux. Use WSL on "
            "Windows, or else a linux/amd64 container."
        )
    package = find_spec("onnxruntime_qnn")
    if package is None or package.origin is None:
        raise MissingError(f"The NPU needs the extra `npu`, which isn't installed. {INSTALL_NPU}")
    return Path(package.origin).parent


def qnn_version() -> str:
    library_folder()
    from onnxruntime_qnn.build_and_package_info import qnn_version

    return str(qnn_version)


def qnn_environment() -> dict[str, str]:
    paths = filter(None, (str(library_folder()), os.environ.get("LD_LIBRARY_PATH")))
    return os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(paths),
        # With this unset, ExecuTorch's back end may download Qualcomm's whole SDK.
        "QNN_SDK_ROOT": "",
        "EXECUTORCH_PYBINDINGS_TENSOR_OUTPUT": "executorch",  # So that torch isn't loaded.
        "ORT_DISABLE_TELEMETRY": "1",
    }


class QnnFailed(MissingError):
    """`reason` is the first error in Qualcomm's log, or else how the call ended."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Qualcomm's library failed: {reason}. Try `mobileflower doctor`.")
        self.reason = reason


class QnnProcess:
    def __init__(self) -> None:
        environment = qnn_environment()
        self._patience = processes.patience(_PATIENCE)
        self._log = tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace")  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._process:  # This closes the pipes, and waits.
            pass
        self._log.close()

    def call[**Arguments, Result](
        self,
        function: Callable[Arguments, Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Result:
        self._log.truncate(0)
        try:
            pickle.dump((function, arguments, options), self._process.stdin)
            self._process.stdin.flush()
            if not select.select([self._process.stdout], [], [], self._patience)[0]:
                raise processes.stalled("Qualcomm's library", self._patience)
            result: Result
            result, fault = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError) as error:
            ending = processes.Finished(self._process.wait(), "", self.log()).ending
            raise QnnFailed(f"it {ending}") from error
        if fault:
            logged = (text for text in re.findall(r"<E> (.*)", self.log()) if _HARMLESS not in text)
            raise QnnFailed(" ".join(next(logged, fault).split())[:200].rstrip("."))
        return result

    def log(self) -> str:
        """Of the last call."""
        self._log.seek(0)
        return self._log.read()


def _serve() -> None:
    import ctypes

    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments, options = pickle.load(sys.stdin.buffer)
        answer: tuple[object, str | None]
        try:
            answer = function(*arguments, **options), None
        except Exception as error:  # The runtimes' errors share no narrower base.
            answer = None, str(error) or repr(error)
        ctypes.CDLL(None).fflush(None)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
