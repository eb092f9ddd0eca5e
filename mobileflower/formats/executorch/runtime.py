"""A .pte on the ExecuTorch runtime."""

import os
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.formats.executorch.private import (
    SAFE_NAME,
    is_whole,
    read_program,
    restart_threads,
    thread_count,
)
from mobileflower.formats.exported import ExportedModel, Structure, damaged, foreign
from mobileflower.formats.registry import FORMATS
from mobileflower.silence import silenced

with warnings.catch_warnings(action="ignore"):
    from executorch.runtime import Runtime

# Both kinds of output that it warns about are read alike.
warnings.filterwarnings("ignore", "ExecuTorch returns torch.Tensor", module=__name__)
# The process has one pool of threads for every program.
_turn = threading.Lock()
_pool = object()


def load(path: Path, threads: int | None) -> ExportedModel:
    return _Program(path, threads or os.process_cpu_count() or 1)


class _Program(ExportedModel):
    def __init__(self, path: Path, threads: int) -> None:
        self.path, self._content, self._threads = path, path.read_bytes(), threads
        self._pool: object = None
        if not is_whole(self._content):
            raise damaged(path)
        if b"QnnBackend" in self._content:
            raise InputError(
                f"{path} is compiled for a Snapdragon's NPU. Use model.pte, or `mobileflower "
                "verify --device emulated --accelerator npu`."
            )
        if b"quantized_decomposed::" in self._content:
            import executorch.kernels.quantized  # noqa: F401
        try:
            # The runtime logs a line for each output that is text.
            with _turn, silenced():
                program = self._loaded()
                if not {"forward", "get_labels", "get_metadata"} <= program.method_names:
                    raise foreign(path)
                labels = program.load_method("get_labels").execute([])
                (facts,) = program.load_method("get_metadata").execute([])
                program.load_method("forward")
        except (RuntimeError, ValueError) as error:
            raise damaged(path) from error
        self._describe(facts, labels)

    def probabilities(self, pixels: Pixels) -> NDArray[np.float32]:
        # A strided array would be read as if it were contiguous, with no error.
        photos = np.array(pixels, order="C")[:, None]
        try:
            with _turn:
                forward = self._loaded().load_method("forward")
                return np.concatenate([np.asarray(forward.execute([each])[0]) for each in photos])
        except RuntimeError as error:
            raise InputError(
                f"ExecuTorch can't run {self.path.name}: {error}. Export to another --target."
            ) from error

    def structure(self) -> Structure:
        program, delegates = read_program(self._content)
        (plan,) = (plan for plan in program["execution_plan"] if plan["name"] == "forward")
        steps = [step["instr_args_type"] for step in plan["chains"][0]["instructions"]]
        delegated = sum(len(graph["xnodes"]) for graph in delegates)
        release = FORMATS["executorch"].release
        return Structure(
            runtime=release,
            oldest_runtime=release,
            operators=delegated + steps.count("KernelCall"),
            delegated=delegated,
            partitions=steps.count("DelegateCall"),
        )

    def _loaded(self) -> Any:
        """A method must not outlive the pool of threads that it was loaded on."""
        global _pool
        if thread_count() != self._threads:
            restart_threads(self._threads)
            _pool = object()
        if self._pool is not _pool:
            # From the file, as an app does: a buffer would keep alive what an app frees.
            # With Android's cache too, but for files that would get each other's weights from it.
            cache = {"weight_cache_enabled": SAFE_NAME.encode() in self._content}
            options = {"XnnpackBackend": cache}
            self._program = Runtime.get().load_program(self.path, backend_options=options)
            self._pool = _pool
        return self._program
