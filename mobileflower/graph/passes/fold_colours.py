"""Fold a change of colours, to BGR or to grey, into the convolutions that read it.

    Shift ─► Conv(1x1, 3 to 1) ─► Conv       becomes       Shift ─► Conv

W (M x) = (W M) x, and zero padding stays zero. Left apart, it would run at every pixel.
"""

from dataclasses import replace

import torch

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node


def fold_colours(graph: Graph) -> Graph:
    for node in graph:
        readers = graph.readers[node.name]
        convs = [r.op for r in readers if isinstance(r.op, ops.Conv) and r.op.groups == 1]
        if 0 < len(convs) == len(readers) and (mix := _mix(graph, node)) is not None:
            folded = [
                replace(r, op=replace(c, weight=torch.einsum("omhw,mi->oihw", c.weight, mix)))
                for r, c in zip(readers, convs, strict=True)
            ]
            return fold_colours(graph.with_nodes(folded).bypassing({node.name: node.inputs[0]}))
    return graph


def _mix(graph: Graph, node: Node) -> torch.Tensor | None:
    """`[outputs, 3]`, if the node only mixes the photo's colours."""
    if not node.inputs or not isinstance(graph[node.inputs[0]].op, ops.Shift):
        return None
    match op := node.op:
        case ops.Select():
            return torch.eye(3)[list(op.channels)]
        case ops.Conv(stride=(1, 1), padding=(0, 0, 0, 0), bounds=ops.UNBOUNDED):
            if op.weight.shape[1:] == (3, 1, 1) and not op.bias.any():
                return op.weight.flatten(1)
    return None
