"""The graph's operations as XNNPACK's. Its values are channels-last too, so nothing is moved."""

from collections.abc import Sequence
from typing import assert_never

import numpy as np

from mobileflower.formats.executorch.xnnpack_builder import Subgraph
from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node
from mobileflower.graph.ops import Quantization

_KEEP_DIMS = 0x40
_UNARY = {ops.Sigmoid: "Sigmoid", ops.HardSwish: "Hardswish"}


def xnnpack_subgraph(graph: Graph, half: bool) -> Subgraph:
    return _Writer(graph, half).file


class _Writer:
    def __init__(self, graph: Graph, half: bool) -> None:
        self._graph, self._half = graph, half
        self.file = Subgraph((1, *graph.input.shape), graph.classes)
        values: dict[str, int] = {}
        for node in graph:
            inputs = [values[name] for name in node.inputs] or [self.file.pixels]
            values[node.name] = self._emit(node, inputs)
        self._end(graph.output, values[graph.output.name])

    def _emit(self, node: Node, inputs: list[int]) -> int:
        x, emit = inputs[0], self.file.node
        match op := node.op:
            case ops.Input() | ops.Convert():
                return emit("Convert", self._value(node), input_id=x)
            case ops.Conv():
                return self._convolve(node, op, x)
            case ops.Add():
                return self._combine("Add", node, x, inputs[1], op.bounds)
            case ops.Mul():
                return self._combine("Multiply", node, x, inputs[1])
            case ops.Shift():
                return self._combine("Add", node, x, self._offsets(node, op))
            case ops.Clamp() if node.quantization:
                return emit("Convert", self._value(node), input_id=x)
            case ops.Clamp():
                return emit("Clamp", self._value(node), op.bounds, input_id=x)
            case ops.Sigmoid() | ops.HardSwish():
                return emit(_UNARY[type(op)], self._value(node), input_id=x)
            case ops.GlobalMean():
                return emit("GlobalAvgPooling2d", self._value(node), input_id=x, flags=_KEEP_DIMS)
            case ops.MaxPool():
                return self._max_pool(x, self._value(node), op)
            case ops.ChannelMax():
                return self._channel_max(node, x)
            case ops.Concat() if len(inputs) == 1:
                return x
            case ops.Concat():
                parts = {f"input{number}_id": value for number, value in enumerate(inputs, 1)}
                return emit(f"Concatenate{len(inputs)}", self._value(node), axis=3, **parts)
            case ops.Slice():
                window = {"offsets": [0, 0, 0, op.start], "sizes": [1, *node.shape]}
                return emit("StaticSlice", self._value(node), input_id=x, num_dims=4, **window)
            case ops.Select():
                raise ValueError(f"{node.name} should have been folded")
        assert_never(op)

    def _convolve(self, node: Node, conv: ops.Conv, source: int) -> int:
        layout, axis = ((1, 2, 3, 0), 3) if conv.depthwise else ((0, 2, 3, 1), 0)
        incoming, store = self._graph[node.inputs[0]].quantization, self.file.weights
        geometry = conv.weight.shape, conv.stride, conv.padding, conv.dilation, conv.groups
        layer = incoming, node.quantization, node.shape, geometry, conv.bounds
        if integer := conv.integer:
            assert incoming
            weight = store(integer.weight.transpose(layout), layer, integer.scales, axis)
            bias = store(integer.bias, layer, integer.scales * np.float32(incoming.scale), 0)
        else:
            stored = np.float16 if self._half else np.float32
            weight = store(conv.weight.permute(layout).numpy().astype(stored), layer, None, axis)
            bias = store(conv.bias.numpy().astype(stored), layer, None, 0)
        outputs, inputs, height, width = conv.weight.shape
        return self.file.node(
            "DepthwiseConv2d" if conv.depthwise else "Conv2d",
            self._value(node),
            _float_bounds(node, conv.bounds),
            input1_id=source,
            filter_id=weight,
            bias_id=bias,
            groups=conv.groups,
            group_input_channels=inputs,
            group_output_channels=outputs // conv.groups,
            **_sides(conv.padding),
            **_pairs(kernel=(height, width), subsampling=conv.stride, dilation=conv.dilation),
        )

    def _combine(
        self, kind: str, node: Node, a: int, b: int, bounds: ops.Bounds = ops.UNBOUNDED
    ) -> int:
        bounds = _float_bounds(node, bounds)
        return self.file.node(kind, self._value(node), bounds, input1_id=a, input2_id=b)

    def _offsets(self, node: Node, shift: ops.Shift) -> int:
        offsets = shift.offsets.numpy()
        # One number joins the input's lookup table. Otherwise a whole row of constants:
        # broadcasting three at a time costs far more.
        row = offsets[:1] if np.ptp(offsets) == 0 else np.tile(offsets, (1, 1, node.shape[1], 1))
        if node.quantization is None:
            return self.file.operand(row)
        return self.file.operand((row + 127).astype(np.int8), Quantization(1, 127))

    def _max_pool(self, source: int, output: int, pool: ops.MaxPool) -> int:
        window = _pairs(pooling=pool.kernel, stride=pool.stride, dilation=(1, 1))
        return self.file.node(
            "MaxPooling2d", output, input_id=source, **window, **_sides(pool.padding)
        )

    def _channel_max(self, node: Node, source: int) -> int:
        """The schema has no such reduction, so turn channels into rows and pool those."""
        height, width, channels = self._graph[node.inputs[0]].shape
        if channels == 1:
            return source
        flat = self._reshape(node, source, (1, height * width, 1, channels))
        turned = self._value(node, (1, channels, 1, height * width))
        self.file.node("StaticTranspose", turned, input_id=flat, num_dims=4, perm=[0, 3, 2, 1])
        peaks = self._value(node, (1, 1, 1, height * width))
        self._max_pool(turned, peaks, ops.MaxPool((channels, 1), (1, 1)))
        return self._reshape(node, peaks, (1, *node.shape))

    def _end(self, last: Node, logits: int) -> None:
        shape = (1, last.shape[2])
        logits = self._reshape(last, logits, shape)
        if last.quantization:
            logits = self.file.node("Convert", self.file.value(shape, None), input_id=logits)
        emit, classes, output = self.file.node, self._graph.classes, self.file.probabilities

        def through(kind: str, start: int, length: int) -> int:
            part, result = (self.file.value((1, length), None) for _ in range(2))
            window = {"offsets": [0, start], "sizes": [1, length]}
            emit("StaticSlice", part, input_id=logits, num_dims=2, **window)
            return emit(kind, result, input_id=part)

        if self._graph.ending == "open":
            shares, known = through("Softmax", 0, classes), through("Sigmoid", classes, 1)
            emit("Multiply", output, input1_id=shares, input2_id=known)
        else:
            emit(self._graph.ending.title(), output, input_id=logits)

    def _reshape(self, node: Node, source: int, shape: Sequence[int]) -> int:
        fields = {"num_dims": len(shape), "new_shape": list(shape)}
        return self.file.node("StaticReshape", self._value(node, shape), input_id=source, **fields)

    def _value(self, node: Node, shape: Sequence[int] = ()) -> int:
        """A new value of the node's type."""
        return self.file.value(shape or (1, *node.shape), node.quantization)


def _float_bounds(node: Node, bounds: ops.Bounds) -> ops.Bounds:
    """An int8 output is clamped by its own range."""
    return ops.UNBOUNDED if node.quantization else bounds


def _sides(padding: ops.Padding) -> dict[str, int]:
    names = ("padding_top", "padding_bottom", "padding_left", "padding_right")
    return dict(zip(names, padding, strict=True))


def _pairs(**pairs: Sequence[int]) -> dict[str, int]:
    return {
        f"{name}_{axis}": length
        for name, pair in pairs.items()
        for axis, length in zip(("height", "width"), pair, strict=True)
    }
