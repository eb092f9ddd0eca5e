"""Fold per-channel scales (BatchNorm, normalisation, hard-sigmoid's slope) into convolutions.

Behind a convolution:  s * (W x + b) + t  =  (s W) x + (s b + t)
In front of one:       W (s x + t) + b    =  (W s) x + (W t + b), unless t would leak into padding
"""

from dataclasses import replace

import torch

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node


def fold_scales(graph: Graph) -> Graph:
    return _fold_forward(_fold_backward(graph))


def per_weight(conv: ops.Conv, values: torch.Tensor) -> torch.Tensor:
    """One value for each input channel, arranged to broadcast against `conv.weight`."""
    rows = values.view(conv.groups, -1).repeat_interleave(len(conv.weight) // conv.groups, 0)
    return rows[:, :, None, None]


def _scaling(node: Node) -> ops.Conv | None:
    op = node.op
    if not isinstance(op, ops.Conv) or op.weight.shape != (op.groups, 1, 1, 1):
        return None
    return op if op.stride == (1, 1) and not any(op.padding) else None


def _fold_backward(graph: Graph) -> Graph:
    nodes = {node.name: node for node in graph}
    folded: dict[str, str] = {}
    for node in graph:
        if not (scaling := _scaling(node)) or len(graph.readers[node.inputs[0]]) > 1:
            continue
        source = nodes[folded.get(node.inputs[0], node.inputs[0])]
        if isinstance(conv := source.op, ops.Conv):
            bias = conv.bias * scaling.weight.flatten() + scaling.bias
            merged = replace(conv, weight=conv.weight * scaling.weight, bias=bias)
            nodes[source.name], folded[node.name] = replace(source, op=merged), source.name
    return graph.rebuilt(nodes.values()).bypassing(folded)


def _fold_forward(graph: Graph) -> Graph:
    nodes = {node.name: node for node in graph}
    folded: dict[str, str] = {}
    for name, readers in graph.readers.items():
        if not (scaling := _scaling(nodes[name])) or not readers:
            continue
        shifts = bool(scaling.bias.any())
        convs = {
            reader.name: reader.op
            for reader in readers
            if isinstance(reader.op, ops.Conv) and not (shifts and any(reader.op.padding))
        }
        if len(convs) < len(readers):
            continue
        for reader, conv in convs.items():
            bias = conv.bias + (conv.weight * per_weight(conv, scaling.bias)).sum((1, 2, 3))
            weight = conv.weight * per_weight(conv, scaling.weight.flatten())
            nodes[reader] = replace(nodes[reader], op=replace(conv, weight=weight, bias=bias))
        folded[name] = nodes[name].inputs[0]
    return graph.rebuilt(nodes.values()).bypassing(folded)
