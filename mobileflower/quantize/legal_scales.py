"""Widening the scales of near-empty values, because XNNPACK refuses extreme ratios of scales."""

import math
from dataclasses import replace

import numpy as np

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node
from mobileflower.quantize.ranges import Ranges, sharing_sets

# Inside XNNPACK's limits, which are 256 on one side and 256 to 65,536 on the other.
_FINER = 64
_COARSER = {ops.Add: 512, ops.Mul: 2**15, ops.GlobalMean: 128, ops.Clamp: 128}
_SWEEPS = 4


def legalise(graph: Graph, ranges: Ranges) -> Ranges:
    together = {node.name: nodes for nodes in sharing_sets(graph).values() for node in nodes}
    scales = {name: chosen.quantization.scale for name, chosen in ranges.items()}

    def widen(node: Node, least: float) -> None:
        if scales[node.name] < least and not isinstance(node.op, ops.Sigmoid | ops.Input):
            scales.update((member.name, float(np.float32(least))) for member in together[node.name])

    for _ in range(_SWEEPS):
        for node in graph:
            incoming = [scales[name] for name in node.inputs]
            if isinstance(node.op, ops.Conv):
                widen(node, incoming[0] * node.op.weight.abs().max().item() / 127 / _FINER)
            elif isinstance(node.op, ops.Mul):
                widen(node, math.prod(incoming) / _FINER)
                widen(graph[node.inputs[0]], scales[node.name] / incoming[1] / _COARSER[ops.Mul])
            elif type(node.op) in _COARSER:
                widen(node, max(incoming) / _FINER)
                for name in node.inputs:
                    widen(graph[name], scales[node.name] / _COARSER[type(node.op)])
    return {
        name: replace(chosen, quantization=replace(chosen.quantization, scale=scales[name]))
        for name, chosen in ranges.items()
    }
