"""Anyone's .onnx: float or quantized, of either layout."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.formats import conventions
from mobileflower.formats.conventions import Arithmetic, Settings
from mobileflower.formats.exported import Structure
from mobileflower.formats.foreign import Feed, Network, Scores, cannot_run
from mobileflower.formats.onnx.runtime import (
    LABELS_KEY,
    METADATA_KEY,
    compiled_for_npu,
    start_session,
    structure_of,
)

if TYPE_CHECKING:
    from mobileflower.graph.importers.files.program import Program

NORMALISED = "normalised"
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_QUANTIZING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_CARRIES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast"}
_CARRIES |= {*_QUANTIZING}
_ENDINGS: dict[str, Scores] = {"Softmax": "softmax", "Sigmoid": "sigmoid", "LogSoftmax": "logits"}
_ENDINGS |= {"QLinearSoftmax": "softmax", "QLinearSigmoid": "sigmoid"}
# The values of ONNX's own image metadata, which ignores case.
_IMAGE_METADATA: dict[str, dict[str, Settings]] = {
    "image.nominalpixelrange": {
        "nominalrange_0_255": conventions.RAW,
        "normalized_0_1": conventions.ZERO_TO_ONE,
        "normalized_1_1": conventions.CENTRED,
    },
    "image.bitmappixelformat": {"rgb8": {"channels": "rgb"}, "bgr8": {"channels": "bgr"}},
}


def load(path: Path, size: tuple[int, int] | None) -> OnnxNetwork:
    return OnnxNetwork(path, _read(path), size)


class OnnxNetwork(Network):
    def __init__(self, path: Path, model: onnx.ModelProto, size: tuple[int, int] | None) -> None:
        self.path, self.model = path, model
        self._fix_input(size)
        scores, self._logits = self._ending()
        self.quantized = any(node.op_type in _QUANTIZING for node in model.graph.node)
        try:
            self._session = start_session(model.SerializeToString())
            self._take_output(scores)
        except InputError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise cannot_run(path, "ONNX Runtime", error) from error
        self._read_preprocessing()

    def structure(self) -> Structure:
        return structure_of(self.model)

    def up_to_logits(self) -> onnx.ModelProto:
        """A copy from one photo, named `NORMALISED`, to its logits."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        graph = model.graph
        needed = {logits := self._logits or graph.output[0].name}
        for index in reversed(range(len(graph.node))):
            if needed.isdisjoint(graph.node[index].output):
                del graph.node[index]
            else:
                needed.update(_inputs_of(graph.node[index]))
        graph.node.append(helper.make_node("Cast", [logits], ["own_logits"], to=TensorProto.FLOAT))
        graph.output[0].CopyFrom(
            helper.make_tensor_value_info("own_logits", TensorProto.FLOAT, None)
        )
        return model

    def program(self) -> Program:
        from mobileflower.formats.onnx.importer import translate

        return translate(self.up_to_logits(), self.channels_first)

    def _run(self, pixels: Pixels, feed: Feed) -> NDArray[Any]:
        def run(values: NDArray[Any]) -> NDArray[Any]:
            values = values.round().clip(0, 255) if self._takes_bytes else values
            return np.atleast_1d(self._session.run(None, {NORMALISED: values})[0])

        return np.concatenate([run(feed(photo)) for photo in pixels])

    def _fix_input(self, size: tuple[int, int] | None) -> None:
        """Make the one input a static float32 tensor named `NORMALISED`."""
        graph = self.model.graph
        # Old files list their weights as inputs too.
        weights = {tensor.name for tensor in graph.initializer}
        for entry in [entry for entry in graph.input if entry.name in weights]:
            graph.input.remove(entry)
        self.model.ir_version = max(self.model.ir_version, 4)
        kinds = [entry.type.tensor_type for entry in graph.input]
        self._take_input([[dim.dim_value for dim in kind.shape.dim] for kind in kinds], size)
        kind, (height, width, channels) = kinds[0].elem_type, self.shape
        self._takes_bytes = kind not in _FLOATS
        rename(graph, NORMALISED, f"network_{NORMALISED}")
        if kind == TensorProto.FLOAT:
            rename(graph, graph.input[0].name, NORMALISED)
        else:
            cast = helper.make_node("Cast", [NORMALISED], [graph.input[0].name], to=kind)
            graph.node.insert(0, cast)
        shape = (1, channels, height, width) if self.channels_first else (1, *self.shape)
        graph.input[0].CopyFrom(helper.make_tensor_value_info(NORMALISED, TensorProto.FLOAT, shape))
        del graph.value_info[:]

    def _ending(self) -> tuple[Scores, str | None]:
        """Keep the first float output. Returns what it is, and what a final softmax reads."""
        graph = self.model.graph
        kept = [entry for entry in graph.output if entry.type.tensor_type.elem_type in _FLOATS]
        if not kept:
            raise InputError(f"{self.path} returns no scores. Give a classifier that does.")
        name, kind = kept[0].name, kept[0].type.tensor_type.elem_type
        del graph.output[:]
        graph.output.append(helper.make_tensor_value_info(name, kind, None))
        makers, logged = {node.output[0]: node for node in graph.node if node.input}, False
        while node := makers.pop(name, None):
            name, logged = node.input[0], logged or node.op_type == "Log"
            if node.op_type in _ENDINGS and (node.op_type == "Softmax" or not logged):
                return "logits" if logged else _ENDINGS[node.op_type], name
            if node.op_type not in _CARRIES | {"Log"}:
                break
        return "logits", None

    def _read_preprocessing(self) -> None:
        keras = self.model.producer_name in ("tf2onnx", "keras2onnx")
        usual = conventions.ZERO_TO_ONE if keras or self.shape[2] == 1 else conventions.IMAGENET
        self.likely = self._from_first_layers() or usual
        if self._takes_bytes:
            self.stated |= conventions.RAW
        metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        for key, value in metadata.items():
            self.stated = _IMAGE_METADATA.get(key.lower(), {}).get(value.lower(), {}) | self.stated
        with suppress(KeyError, ValueError):
            if isinstance(labels := json.loads(metadata[LABELS_KEY]), list):
                self.labels = [str(label) for label in labels]
        self._take_own(metadata.get(METADATA_KEY))
        self._take_ultralytics(metadata)

    def _from_first_layers(self) -> Settings | None:
        graph, readers = self.model.graph, defaultdict(list)
        constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            for name in node.input if node.op_type != "Shape" else ():
                readers[name].append(node)
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                constants[node.output[0]] = node.attribute[0].t
        steps: list[Arithmetic] = []
        name, filters = NORMALISED, None
        while len(found := readers.pop(name, [])) == 1:
            node = found[0]
            given = (numpy_helper.to_array(constants[n]) for n in node.input if n in constants)
            constant = next(given, None)
            if node.op_type in ("Add", "Sub", "Mul", "Div") and constant is not None:
                steps.append((node.op_type.lower(), constant))
            elif node.op_type not in _CARRIES | {"Pad"}:
                # Before its BatchNorm is folded in, a filter's size says nothing.
                normed = any(n.op_type == "BatchNormalization" for n in readers[node.output[0]])
                filters = constant if node.op_type == "Conv" and not normed else None
                break
            name = node.output[0]
        return conventions.from_first_layers(steps, filters)


def rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename(attribute.g, old, new)
    for entry in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        if entry.name == old:
            entry.name = new


def _inputs_of(node: onnx.NodeProto) -> list[str]:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *(name for each in inner for name in _inputs_of(each))]


def _read(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, "protobuf")
        if not (model.graph.node and model.graph.output and model.opset_import):
            raise ValueError
    except Exception as error:  # Protobuf's, ONNX's and the system's errors share no base.
        raise InputError(
            f"{path} is cut short, isn't an ONNX model, or lacks the data file that belongs "
            "beside it. Copy it again."
        ) from error
    if any(node.op_type == "EPContext" for node in model.graph.node):
        raise compiled_for_npu(path)
    return model
