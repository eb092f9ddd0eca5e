"""Running a graph in PyTorch. Values are channels-last `[N, C, H, W]` tensors of real numbers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch.nn import functional

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node, Quantization


def run(graph: Graph, pixels: NDArray[Any]) -> torch.Tensor:
    """`[N, classes]` logits for raw `[N, H, W, 3]` pixels, with any int8 rounding simulated."""
    return output_of(graph, as_input(pixels), simulate).flatten(1)


def as_input(pixels: NDArray[Any]) -> torch.Tensor:
    return torch.tensor(pixels).float().permute(0, 3, 1, 2)


def output_of[Value](
    graph: Graph, first: Value, step: Callable[[Node, Sequence[Value]], Value]
) -> Value:
    """Apply `step` to each node and its inputs, keeping only the values that are still needed."""
    live = {graph.input.name: first}
    for node in graph:
        if node.inputs:
            live[node.name] = step(node, [live[name] for name in node.inputs])
        for name in set(node.inputs):
            if graph.readers[name][-1] is node:
                del live[name]
    return live[graph.output.name]


def simulate(node: Node, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    value = compute(node, inputs)
    if node.quantization is None or isinstance(node.op, ops.SHARE_QUANTIZATION):
        return value
    return round_(value, node.quantization)


def round_(value: torch.Tensor, quantization: Quantization) -> torch.Tensor:
    """Move `value`, in place, to the nearest numbers that int8 can hold."""
    scale, zero = quantization.scale, quantization.zero
    return value.mul_(1 / scale).round_().clamp_(-128 - zero, 127 - zero).mul_(scale)


def compute(node: Node, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    """The node's exact output. Only operations that share quantization may return a view."""
    x = inputs[0]
    match op := node.op:
        case ops.Conv():
            return bound_(convolve(op, x), op.bounds)
        case ops.Add():
            return bound_(x + inputs[1], op.bounds)
        case ops.Mul():
            return x * inputs[1]
        case ops.Shift():
            return x + op.offsets.view(1, -1, 1, 1)
        case ops.Clamp():
            return x.clamp(*op.bounds)
        case ops.Sigmoid():
            return x.sigmoid()
        case ops.HardSwish():
            return functional.hardswish(x)
        case ops.GlobalMean():
            return x.mean((2, 3), keepdim=True)
        case ops.MaxPool():
            return functional.max_pool2d(pad(x, op.padding, -math.inf), op.kernel, op.stride)
        case ops.ChannelMax():
            return x.amax(1, keepdim=True)
        case ops.Concat():
            return torch.cat([part.permute(0, 2, 3, 1) for part in inputs], 3).permute(0, 3, 1, 2)
        case ops.Slice():
            return x[:, op.start : op.stop]
        case ops.Select():
            return x[:, list(op.channels)]
        case ops.Input() | ops.Quantize() | ops.Dequantize():
            return x.clone()


def convolve(conv: ops.Conv, x: torch.Tensor) -> torch.Tensor:
    """The convolution before its bounds."""
    top, bottom, left, right = conv.padding
    if (top, left) != (bottom, right):
        x, top, left = pad(x, conv.padding), 0, 0
    return functional.conv2d(
        x, conv.weight, conv.bias, conv.stride, (top, left), conv.dilation, conv.groups
    )


def bound_(value: torch.Tensor, bounds: ops.Bounds) -> torch.Tensor:
    return value if bounds == ops.UNBOUNDED else functional.hardtanh_(value, *bounds)


def pad(x: torch.Tensor, padding: ops.Padding, fill: float = 0) -> torch.Tensor:
    top, bottom, left, right = padding
    return functional.pad(x, (left, right, top, bottom), value=fill) if any(padding) else x
