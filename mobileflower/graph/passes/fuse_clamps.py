"""Fuse ReLU and its kin into the operation before them.

Conv ─► Clamp(0, 6)   becomes   Conv(bounds=(0, 6))
"""

from dataclasses import replace

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph


def fuse_clamps(graph: Graph) -> Graph:
    bounded, fused = [], {}
    for node in graph:
        if not isinstance(node.op, ops.Clamp) or len(graph.readers[node.inputs[0]]) > 1:
            continue
        source = graph[node.inputs[0]]
        if isinstance(source.op, ops.Conv | ops.Add) and source.op.bounds == ops.UNBOUNDED:
            bounded.append(replace(source, op=replace(source.op, bounds=node.op.bounds)))
            fused[node.name] = source.name
    return graph.with_nodes(bounded).bypassing(fused)
