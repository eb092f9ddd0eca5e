"""Widening the scales of near-empty values, because back ends refuse extreme ratios of scales."""

import math
from dataclasses import replace

import numpy as np

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node
from mobileflower.quantize.ranges.choosing import Ranges, sharing_sets

_SWEEPS = 4


def legalise(graph: Graph, ranges: Ranges) -> Ranges:
    finer, coarser = graph.backend.finer, graph.backend.coarser
    together = {node.name: nodes for nodes in sharing_sets(graph).values() for node in nodes}
    scales = {name: chosen.quantization.scale for name, chosen in ranges.items()}

    def widen(node: Node, least: float) -> None:
        if scales[node.name] < least and not node.op.fixed_range:
            scales.update((member.name, float(np.float32(least))) for member in together[node.name])

    for _ in range(_SWEEPS):
        for node in graph:
            incoming = [scales[name] for name in node.inputs]
            if isinstance(node.op, ops.Conv):
                widen(node, incoming[0] * node.op.weight.abs().max().item() / 127 / finer)
            elif isinstance(node.op, ops.Mul):
                widen(node, math.prod(incoming) / finer)
                widen(graph[node.inputs[0]], scales[node.name] / incoming[1] / coarser[ops.Mul])
            elif type(node.op) in coarser:
                widen(node, max(incoming) / finer)
                for name in node.inputs:
                    widen(graph[name], scales[node.name] / coarser[type(node.op)])
    return {
        name: replace(chosen, quantization=replace(chosen.quantization, scale=scales[name]))
        for name, chosen in ranges.items()
    }
