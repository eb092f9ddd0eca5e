"""Split long concatenations, since a back end takes only so many inputs to one.

Concat(a, b, c, d, e)   becomes   Concat(Concat(a, b), c, d, e), copying the narrowest run twice
"""

from dataclasses import replace

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node


def limit_concats(graph: Graph) -> Graph:
    nodes: dict[str, Node] = {}
    most = graph.backend.most_concatenated
    for node in graph:
        parts = [nodes[name] for name in node.inputs]
        while isinstance(node.op, ops.Concat) and len(parts) > most:
            count = min(most, len(parts) - most + 1)
            widths = [part.shape[2] for part in parts]
            width, start = min(
                (sum(widths[s : s + count]), s) for s in range(len(parts) - count + 1)
            )
            inputs = tuple(part.name for part in parts[start : start + count])
            name = f"{node.name}/joined{len(parts)}"
            nodes[name] = replace(node, name=name, inputs=inputs, shape=(*node.shape[:2], width))
            parts[start : start + count] = [nodes[name]]
        nodes[node.name] = replace(node, inputs=tuple(part.name for part in parts))
    return graph.rebuilt(nodes.values())
