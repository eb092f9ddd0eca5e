"""The graph as a QDQ .onnx: uint8 pixels in, float32 probabilities out.

Activations are stored as uint8, the graph's int8 plus 128, which every one of ONNX Runtime's
providers takes. Values are channels-first, as ONNX requires; the runtime turns them back.
"""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, assert_never

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from mobileflower.formats.description import Description
from mobileflower.formats.onnx.ending import ending_nodes
from mobileflower.formats.onnx.runtime import LABELS_KEY, METADATA_KEY
from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node
from mobileflower.graph.ops import Quantization

INPUT, OUTPUT = "image", "probabilities"
# The first opset with HardSwish, and the file format of its day.
_OPSET, _IR_VERSION = 14, 7


def write(graph: Graph, description: Description, path: Path) -> None:
    writer = _Writer(graph, half=description.precision == "float16")
    image = helper.make_tensor_value_info(INPUT, TensorProto.UINT8, (1, *graph.input.shape))
    output = helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, (1, graph.classes))
    model = helper.make_model(
        helper.make_graph(writer.nodes, "main", [image], [output], writer.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    save_with_metadata(model, replace(description, ending=graph.ending), path)


def save_with_metadata(model: onnx.ModelProto, description: Description, path: Path) -> None:
    """Write a model whose input is raw pixels and whose output is probabilities."""
    model.producer_name = "mobileflower"
    labels = json.dumps(description.labels, ensure_ascii=False)
    helper.set_model_props(model, {LABELS_KEY: labels, METADATA_KEY: description.metadata_json()})
    path.write_bytes(model.SerializeToString())


class _Writer:
    def __init__(self, graph: Graph, half: bool) -> None:
        self._graph, self._half = graph, half
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._stored: dict[str, str] = {}
        for node in graph:
            self._layer = node.name
            self._stored[node.name] = self._store(node)
        logits = self._apply("Flatten", self._real(graph.output))
        self.nodes += ending_nodes(logits, OUTPUT, graph.classes, graph.ending)

    def _store(self, node: Node) -> str:
        """The node's output as it is kept: uint8 if it is quantized, else float."""
        if isinstance(node.op, ops.Input):
            pixels = self._apply("Transpose", INPUT, perm=[0, 3, 1, 2])
            return (
                pixels if node.quantization else self._apply("Cast", pixels, to=TensorProto.FLOAT)
            )
        value = self._compute(node, [self._real(self._graph[name]) for name in node.inputs])
        if node.quantization:
            return self._apply("QuantizeLinear", value, *self._parameters(node.quantization))
        low, high = node.op.bounds
        if (low, high) == ops.UNBOUNDED:
            return value
        if (low, high) == (0, math.inf):
            return self._apply("Relu", value)
        return self._apply("Clip", value, *(self._constant(np.float32(v)) for v in (low, high)))

    def _real(self, node: Node) -> str:
        """Each reader gets its own DequantizeLinear, so that the runtime can fuse the two."""
        stored = self._stored[node.name]
        if node.quantization is None:
            return stored
        return self._apply("DequantizeLinear", stored, *self._parameters(node.quantization))

    def _compute(self, node: Node, inputs: list[str]) -> str:
        match op := node.op:
            case ops.Input() | ops.Convert() | ops.Clamp():
                return inputs[0]
            case ops.Conv():
                return self._convolve(node, op, inputs[0])
            case ops.Shift():
                return self._apply("Add", *inputs, self._offsets(node, op))
            case ops.MaxPool():
                window = {"kernel_shape": op.kernel, "strides": op.stride}
                return self._apply("MaxPool", *inputs, pads=_pads(op.padding), **window)
            case ops.ChannelMax():
                return self._apply("ReduceMax", *inputs, axes=[1])
            case ops.Concat():
                return self._apply("Concat", *inputs, axis=1)
            case ops.Slice():
                bounds = (
                    self._constant(np.array([value], np.int64)) for value in (op.start, op.stop, 1)
                )
                return self._apply("Slice", *inputs, *bounds)
            case ops.Add() | ops.Mul() | ops.Sigmoid() | ops.HardSwish():
                return self._apply(type(op).__name__, *inputs)
            case ops.GlobalMean():
                return self._apply("GlobalAveragePool", *inputs)
            case ops.Select():
                raise ValueError(f"{node.name} should have been folded")
        assert_never(op)

    def _convolve(self, node: Node, conv: ops.Conv, source: str) -> str:
        if integer := conv.integer:
            incoming = self._graph[node.inputs[0]].quantization
            assert incoming
            weight = self._per_channel(integer.weight, integer.scales)
            bias = self._per_channel(integer.bias, integer.scales * np.float32(incoming.scale))
        else:
            weight, bias = self._floats(conv.weight.numpy()), self._floats(conv.bias.numpy())
        return self._apply(
            "Conv",
            source,
            weight,
            bias,
            kernel_shape=conv.weight.shape[2:],
            strides=conv.stride,
            dilations=conv.dilation,
            pads=_pads(conv.padding),
            group=conv.groups,
        )

    def _offsets(self, node: Node, shift: ops.Shift) -> str:
        offsets = shift.offsets.numpy().reshape(1, -1, 1, 1)
        if node.quantization is None:
            return self._constant(offsets)
        stored = self._constant((offsets + 255).astype(np.uint8))
        return self._apply("DequantizeLinear", stored, *self._parameters(Quantization(1, 127)))

    def _per_channel(self, values: NDArray[Any], scales: NDArray[np.float32]) -> str:
        parts = values, scales, np.zeros(len(scales), values.dtype)
        return self._apply("DequantizeLinear", *map(self._constant, parts), axis=0)

    def _floats(self, values: NDArray[np.float32]) -> str:
        if not self._half:
            return self._constant(values)
        return self._apply("Cast", self._constant(values.astype(np.float16)), to=TensorProto.FLOAT)

    def _parameters(self, quantization: Quantization) -> tuple[str, str]:
        scale, zero = np.float32(quantization.scale), np.uint8(quantization.zero + 128)
        return self._constant(scale), self._constant(zero)

    def _constant(self, values: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def _apply(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._layer}/{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name


def _pads(padding: ops.Padding) -> list[int]:
    top, bottom, left, right = padding
    return [top, left, bottom, right]
