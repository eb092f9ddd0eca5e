"""Anyone's .tflite: float or quantized, with metadata or without."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.formats import conventions
from mobileflower.formats.conventions import Arithmetic, Settings
from mobileflower.formats.exported import Structure, damaged
from mobileflower.formats.foreign import Feed, Network, Scores, cannot_run
from mobileflower.formats.tflite.file import OWN_METADATA, STANDARD_METADATA, TfliteFile
from mobileflower.formats.tflite.metadata import read_metadata
from mobileflower.formats.tflite.runtime import Interpreters

if TYPE_CHECKING:
    from mobileflower.graph.importers.files.program import Program

_Type = schema.TensorType
_STORED = {_Type.UINT8: np.uint8, _Type.INT8: np.int8, _Type.INT16: np.int16}
_CARRIES = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "QUANTIZE", "DEQUANTIZE", "CAST"}
_ENDINGS: dict[str, Scores] = {"SOFTMAX": "softmax", "LOGISTIC": "sigmoid", "LOG_SOFTMAX": "logits"}
# Teachable Machine trains in TensorFlow.js, whose layers are named like this.
_TEACHABLE = re.compile(rb"dense_Dense\d")
_FROM_PYTORCH = re.compile(rb"args_0|onnx2tf|tf\.nn\.convolution|TinyNeuralNetwork")


def load(path: Path, size: tuple[int, int] | None) -> TfliteNetwork:
    return TfliteNetwork(path, size)


class TfliteNetwork(Network):
    def __init__(self, path: Path, size: tuple[int, int] | None = None) -> None:
        self.path, self.file = path, TfliteFile(path)
        try:
            self._graph = self.file.model.subgraphs[0]
            self._steps = list(zip(self.file.operators(), self._graph.operators, strict=True))
            inputs = [self._graph.tensors[index] for index in self._graph.inputs]
            self.output = self._graph.tensors[self._graph.outputs[0]]
            shapes = [
                list(t.shape if t.shapeSignature is None else t.shapeSignature) for t in inputs
            ]
        except (TypeError, IndexError) as error:
            raise damaged(path) from error
        self._take_input(shapes, size)
        self.input = inputs[0]
        if self.input.type not in (_Type.FLOAT32, *_STORED):
            raise InputError(f"{path} takes neither float32 nor 8-bit pixels. Convert it again.")
        height, width, channels = self.shape
        self.input_shape = (1, channels, height, width) if self.channels_first else (1, *self.shape)
        scores, self._logits = self._ending()
        try:
            resized = () if tuple(self.input.shape) == self.input_shape else self.input_shape
            self._interpreters = Interpreters(self.file, None, resized)
            self._take_output(scores)
        except (ValueError, RuntimeError) as error:
            raise cannot_run(path, "LiteRT", error) from error
        self.quantized = any(
            tensor is not self.input and _is_quantized(tensor) for tensor in self._graph.tensors
        )
        self._read_preprocessing()

    def structure(self) -> Structure:
        return self._interpreters.structure()

    def program(self) -> Program:
        from mobileflower.formats.tflite.importer import translate

        logits = self._graph.outputs[0] if self._logits is None else self._logits
        return translate(self.file, logits, self.channels_first)

    def _run(self, pixels: Pixels, feed: Feed) -> NDArray[Any]:
        def stored(photo: Pixels) -> NDArray[Any]:
            if (kind := _STORED.get(self.input.type)) is None:
                return feed(photo)
            (scale, zero), limits = steps_of(self.input), np.iinfo(kind)
            return (feed(photo) / scale + zero).round().clip(limits.min, limits.max).astype(kind)

        scale, zero = steps_of(self.output)
        return (self._interpreters.run(pixels, stored).astype(np.float32) - zero) * scale

    def _ending(self) -> tuple[Scores, int | None]:
        """And the tensor that a final softmax or sigmoid reads."""
        makers = {int(operator.outputs[0]): (name, operator) for name, operator in self._steps}
        tensor, logged = int(self._graph.outputs[0]), False
        while tensor in makers:
            name, operator = makers.pop(tensor)
            tensor, logged = int(operator.inputs[0]), logged or name == "LOG"
            if name in _ENDINGS and (name == "SOFTMAX" or not logged):
                return "logits" if logged else _ENDINGS[name], tensor
            if name not in _CARRIES | {"LOG"}:
                break
        return "logits", None

    def _read_preprocessing(self) -> None:
        names = b" ".join(t.name or b"" for t in self._graph.tensors)
        names += self.file.model.description or b""
        pytorch = self.channels_first or _FROM_PYTORCH.search(names)
        usual = conventions.IMAGENET if pytorch and self.shape[2] == 3 else conventions.ZERO_TO_ONE
        self.likely = self._from_first_layers() or usual
        if _TEACHABLE.search(names) and b"sequential" in names:
            self.stated = conventions.CENTRED | {"resize": "crop", "channels": "rgb"} | self.stated
        self._read_metadata()
        if self.input.type in _STORED:
            (scale, zero), limits = steps_of(self.input), np.iinfo(_STORED[self.input.type])
            ranged = conventions.from_range(
                scale * (limits.min - zero), scale * (limits.max - zero)
            )
            # Android's libraries give a uint8 input raw pixels, whatever its metadata says.
            if self.input.type == _Type.UINT8 and "mean" in self.stated:
                self.stated |= conventions.normalising(zero, 1 / scale)
            self.likely = ranged

    def _read_metadata(self) -> None:
        packed, stored = self.file.packed_files(), self.file.metadata(STANDARD_METADATA)
        if metadata := read_metadata(stored) if stored else None:
            for image in metadata.inputs[:1]:
                if len(image.mean) in (1, 3) and len(image.std) in (1, 3):
                    self.stated |= conventions.normalising(image.mean, image.std)
                if image.content == "rgb":
                    self.stated = {"channels": "rgb"} | self.stated
            for output in metadata.outputs[:1]:
                text = packed.get(output.labels_file or "", b"").decode("utf-8-sig", "replace")
                self.labels = text.rstrip("\r\n").splitlines()
        with suppress(ValueError, AttributeError):
            self._take_ultralytics(json.loads(packed.get("metadata.json", b"{}")))
        self._take_own(self.file.metadata(OWN_METADATA))

    def _from_first_layers(self) -> Settings | None:
        readers = defaultdict(list)
        widened = {}
        for name, operator in self._steps:
            for index in operator.inputs:
                readers[index].append((name, operator))
            if name == "DEQUANTIZE":
                widened[operator.outputs[0]] = operator.inputs[0]
        steps: list[Arithmetic] = []
        tensor, filters = self._graph.inputs[0], None
        while len(found := readers.pop(tensor, [])) == 1:
            name, operator = found[0]
            others = [widened.get(index, index) for index in operator.inputs if index != tensor]
            constant = self.file.constant(others[0]) if others else None
            real = constant is not None and constant.dtype.kind == "f"
            if name in ("ADD", "SUB", "MUL", "DIV") and real and constant is not None:
                steps.append((name.lower(), constant))
            elif name not in _CARRIES | {"PAD", "STRIDED_SLICE", "REVERSE_V2"}:
                filters = constant if name == "CONV_2D" and real else None
                break
            tensor = operator.outputs[0]
        return conventions.from_first_layers(steps, filters)


def steps_of(tensor: Any) -> tuple[float, int]:
    """A tensor's scale and zero point, which are 1 and 0 unless it is quantized."""
    if not _is_quantized(tensor):
        return 1, 0
    return float(tensor.quantization.scale[0]), int(tensor.quantization.zeroPoint[0])


def _is_quantized(tensor: Any) -> bool:
    scales = tensor.quantization and tensor.quantization.scale
    return tensor.type != _Type.FLOAT32 and scales is not None and bool(np.any(scales))
