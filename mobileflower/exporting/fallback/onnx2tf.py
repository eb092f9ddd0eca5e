"""Finding and running the `onnx2tf` program, which can't share our environment."""

import os
import shutil
import subprocess
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from mobileflower.errors import InputError, MissingError

REQUIREMENT = "onnx2tf[tensorflow]==2.6.9"
_FINISHED = {
    "float32": "Float32 tflite output complete",
    "float16": "Float16 tflite output complete",
    "int8": "INT8 Quantization tflite output complete",
}
INSTALL = f'uv tool install --python 3.13 "{REQUIREMENT}"'


def find_program() -> str:
    program = shutil.which("onnx2tf")
    if program is None:
        raise MissingError(
            "This network reaches .tflite through onnx2tf, which isn't on PATH. "
            f"Install it: {INSTALL}"
        )
    return program


def convert(folder: Path, options: Sequence[str], precision: str) -> None:
    """Convert `folder/model.onnx` into `folder/converted/`, up to the file of this precision."""
    program = Path(find_program()).absolute()
    command = [str(program), "-i", "model.onnx", "-o", "converted", "-tb", "tf_converter", *options]
    # It calls onnxsim, which is installed beside it.
    path = os.pathsep.join([str(program.resolve().parent), os.environ.get("PATH", "")])
    environment = {**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1", "CUDA_VISIBLE_DEVICES": ""}
    complaints: deque[str] = deque(maxlen=200)
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        assert process.stdout
        try:
            for line in process.stdout:
                # It would go on to calibrate three more variants, and has no option not to.
                if _FINISHED[precision] in line:
                    return
                complaints.append(line.strip())
        finally:
            process.kill()
    raise _failure(complaints)


def _failure(lines: Sequence[str]) -> Exception:
    if any("No module named" in line or "onnx2tf[tensorflow]" in line for line in lines):
        return MissingError(f"onnx2tf lacks TensorFlow. Install it again: {INSTALL} --force")
    errors = [line for line in lines if "Error" in line] or [line for line in lines if line]
    cause = errors[-1][:200] if errors else "it stopped without a message"
    return InputError(
        f"onnx2tf couldn't convert this network ({cause}). Choose --target executorch or onnx."
    )
