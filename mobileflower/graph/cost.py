"""An estimate of what a graph costs on its back end, for weighing accuracy against cost."""

import math

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node


def total_cost(graph: Graph) -> float:
    """A graph without any quantization is costed as if it were all int8."""
    in_float = graph.backend.float_factor if graph.input.quantization else 1
    return sum(node_cost(graph, node) * (1 if node.quantization else in_float) for node in graph)


def added_cost(before: Graph, after: Graph) -> str:
    """In words, for the report."""
    return f"about {total_cost(after) / total_cost(before) - 1:.0%} more {after.backend.unit}"


def node_cost(graph: Graph, node: Node) -> float:
    prices, outputs = graph.backend, math.prod(node.shape)
    match op := node.op:
        case ops.Conv():
            each = prices.depthwise if op.depthwise else prices.dense
            return outputs * (prices.requantise + op.weight[0].numel() * each)
        case ops.Mul() if graph[node.inputs[1]].inputs == node.inputs[:1]:
            return 0  # SiLU's product shares its sigmoid's table.
    return outputs * prices.work[op.work]
