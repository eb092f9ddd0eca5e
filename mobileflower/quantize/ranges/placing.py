"""Putting the chosen ranges on the graph, with conversions around any node kept in float."""

from collections.abc import Collection
from dataclasses import replace

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node
from mobileflower.quantize.ranges.choosing import Ranges


def place_ranges(graph: Graph, ranges: Ranges, in_float: Collection[str] = ()) -> Graph:
    nodes: dict[str, Node] = {}

    def converted(name: str, to_float: bool) -> str:
        if (name in in_float) == to_float:
            return name
        op, suffix = ops.Convert(), "float" if to_float else "int8"
        quantization = None if to_float else ranges[name].quantization
        made = replace(graph[name], name=f"{name}/{suffix}", op=op, inputs=(name,))
        return nodes.setdefault(made.name, replace(made, quantization=quantization)).name

    for node in graph:
        inputs = tuple(converted(name, node.name in in_float) for name in node.inputs)
        quantization = None if node.name in in_float else ranges[node.name].quantization
        nodes[node.name] = replace(node, inputs=inputs, quantization=quantization)
    return graph.rebuilt(nodes.values())


def separate_unlike_inputs(graph: Graph) -> Graph:
    """A concatenation's inputs share a range, which can't then stand in for differing clamps."""
    limits: dict[str, ops.Bounds | None] = {}
    nodes: list[Node] = []
    for node in graph:
        incoming = [limits[name] for name in node.inputs]
        if isinstance(node.op, ops.Concat) and (None in incoming or len(set(incoming)) > 1):
            inputs = list(node.inputs)
            for index, name in enumerate(node.inputs):
                if limits[name] != ops.UNBOUNDED:
                    inputs[index], copy = f"{node.name}/input{index}", ops.Clamp(ops.UNBOUNDED)
                    nodes.append(Node(inputs[index], copy, (name,), graph[name].shape, node.layer))
            node, incoming = replace(node, inputs=tuple(inputs)), [ops.UNBOUNDED]
        nodes.append(node)
        if node.op.picks:
            limits[node.name] = incoming[0]
        elif node.inputs and (node.op.fixed_range or isinstance(node.op, ops.Shift)):
            limits[node.name] = None  # Its range isn't free to choose.
        else:
            limits[node.name] = node.op.bounds
    return graph.rebuilt(nodes)
