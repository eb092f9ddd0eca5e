"""A .pte on the ExecuTorch runtime."""

import os
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from mobileflower.data.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.runtime.executorch_private import bindings, read_program
from mobileflower.runtime.exported import ExportedModel, Structure
from mobileflower.runtime.own_files import damaged, foreign, stored_preprocessing
from mobileflower.runtime.silence import silenced


def load(path: Path, threads: int | None) -> ExportedModel:
    return _Program(path, threads or os.cpu_count() or 1)


class _Program(ExportedModel):
    def __init__(self, path: Path, threads: int) -> None:
        self._path, self._content, self._threads = path, path.read_bytes(), threads
        if b"quantized_decomposed::" in self._content:
            _register_quantized_kernels()
        runtime = bindings()
        try:
            with silenced():
                # From the file, as an app does: a buffer would keep alive what an app frees.
                self._program = runtime._load_program(
                    str(path), program_verification=runtime.Verification.InternalConsistency
                )
                methods = map(self._program.get_method_name, range(self._program.num_methods()))
                if not {"forward", "get_labels", "get_metadata"} <= set(methods):
                    raise foreign(path)
                self.labels = tuple(self._program.load_method("get_labels")([]))
                (facts,) = self._program.load_method("get_metadata")([])
                self._pool: object = None
                self._start()
        except (RuntimeError, ValueError) as error:
            raise damaged(path) from error
        self.preprocessing = stored_preprocessing(facts, path)

    def probabilities(self, pixels: Pixels) -> NDArray[np.float32]:
        # A strided tensor would be read as if it were contiguous, with no error.
        photos = torch.tensor(np.ascontiguousarray(pixels)).split(1)
        try:
            with silenced():
                self._start()
                return torch.cat([self._forward([photo])[0] for photo in photos]).numpy()
        except RuntimeError as error:
            raise InputError(
                f"ExecuTorch can't run {self._path.name}: {error}. Export to another --target."
            ) from error

    def structure(self) -> Structure:
        program, delegates = read_program(self._content)
        (plan,) = (plan for plan in program["execution_plan"] if plan["name"] == "forward")
        steps = [step["instr_args_type"] for step in plan["chains"][0]["instructions"]]
        delegated = sum(len(graph["xnodes"]) for graph in delegates)
        release = version("executorch").partition("+")[0]
        return Structure(
            runtime=f"ExecuTorch {release}",
            oldest_runtime=f"ExecuTorch {release}",
            operators=delegated + steps.count("KernelCall"),
            delegated=delegated,
            partitions=steps.count("DelegateCall"),
        )

    def _start(self) -> None:
        """The process has one thread pool, and a method must not outlive the one it loaded on."""
        global _pool
        runtime = bindings()
        if runtime._threadpool_get_thread_count() != self._threads:
            runtime._unsafe_reset_threadpool(self._threads)
            _pool = object()
        if self._pool is not _pool:
            self._forward, self._pool = self._program.load_method("forward"), _pool


_pool = object()


def _register_quantized_kernels() -> None:
    with silenced():
        import executorch.kernels.quantized  # noqa: F401
