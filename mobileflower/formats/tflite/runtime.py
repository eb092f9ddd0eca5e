"""A .tflite on the LiteRT runtime."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.formats.exported import Compatibility, ExportedModel, Structure, damaged, foreign
from mobileflower.formats.registry import FORMATS
from mobileflower.formats.tflite.compatibility import check_compatibility
from mobileflower.formats.tflite.file import LABELS_FILE, OWN_METADATA, TfliteFile
from mobileflower.formats.tflite.versions import oldest_runtime


def load(path: Path, threads: int | None) -> ExportedModel:
    return _TfliteModel(path, threads or os.process_cpu_count() or 1)


class _TfliteModel(ExportedModel):
    def __init__(self, path: Path, threads: int) -> None:
        self.path, self._file, self._threads = path, TfliteFile(path), threads
        try:
            self._interpreter = self._start(threads)
        except (ValueError, RuntimeError) as error:
            raise damaged(path) from error
        facts, labels = (
            self._file.metadata(OWN_METADATA),
            self._file.packed_files().get(LABELS_FILE),
        )
        if facts is None:
            raise foreign(path)
        if labels is None:
            raise damaged(path)
        self._describe(facts, labels.decode().removesuffix("\n").split("\n"))
        self._workers: list[Interpreter] = []

    def probabilities(self, pixels: Pixels) -> NDArray[np.float32]:
        if len(pixels) == 1 or self._threads == 1:
            return _run(self._interpreter, pixels)
        # A photo to a core is faster than every core on each photo.
        shares = np.array_split(pixels, min(self._threads, len(pixels)))
        self._workers += [self._start(1) for _ in shares[len(self._workers) :]]
        with ThreadPoolExecutor(len(shares)) as pool:
            return np.concatenate(list(pool.map(_run, self._workers, shares)))

    def structure(self) -> Structure:
        plan = self._interpreter._get_ops_details()
        operators = [step for step in plan if step["op_name"] != "DELEGATE"]
        partitions = [step for step in plan if step["op_name"] == "DELEGATE"]
        # The plan keeps the operators that were replaced, so walk back through each partition.
        makers = {tensor: step for step in operators for tensor in step["outputs"]}
        delegated = set()
        for partition in partitions:
            waiting = list(partition["outputs"])
            while waiting:
                step = makers.get(tensor := waiting.pop())
                computed = step and any(source in makers for source in step["inputs"])
                outside = computed and tensor in partition["inputs"]
                if step and not outside and step["index"] not in delegated:
                    delegated.add(step["index"])
                    waiting += list(step["inputs"])
        oldest = oldest_runtime(self._file.model)
        return Structure(
            runtime=FORMATS["tflite"].release,
            oldest_runtime=f"TensorFlow Lite {oldest}" if oldest else "unknown",
            operators=len(operators),
            delegated=len(delegated),
            partitions=len(partitions),
        )

    def compatibility(self) -> list[Compatibility]:
        return check_compatibility(self.path)

    def _start(self, threads: int) -> Interpreter:
        interpreter = Interpreter(model_content=self._file.content, num_threads=threads)
        interpreter.allocate_tensors()
        return interpreter


def _run(interpreter: Interpreter, pixels: Pixels) -> NDArray[np.float32]:
    source = interpreter.get_input_details()[0]["index"]
    result = interpreter.get_output_details()[0]["index"]
    rows = []
    for photo in pixels:
        interpreter.set_tensor(source, photo[None])
        interpreter.invoke()
        rows.append(interpreter.get_tensor(result))
    return np.concatenate(rows)
