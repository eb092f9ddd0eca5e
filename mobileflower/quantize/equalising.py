"""Channel equalisation: amplify quiet channels until they fill their tensor's int8 range.

A gain on one convolution's output channel passes unchanged through ReLU, pooling, addition,
concatenation and multiplication by a gate, and the next convolution divides it out. It costs
nothing at run time. Under ReLU6 it is exact until a channel outgrows the range that it was given.
"""

from dataclasses import replace

import torch

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node
from mobileflower.graph.passes.fold_scales import per_weight
from mobileflower.quantize.observing import Observations

# Unseen photos drive a channel further than the calibration photos did.
_HEADROOM = 1.25
_STRENGTH = 0.75
_LARGEST_GAIN = 32


def equalise(graph: Graph, seen: Observations) -> tuple[Graph, Observations]:
    gains = _gains(graph, seen)
    rescaled = []
    for node in graph:
        if isinstance(conv := node.op, ops.Conv):
            gain, incoming = gains[node.name], gains[node.inputs[0]]
            weight = conv.weight * gain.view(-1, 1, 1, 1) / per_weight(conv, incoming)
            rescaled.append(replace(node, op=replace(conv, weight=weight, bias=conv.bias * gain)))
    moved = {
        name: observed.mapped(gains[name]) if (gains[name] > 1).any() else observed
        for name, observed in seen.items()
    }
    return graph.with_nodes(rescaled), moved


def carrier(graph: Graph, product: Node) -> int:
    """Which of a product's two inputs is the signal rather than the gate."""
    first = graph[product.inputs[0]]
    is_gate = isinstance(first.op, ops.Sigmoid) or getattr(first.op, "bounds", None) == (0, 1)
    return int(is_gate or first.shape != product.shape)


def _gains(graph: Graph, seen: Observations) -> dict[str, torch.Tensor]:
    strands, count = _strands(graph)
    usage = torch.zeros(count)
    for node in graph:
        if node.name in seen and not isinstance(node.op, ops.SHARE_QUANTIZATION):
            observed = seen[node.name]
            reach = torch.maximum(observed.peaks.amax(0), -observed.troughs.amin(0))
            usage.scatter_reduce_(0, strands[node.name], reach / (reach.max() + 1e-30), "amax")
    gains = (usage * _HEADROOM).pow(-_STRENGTH).clamp(1, _LARGEST_GAIN)
    gains[0] = 1
    return {name: gains[strand] for name, strand in strands.items()}


def _strands(graph: Graph) -> tuple[dict[str, torch.Tensor], int]:
    """Number the channels so that those that must share a gain match. Number 0 can't have one."""
    count = 1 + sum(node.shape[2] for node in graph)
    merged = torch.arange(count)
    strands: dict[str, torch.Tensor] = {}
    fresh = 1

    def join(a: torch.Tensor, b: torch.Tensor | int) -> None:
        a, b = torch.broadcast_tensors(a, torch.as_tensor(b))
        while not torch.equal(merged[a], merged[b]):
            pair = torch.stack([merged[a], merged[b]])
            lower = torch.arange(count).scatter_reduce_(0, pair.amax(0), pair.amin(0), "amin")
            merged.copy_(lower[merged])

    for node in graph:
        inputs = [strands[name] for name in node.inputs]
        strand = torch.zeros(node.shape[2], dtype=torch.int64)
        match op := node.op:
            case ops.Conv():
                strand, fresh = fresh + torch.arange(len(strand)), fresh + len(strand)
            case ops.Add():
                join(*inputs)
                strand = max(inputs, key=len)
            case ops.Mul():
                signal = carrier(graph, node)
                join(inputs[1 - signal], 0)
                strand = inputs[signal].expand(len(strand))
            case ops.Concat():
                strand = torch.cat(inputs)
            case ops.Slice():
                strand = inputs[0][op.start : op.stop]
            case ops.Clamp() | ops.GlobalMean() | ops.MaxPool():
                strand = inputs[0]
            case _ if inputs:
                join(inputs[0], 0)
        strands[node.name] = strand
    join(strands[graph.output.name], 0)
    return {name: merged[strand] for name, strand in strands.items()}, count
