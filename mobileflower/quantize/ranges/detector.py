"""Ranges for the layers behind an open ending's last logit, which calibration can't give.

Calibration photos show the model's own classes. They raise no doubt, and reach other values than
the photos that must be turned away.
"""

import math
from dataclasses import replace

import torch

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node
from mobileflower.quantize.observing import Observations
from mobileflower.quantize.ranges.choosing import Ranges, sharing_sets, spanning

_HEADROOM = 1.25


def detector_nodes(graph: Graph) -> list[Node]:
    """Those that no class's logit depends on."""
    if graph.ending != "open" or not isinstance(graph.output.op, ops.Concat):
        return []
    classes = {node.name for node in graph.ending_at(graph.output.inputs[0])}
    return [node for node in graph if node.name not in classes and node is not graph.output]


def with_full_doubts(graph: Graph, seen: Observations) -> Observations:
    """As if each doubt had reached its bound, so that equalising leaves it alone."""
    seen = dict(seen)
    for node in detector_nodes(graph):
        if math.isfinite(top := node.op.bounds[1]):
            peaks = torch.full_like(seen[node.name].peaks, top)
            seen[node.name] = replace(seen[node.name], peaks=peaks)
    return seen


def unclipped(graph: Graph, seen: Observations, ranges: Ranges) -> Ranges:
    """Clipping one sum of squares and not the other would change the verdict."""
    ranges = dict(ranges)
    together = {node.name: nodes for nodes in sharing_sets(graph).values() for node in nodes}
    settled = set()
    for node in detector_nodes(graph):
        if node.op.picks or graph.output in together[node.name]:
            continue
        if isinstance(node.op, ops.Mul):
            source = ranges[node.inputs[0]].quantization
            low, high = 0.0, max(source.high, -source.low) ** 2
        elif node.op.bounds != ops.UNBOUNDED:
            low, high = node.op.bounds
        else:
            high = _HEADROOM * seen[node.name].peaks.abs().max().item()
            low = -high
        if node.name in settled:
            high = max(high, ranges[node.name].quantization.high)
        for member in together[node.name]:
            ranges[member.name] = replace(ranges[member.name], quantization=spanning(low, high))
            settled.add(member.name)
    return ranges
