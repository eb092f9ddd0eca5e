"""Subtract the mean over classes from the logits, which the softmax can't tell.

The shared part can be larger than the differences between classes, and would waste int8's range.
"""

from dataclasses import replace

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph


def centre_logits(graph: Graph) -> Graph:
    last = graph.output
    if graph.ending == "open" and isinstance(last.op, ops.Concat):
        last = graph[last.inputs[0]]
    if graph.ending == "sigmoid" or last.shape[2] != graph.classes:
        return graph
    if len(graph.readers[last.name]) > 1:
        return graph
    head = last.op
    if not isinstance(head, ops.Conv) or head.groups > 1 or head.bounds != ops.UNBOUNDED:
        return graph
    weight, bias = head.weight - head.weight.mean(0), head.bias - head.bias.mean()
    return graph.with_nodes([replace(last, op=replace(head, weight=weight, bias=bias))])
