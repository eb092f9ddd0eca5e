"""The graph as a .tflite: uint8 pixels in, float32 probabilities out."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, assert_never

import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from mobileflower.formats.description import Description
from mobileflower.formats.tflite.builder import Flatbuffer
from mobileflower.formats.tflite.ending import add_ending
from mobileflower.formats.tflite.metadata import save_with_metadata
from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node

_FUSED = {
    ops.UNBOUNDED: schema.ActivationFunctionType.NONE,
    (0, math.inf): schema.ActivationFunctionType.RELU,
    (0, 6): schema.ActivationFunctionType.RELU6,
}


def write(graph: Graph, description: Description, path: Path) -> None:
    model = _Writer(graph, half=description.precision == "float16").file.model
    save_with_metadata(model, replace(description, ending=graph.ending), path)


class _Writer:
    def __init__(self, graph: Graph, half: bool) -> None:
        self.file, self._graph, self._half = Flatbuffer(), graph, half
        self._tensors: dict[str, int] = {}
        pixels = self.file.tensor("image", (1, *graph.input.shape), "uint8", scales=1)
        for node in graph:
            inputs = [self._tensors[name] for name in node.inputs] or [pixels]
            self._tensors[node.name] = self._emit(node, inputs)
        self._finish(
            pixels, add_ending(self.file, self._logits(graph.output), graph.classes, graph.ending)
        )

    def _emit(self, node: Node, inputs: list[int]) -> int:
        match op := node.op:
            case ops.Input() | ops.Convert():
                return self._apply("QUANTIZE" if node.quantization else "DEQUANTIZE", inputs, node)
            case ops.Conv():
                return self._bounded(self._convolve(node, op, inputs[0]), node, op.bounds)
            case ops.Add():
                options: Any = schema.AddOptionsT(_FUSED.get(op.bounds, 0))
                return self._bounded(self._apply("ADD", inputs, node, options), node, op.bounds)
            case ops.Mul():
                return self._apply("MUL", inputs, node, schema.MulOptionsT())
            case ops.Shift():
                return self._shift(node, op, inputs[0])
            case ops.Clamp() if node.quantization:
                return self._apply("QUANTIZE", inputs, node)
            case ops.Clamp():
                return self._clamp(inputs[0], node, op.bounds)
            case ops.Sigmoid():
                return self._apply("LOGISTIC", inputs, node)
            case ops.HardSwish() if node.quantization:
                return self._hard_swish(node, inputs[0])
            case ops.HardSwish():
                return self._apply("HARD_SWISH", inputs, node)
            case ops.GlobalMean():
                axes = self._integers(node, "axes", [1, 2])
                return self._apply("MEAN", [*inputs, axes], node, schema.ReducerOptionsT(True))
            case ops.ChannelMax():
                axes = self._integers(node, "axes", [3])
                return self._apply(
                    "REDUCE_MAX", [*inputs, axes], node, schema.ReducerOptionsT(True)
                )
            case ops.MaxPool():
                source, mode = self._pad(node, inputs[0], op.padding, op.kernel, op.stride)
                options = schema.Pool2DOptionsT(mode, *op.stride[::-1], *op.kernel[::-1])
                return self._apply("MAX_POOL_2D", [source], node, options)
            case ops.Concat():
                return self._apply("CONCATENATION", inputs, node, schema.ConcatenationOptionsT(3))
            case ops.Slice():
                start = self._integers(node, "start", [0, 0, 0, op.start])
                size = self._integers(node, "size", [1, *node.shape])
                return self._apply("SLICE", [*inputs, start, size], node, schema.SliceOptionsT())
            case ops.Select():
                raise ValueError(f"{node.name} should have been folded")
        assert_never(op)

    def _convolve(self, node: Node, conv: ops.Conv, source: int) -> int:
        kernel = conv.weight.shape[2:]
        reach = ((kernel[0] - 1) * conv.dilation[0] + 1, (kernel[1] - 1) * conv.dilation[1] + 1)
        source, mode = self._pad(node, source, conv.padding, reach, conv.stride)
        layout, axis = ((1, 2, 3, 0), 3) if conv.depthwise else ((0, 2, 3, 1), 0)
        if integer := conv.integer:
            incoming = self._graph[node.inputs[0]].quantization
            assert incoming
            weight = self.file.constant(
                f"{node.name}/weight",
                integer.weight.transpose(layout),
                scales=integer.scales,
                axis=axis,
            )
            bias_scales = integer.scales * np.float32(incoming.scale)
            bias = self.file.constant(f"{node.name}/bias", integer.bias, scales=bias_scales)
        else:
            weight = self._floats(f"{node.name}/weight", conv.weight.permute(layout))
            bias = self._floats(f"{node.name}/bias", conv.bias)

        options: Any = (
            schema.DepthwiseConv2DOptionsT() if conv.depthwise else schema.Conv2DOptionsT()
        )
        options.padding, options.fusedActivationFunction = mode, _FUSED.get(conv.bounds, 0)
        options.strideH, options.strideW = conv.stride
        options.dilationHFactor, options.dilationWFactor = conv.dilation
        if conv.depthwise:
            options.depthMultiplier = len(conv.weight) // conv.groups
            kind, version = "DEPTHWISE_CONV_2D", 1 if conv.dilation == (1, 1) else 2
        else:
            kind, version = "CONV_2D", 1 if conv.groups == 1 else 6
        return self.file.operator(kind, [source, weight, bias], self._value(node), options, version)

    def _pad(
        self,
        node: Node,
        source: int,
        padding: ops.Padding,
        reach: tuple[int, int],
        stride: tuple[int, int],
    ) -> tuple[int, int]:
        """The tensor to read and the padding mode."""
        incoming = self._graph[node.inputs[0]]
        same: list[int] = []
        for length, window, step in zip(incoming.shape, reach, stride, strict=False):
            total = max((math.ceil(length / step) - 1) * step + window - length, 0)
            same += [total // 2, total - total // 2]
        if not any(padding):
            return source, schema.Padding.VALID
        if padding == tuple(same):
            return source, schema.Padding.SAME

        return self._padded(node, source, padding), schema.Padding.VALID

    def _padded(self, node: Node, source: int, padding: ops.Padding) -> int:
        incoming = self._graph[node.inputs[0]]
        top, bottom, left, right = padding
        height, width, channels = incoming.shape
        shape = (1, height + top + bottom, width + left + right, channels)
        if isinstance(node.op, ops.Conv):
            # XNNPACK fuses this into the convolution.
            sides = self._integers(node, "sides", [[0, 0], [top, bottom], [left, right], [0, 0]])
            padded = self._value(incoming, f"{node.name}/padded", shape)
            return self.file.operator("PAD", [source, sides], padded)

        # Before a pool it really runs, and whole rows copy six times faster than positions.
        # The GPU delegate pads only tensors of four dimensions.
        rows = self._reshape(
            incoming, f"{node.name}/rows", source, (1, 1, height, width * channels)
        )
        ends = [left * channels, right * channels]
        sides = self._integers(node, "sides", [[0, 0], [0, 0], [top, bottom], ends])
        padded = self._value(
            incoming, f"{node.name}/padded_rows", (1, 1, shape[1], shape[2] * channels)
        )
        if incoming.op.bounds[0] == 0:
            self.file.operator("PAD", [rows, sides], padded)
        else:
            lowest = self._like(incoming, f"{node.name}/lowest", np.array([np.finfo("f").min]))
            self.file.operator("PADV2", [rows, sides, lowest], padded)
        return self._reshape(incoming, f"{node.name}/padded", padded, shape)

    def _reshape(self, like: Node, name: str, source: int, shape: tuple[int, ...]) -> int:
        lengths = self.file.constant(f"{name}/shape", np.array(shape, np.int32))
        return self.file.operator("RESHAPE", [source, lengths], self._value(like, name, shape))

    def _shift(self, node: Node, shift: ops.Shift, source: int) -> int:
        # One constant or a whole row of them: broadcasting three at a time is many times slower.
        row = np.tile(shift.offsets.numpy(), (1, 1, node.shape[1], 1))
        row, name = np.array(row.flat[0]) if np.ptp(row) == 0 else row, f"{node.name}/offsets"
        if node.quantization is None:
            return self._apply(
                "ADD", [source, self.file.constant(name, row)], node, schema.AddOptionsT()
            )
        offsets = self.file.constant(
            name, np.asarray(row + 127).astype(np.int8), scales=1, zero=127
        )
        shifted = self._apply("ADD", [source, offsets], node, schema.AddOptionsT())
        if row.ndim:
            return shifted
        # It changes nothing, but makes XNNPACK fuse the pair to a table, at a third of the cost.
        return self.file.operator("QUANTIZE", [shifted], self._value(node, f"{node.name}/table"))

    def _hard_swish(self, node: Node, x: int) -> int:
        """XNNPACK refuses an int8 HARD_SWISH, but takes these three and fuses them to one table."""
        gate = x
        steps = ("ADD", schema.AddOptionsT(), 3, 6), ("MUL", schema.MulOptionsT(), 1 / 6, 1)
        for kind, options, operand, top in steps:
            name = f"{node.name}/{kind.lower()}"
            constant = self.file.constant(
                f"{name}_by", np.array(127, np.int8), scales=operand / 127
            )
            output = self.file.tensor(name, (1, *node.shape), "int8", top / 255, -128)
            gate = self.file.operator(kind, [gate, constant], output, options)
        return self._apply("MUL", [x, gate], node, schema.MulOptionsT())

    def _bounded(self, tensor: int, node: Node, bounds: ops.Bounds) -> int:
        return (
            tensor if node.quantization or bounds in _FUSED else self._clamp(tensor, node, bounds)
        )

    def _clamp(self, tensor: int, node: Node, bounds: ops.Bounds) -> int:
        for kind, limit in zip(("MAXIMUM", "MINIMUM"), bounds, strict=True):
            if math.isfinite(limit):
                constant = self._like(node, f"{node.name}/{kind.lower()}_limit", np.array([limit]))
                output = self._value(node, f"{node.name}/{kind.lower()}")
                tensor = self.file.operator(kind, [tensor, constant], output)
        return tensor

    def _logits(self, last: Node) -> int:
        shape = (1, last.shape[2])
        logits = self._reshape(last, "logits", self._tensors[last.name], shape)
        if last.quantization:
            real = self.file.tensor("float_logits", shape, "float32")
            logits = self.file.operator("DEQUANTIZE", [logits], real)
        return logits

    def _finish(self, pixels: int, probabilities: int) -> None:
        self.file.subgraph.inputs, self.file.subgraph.outputs = [pixels], [probabilities]
        inputs = [schema.TensorMapT("image", pixels)]
        outputs = [schema.TensorMapT("probabilities", probabilities)]
        self.file.model.signatureDefs = [schema.SignatureDefT(inputs, outputs, "serving_default")]

    def _apply(self, kind: str, inputs: list[int], node: Node, options: Any = None) -> int:
        return self.file.operator(kind, inputs, self._value(node), options)

    def _value(self, node: Node, name: str = "", shape: tuple[int, ...] = ()) -> int:
        """A new tensor of the node's type."""
        name, shape = name or node.name, shape or (1, *node.shape)
        if quantization := node.quantization:
            return self.file.tensor(name, shape, "int8", quantization.scale, quantization.zero)
        return self.file.tensor(name, shape, "float32")

    def _like(self, node: Node, name: str, values: NDArray[Any]) -> int:
        """A constant of the node's type."""
        if not (q := node.quantization):
            return self.file.constant(name, values.astype(np.float32))
        stored = np.round(values.clip(q.low, q.high) / q.scale + q.zero).astype(np.int8)
        return self.file.constant(name, stored, scales=q.scale, zero=q.zero)

    def _integers(self, node: Node, role: str, values: Any) -> int:
        return self.file.constant(f"{node.name}/{role}", np.array(values, np.int32))

    def _floats(self, name: str, values: torch.Tensor) -> int:
        if not self._half:
            return self.file.constant(name, values.numpy())
        stored = self.file.constant(f"{name}/float16", values.half().numpy())
        widened = self.file.tensor(name, values.shape, "float32")
        return self.file.operator("DEQUANTIZE", [stored], widened, version=3)
