"""A .tflite on the LiteRT runtime."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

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
    return _TfliteModel(path, threads)


class _TfliteModel(ExportedModel):
    def __init__(self, path: Path, threads: int | None) -> None:
        self.path, file = path, TfliteFile(path)
        try:
            facts = file.metadata(OWN_METADATA)
            if facts is None:
                raise foreign(path)
            self._interpreters = Interpreters(file, threads)
        except (ValueError, RuntimeError) as error:
            raise damaged(path) from error
        if (labels := file.packed_files().get(LABELS_FILE)) is None:
            raise damaged(path)
        self._describe(facts, labels.decode().removesuffix("\n").split("\n"))

    def probabilities(self, pixels: Pixels) -> NDArray[np.float32]:
        return self._interpreters.run(pixels, lambda photo: photo[None])

    def structure(self) -> Structure:
        return self._interpreters.structure()

    def compatibility(self) -> list[Compatibility]:
        return check_compatibility(self.path)


class Interpreters:
    """One file, loaded as often as it takes to keep `threads` cores busy."""

    def __init__(self, file: TfliteFile, threads: int | None, shape: Sequence[int] = ()) -> None:
        self._file, self._shape = file, list(shape)
        self._threads = threads or os.process_cpu_count() or 1
        self._interpreter = self._start(self._threads)
        self._workers: list[Interpreter] = []
        self._turn = threading.Lock()

    def run(self, pixels: Pixels, feed: Callable[[Pixels], NDArray[Any]]) -> NDArray[Any]:
        """The first output for each photo. `feed` makes a photo's input tensor."""

        def run_share(interpreter: Interpreter, share: Pixels) -> NDArray[Any]:
            source = interpreter.get_input_details()[0]["index"]
            result = interpreter.get_output_details()[0]["index"]
            rows = []
            for photo in share:
                interpreter.set_tensor(source, feed(photo))
                interpreter.invoke()
                rows.append(np.atleast_1d(interpreter.get_tensor(result)))
            return np.concatenate(rows)

        with self._turn:
            if len(pixels) == 1 or self._threads == 1:
                return run_share(self._interpreter, pixels)
            # A photo to a core is faster than every core on each photo.
            shares = np.array_split(pixels, min(self._threads, len(pixels)))
            self._workers += [self._start(1) for _ in shares[len(self._workers) :]]
            with ThreadPoolExecutor(len(shares)) as pool:
                return np.concatenate(list(pool.map(run_share, self._workers, shares)))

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

    def _start(self, threads: int) -> Interpreter:
        interpreter = Interpreter(model_content=self._file.content, num_threads=threads)
        if self._shape:
            interpreter.resize_tensor_input(
                interpreter.get_input_details()[0]["index"], self._shape
            )
        interpreter.allocate_tensors()
        return interpreter
