"""Channel equalisation: amplify quiet channels until they fill their tensor's int8 range.

A gain on one convolution's output channel passes unchanged through ReLU, pooling, addition,
concatenation and multiplication by a gate, and the next convolution divides it out. It costs
nothing at run time. Under ReLU6 it is exact until a channel outgrows the range that it was given.
"""

import math
from dataclasses import replace

import torch

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node
from mobileflower.graph.passes.fold_scales import per_weight
from mobileflower.quantize.observing import Observations

# Unseen photos drive a channel further than the calibration photos did.
_HEADROOM = 1.1
_FLOOR = 0.25
_LARGEST_GAIN = 64.0
# The largest channel is taken softly, as a norm of this power, which also leaves quiet ones room.
_POWER = 4
_ROUNDS = 12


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
    is_gate = isinstance(first.op, ops.Sigmoid) or first.op.bounds == (0, 1)
    return int(is_gate or first.shape != product.shape)


def _gains(graph: Graph, seen: Observations) -> dict[str, torch.Tensor]:
    """Minimise the sum, over values, of (largest channel)² × Σ importance / gain²."""
    strands, count = _strands(graph)
    nodes = [n for n in graph if n.inputs and not n.op.picks]
    strand = torch.cat([strands[node.name] for node in nodes])
    value = torch.arange(len(nodes)).repeat_interleave(torch.tensor([n.shape[2] for n in nodes]))
    importance = torch.cat([seen[node.name].importance for node in nodes]).double() + 1e-30
    reach, allowed = map(torch.cat, zip(*(_reach(node, seen) for node in nodes), strict=True))
    limits = (
        torch.full((count,), _LARGEST_GAIN).double().scatter_reduce_(0, strand, allowed, "amin")
    )
    limits[0] = 1

    gains = torch.ones(count).double()
    for _ in range(_ROUNDS):
        gain = gains[strand]
        largest = value.bincount((gain * reach) ** _POWER)[value] ** (1 / _POWER)
        noise = value.bincount(importance / gain**2)[value]
        pull = strand.bincount(largest**2 * importance, count)
        push = strand.bincount(noise * largest**2 * (reach / largest) ** _POWER, count)
        gains = (pull / push).nan_to_num(1).pow(1 / (_POWER + 2)).minimum(limits).clamp(min=1)
    return {name: gains[channels].float() for name, channels in strands.items()}


def _reach(node: Node, seen: Observations) -> tuple[torch.Tensor, torch.Tensor]:
    """How far each channel strays from zero, and the gain that would take it to its bounds."""
    troughs, peaks = seen[node.name].troughs.amin(0), seen[node.name].peaks.amax(0)
    reach = torch.maximum(peaks, -troughs).double()
    reach = reach.clamp(min=_FLOOR * reach.median() + 1e-12)
    low, high = node.op.bounds
    return reach, min(high or math.inf, -low or math.inf) / (reach * _HEADROOM)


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
            case _ if op.passes_gain:
                strand = inputs[0]
            case _:
                for each in inputs:
                    join(each, 0)
        strands[node.name] = strand
    join(strands[graph.output.name], 0)
    return {name: merged[strand] for name, strand in strands.items()}, count
