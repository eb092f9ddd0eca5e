"""Nothing reports home, and nothing is left in the user's folders."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

STORED = Path(__file__).parent / "stored"
PHOTO = STORED / "run-1/held_out/00000.jpg"
JOB = f"""
import mobileflower
mobileflower.export({str(STORED / "run-1")!r}, targets=["tflite", "executorch", "onnx"])
for suffix in ("tflite", "pte", "onnx"):
    mobileflower.predict(f"out/model.{{suffix}}", {str(PHOTO)!r})
mobileflower.bench("out/model.onnx", device="host", threads=1, runs=2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere, HOME doesn't move the caches.")
def test_exporting_and_predicting_leave_no_trace_and_open_no_connection(tmp_path):
    home, log = tmp_path / "home", tmp_path / "calls.log"
    home.mkdir()
    # Nothing inherited: ONNX Runtime also keeps quiet if it sees that it is under CI.
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    refuse_sockets = (
        "import os, sys\n"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo')"
        " and os._exit(9))\n"
    )
    # Python's hook can't see native code, so strace watches that where it is installed.
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmmsg", "-o", log]
    command = [*(strace if shutil.which("strace") else []), sys.executable, "-c"]
    subprocess.run([*command, refuse_sockets + JOB], cwd=tmp_path, env=environment, check=True)

    assert (tmp_path / "out/model.onnx").is_file()
    assert [path for path in home.rglob("*") if path.is_file()] == []
    assert not log.exists() or "AF_INET" not in log.read_text()


def test_the_documented_names_work_in_a_fresh_process():
    script = """
import mobileflower, huggingface_hub.constants as hub
mobileflower.progress.show()
mobileflower.memory.keep_freed_memory()
mobileflower.progress.note("shown")
assert all(getattr(mobileflower, name) for name in mobileflower.__all__)
assert hub.HF_HUB_DISABLE_TELEMETRY
"""
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "shown\n")
