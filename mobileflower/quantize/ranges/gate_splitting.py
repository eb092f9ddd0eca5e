"""Letting equalisation cross SiLU and hard-swish, where that pays for its cost.

    Conv ─┬────────────► Mul          becomes          Conv ───────────────► Mul
          └► Sigmoid ────┘                             Conv copy ─► Sigmoid ─┘

Both activations are `x * gate(x)`. With a convolution of its own, the gate keeps its natural scale
and a fine step, and `x` is free to take a gain. Hard-swish's gate is a clamp, which the copy fuses.
"""

import math
from dataclasses import replace

from mobileflower.graph import ops
from mobileflower.graph.cost import node_cost, total_cost
from mobileflower.graph.graph import Graph, Node
from mobileflower.quantize.activations import activation_after
from mobileflower.quantize.observing import Observations
from mobileflower.quantize.ranges.choosing import choose_ranges
from mobileflower.quantize.ranges.equalising import carrier, equalise

# Beyond these the int8 gate is exactly shut or fully open.
_SIGMOID_REACH, _HARD_SWISH_REACH = 6.3, 3.0
# A split that leaves this share of the variance halves the error, and may overrun the budget.
_DECISIVE = 0.25


def worthwhile_splits(graph: Graph, seen: Observations, budget: float, payback: float) -> list[str]:
    """The convolutions whose split cuts the error by `payback` times the share of cost it adds."""
    candidates = [node.name for node in graph if _gated(graph, node)]
    if not candidates:
        return []
    before = _errors_by_source(graph, seen)
    after = _errors_by_source(*split_gates(graph, seen, candidates))
    whole, product = total_cost(graph), graph.backend.work["arithmetic"]
    costs = {
        name: (node_cost(graph, graph[name]) + math.prod(graph[name].shape) * product) / whole
        for name in candidates
    }
    savings = {name: before[name] - after[name] - after[f"{name}/gate"] for name in candidates}

    chosen, variance = [], sum(before.values())
    for name in sorted(candidates, key=lambda name: -savings[name] / costs[name]):
        remaining = max(variance - savings[name], 0)
        affordable = costs[name] <= budget or remaining < _DECISIVE * variance
        if affordable and remaining * (1 + payback * costs[name]) ** 2 < variance:
            chosen.append(name)
            variance, budget = remaining, budget - costs[name]
    return chosen


def split_gates(graph: Graph, seen: Observations, names: list[str]) -> tuple[Graph, Observations]:
    seen = dict(seen)
    gates: dict[str, Node] = {}
    rewired = []
    for name in names:
        node, reader = graph[name], graph.readers[name][0]
        conv, gate = node.op, f"{name}/gate"
        assert isinstance(conv, ops.Conv)
        if isinstance(reader.op, ops.Sigmoid):
            reach = _SIGMOID_REACH
            seen[gate] = seen[name].clamped((-reach, reach))
            rewired.append(replace(reader, inputs=(gate,)))
            seen[reader.name] = replace(seen[reader.name], importance=seen[name].importance * 3)
        else:
            reach = _HARD_SWISH_REACH
            conv = replace(conv, weight=conv.weight / 6, bias=conv.bias / 6 + 0.5, bounds=(0, 1))
            importance = seen[reader.name].importance * 3
            opening = seen[name].mapped(1 / 6, 0.5).clamped((0, 1))
            seen[gate] = replace(opening, importance=importance)
            rewired.append(replace(reader, op=ops.Mul(), inputs=(name, gate)))
        gates[name] = replace(node, name=gate, op=conv)
        seen[name] = seen[name].clamped((-reach, float("inf")))
    nodes = (n for node in graph.with_nodes(rewired) for n in (node, gates.get(node.name)) if n)
    return graph.rebuilt(nodes), seen


def _gated(graph: Graph, node: Node) -> bool:
    activation = activation_after(graph, node)
    plain = isinstance(node.op, ops.Conv) and node.op.bounds == ops.UNBOUNDED
    return plain and activation is not None and not isinstance(activation.output.op, ops.Sigmoid)


def _errors_by_source(graph: Graph, seen: Observations) -> dict[str, float]:
    """Each value's error after equalisation, charged to the convolution whose signal it carries."""
    ranges = choose_ranges(*equalise(graph, seen))
    sources: dict[str, str] = {}
    errors = dict.fromkeys(ranges, 0.0)
    for node in graph:
        if isinstance(node.op, ops.Conv | ops.Input):
            sources[node.name] = node.name
        else:
            signal = carrier(graph, node) if isinstance(node.op, ops.Mul) else 0
            sources[node.name] = sources[node.inputs[signal]]
        errors[sources[node.name]] += ranges[node.name].error
    return errors
