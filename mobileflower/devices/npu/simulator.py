"""Exported files on Qualcomm's simulator of the NPU, with a process on each core."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from queue import LifoQueue

import numpy as np

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.devices.choosing import in_parallel
from mobileflower.devices.npu import native
from mobileflower.devices.npu.compiler import USUAL_CHIP
from mobileflower.devices.npu.files import compile_with_cost, is_compiled, write_pte
from mobileflower.devices.npu.process import QnnFailed, QnnProcess, library_folder, qnn_version
from mobileflower.devices.npu.translation import translate
from mobileflower.devices.snapdragon import Snapdragon, chip_named
from mobileflower.devices.timing.figures import NpuCost
from mobileflower.errors import InputError
from mobileflower.formats.description import Description
from mobileflower.formats.exported import ExportedModel, Structure, damaged, foreign
from mobileflower.formats.registry import open_exported, target_of
from mobileflower.formats.tflite.file import TfliteFile
from mobileflower.model import Probabilities

# Each process holds several hundred MB.
_MOST_PROCESSES = 16
_TWIN_PHOTOS = 2

type _Loader = Callable[[], None]


def runs_on_npu(file: Path) -> bool:
    """All do but a portable .pte, which is written for XNNPACK."""
    return target_of(file) != "executorch" or is_compiled(file)


@contextmanager
def simulated(files: Sequence[Path], chip: Snapdragon = USUAL_CHIP) -> Iterator[list[Simulated]]:
    """A compiled file is simulated on its own chip, and a portable one is compiled for `chip`."""
    library_folder()
    with ExitStack() as stack:
        cores = _Cores()
        stack.callback(cores.close)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mobileflower-")))
        models = [Simulated(f, chip, cores, scratch / f"{n}.pte") for n, f in enumerate(files)]
        for model in filter(lambda model: model.binary, models):
            holds = (each for each in models if model.binary in each.path.read_bytes())
            model.twin = next((e for e in holds if target_of(e.path) == "executorch"), None)
        yield models


class _Cores:
    """A process for each core, started when it is first needed. Each holds one model at a time."""

    def __init__(self) -> None:
        self.count = min(os.process_cpu_count() or 1, _MOST_PROCESSES)
        self._idle: LifoQueue[tuple[_Loader, QnnProcess] | None] = LifoQueue()
        for _ in range(self.count):
            self._idle.put(None)

    def classify(self, load: _Loader, photo: Pixels) -> Probabilities:
        held = self._idle.get()
        try:
            if held is None or held[0] is not load:
                if held:
                    held[1].close()
                held = load, QnnProcess()
                held[1].call(load)
            return held[1].call(native.classify, np.ascontiguousarray(photo))
        except BaseException:
            if held:
                held[1].close()
            held = None
            raise
        finally:
            self._idle.put(held)

    def close(self) -> None:
        for held in filter(None, self._idle.queue):
            held[1].close()


class Simulated(ExportedModel):
    chip: Snapdragon
    cost: NpuCost | None = None
    """None for a portable .onnx, which ONNX Runtime compiles in its own way."""
    binary = b""
    twin: Simulated | None = None
    """The .pte that holds the same binary as this .onnx."""

    def __init__(self, path: Path, chip: Snapdragon, cores: _Cores, holder: Path) -> None:
        """`holder` is where a .tflite's binary may be put, since only a runtime can run one."""
        self.path, self.chip, self._cores = path, chip, cores
        self._answers: dict[bytes, Probabilities] = {}
        self._load = self._open_compiled() if is_compiled(path) else self._open_portable(holder)

    @property
    def place(self) -> str:
        return f"simulated NPU ({self.chip.part})"

    def probabilities(self, pixels: Pixels) -> Probabilities:
        """A few photos for each core are enough to keep the cores busy."""
        if self.twin and len(self._answers) < _TWIN_PHOTOS:
            # The second runtime must pass the binary the same bytes, and then adds nothing.
            first = pixels[:_TWIN_PHOTOS]
            if not np.array_equal(self._simulate(first), self.twin.probabilities(first)):
                self.twin = None
        return self.twin.probabilities(pixels) if self.twin else self._simulate(pixels)

    def structure(self) -> Structure:
        release = f"QNN {qnn_version()}"
        operators = self.cost.operators if self.cost else self._portable.structure().operators
        oldest = release if is_compiled(self.path) else self._portable.structure().oldest_runtime
        return Structure(release, oldest, operators, delegated=operators, partitions=1)

    def _simulate(self, pixels: Pixels) -> Probabilities:
        return np.concatenate(in_parallel(self._classify, list(pixels), self._cores.count))

    def _classify(self, photo: Pixels) -> Probabilities:
        key = hashlib.sha256(photo.tobytes()).digest()
        if key not in self._answers:
            try:
                self._answers[key] = self._cores.classify(self._load, photo)
            except QnnFailed as error:
                raise InputError(
                    f"{self.path} doesn't run on the NPU of the {self.chip.label}: "
                    f"{error.reason}. Export it again with --soc."
                ) from error
        return self._answers[key]

    def _open_compiled(self) -> _Loader:
        in_onnx = target_of(self.path) == "onnx"
        metadata, labels = self._onnx_facts() if in_onnx else self._pte_facts()
        self._describe(metadata, labels)
        if "npu" not in (stored := json.loads(metadata)):
            raise foreign(self.path)
        self.cost = NpuCost(**stored["npu"])
        self.chip = chip_named(self.cost.soc)
        return self._onnx_loader() if in_onnx else partial(native.load_pte, self.path)

    def _pte_facts(self) -> tuple[str, list[str]]:
        from mobileflower.formats.executorch.private import is_whole

        if not is_whole(self.path.read_bytes()):
            raise damaged(self.path)
        try:
            with QnnProcess() as qnn:
                return qnn.call(native.pte_facts, self.path)
        except QnnFailed as error:
            raise foreign(self.path) from error

    def _onnx_facts(self) -> tuple[str, list[str]]:
        import onnx

        from mobileflower.formats.onnx.runtime import LABELS_KEY, METADATA_KEY

        try:
            model = onnx.load_from_string(self.path.read_bytes())
        except Exception as error:  # Protobuf's error, which onnx doesn't export.
            raise damaged(self.path) from error
        stored = {entry.key: entry.value for entry in model.metadata_props}
        if not {LABELS_KEY, METADATA_KEY} <= stored.keys():
            raise foreign(self.path)
        self.binary = onnx.helper.get_node_attr_value(model.graph.node[0], "ep_cache_context")
        return stored[METADATA_KEY], json.loads(stored[LABELS_KEY])

    def _open_portable(self, holder: Path) -> _Loader:
        if not runs_on_npu(self.path):
            raise InputError(f"{self.path} is written for the CPU. Export it with --soc.")
        model = self._portable = open_exported(self.path, 1)
        self.arch, self.labels, self.ending = model.arch, model.labels, model.ending
        self.preprocessing = model.preprocessing
        if target_of(self.path) == "onnx":
            return self._onnx_loader()
        network = translate(TfliteFile(self.path))
        binary, self.cost = compile_with_cost(network, self.chip, self.path.name)
        description = Description(model.arch, model.labels, model.preprocessing, "int8")
        write_pte(binary, network, description, self.chip, holder)
        return partial(native.load_pte, holder)

    def _onnx_loader(self) -> _Loader:
        return partial(native.load_onnx, self.path, {"soc_model": str(self.chip.qnn_id)})
