"""A rough count of the ARM instructions that a graph takes, for weighing accuracy against cost."""

import math

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node

# For XNNPACK's int8 dot-product kernels: per multiply-add, and per output.
_DENSE, _DEPTHWISE, _REQUANTISE = 0.1, 0.4, 1.1
_TABLE, _ARITHMETIC, _COPY = 0.6, 1.8, 0.3
_FLOAT_FACTOR = 2.5


def instructions(graph: Graph) -> float:
    """A graph without any quantization is costed as if it were all int8."""
    mixed = graph.input.quantization is not None
    return sum(
        node_instructions(graph, node) * (_FLOAT_FACTOR if mixed and not node.quantization else 1)
        for node in graph
    )


def added_cost(before: Graph, after: Graph) -> float:
    return instructions(after) / instructions(before) - 1


def node_instructions(graph: Graph, node: Node) -> float:
    outputs = math.prod(node.shape)
    match op := node.op:
        case ops.Conv():
            each = _DEPTHWISE if op.depthwise else _DENSE
            return outputs * (_REQUANTISE + op.weight[0].numel() * each)
        case ops.Mul() if graph[node.inputs[1]].inputs == node.inputs[:1]:
            return 0  # SiLU's product shares its sigmoid's table.
        case ops.Mul() | ops.Add():
            return product_instructions(node)
        case ops.Concat() | ops.Slice():
            return outputs * _COPY
    return outputs * _TABLE


def product_instructions(node: Node) -> float:
    """For one more multiplication of the node's whole output."""
    return math.prod(node.shape) * _ARITHMETIC
