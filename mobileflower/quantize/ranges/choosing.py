"""Choosing each value's int8 range for the least error, and sparing it a second rounding.

A sum of values on one grid is exact, so a residual chain may do best on a single scale. An
activation's input takes only 256 values, so its output's scale can be fitted to those.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch

from mobileflower.graph import ops
from mobileflower.graph.backend import Backend
from mobileflower.graph.graph import Graph, Node
from mobileflower.graph.ops import Quantization
from mobileflower.quantize.activations import Activation, activations_by_output
from mobileflower.quantize.observing import Observations
from mobileflower.quantize.ranges.error_curves import ErrorCurve, Floats

_FRACTIONS = np.logspace(0, -1.7, 64)
_RANKS_KEPT = 10
# Beyond this, a sigmoid is within a thousandth of 0 or 1.
_SURE = 7.0


@dataclass(frozen=True)
class Range:
    quantization: Quantization
    error: float


Ranges = dict[str, Range]
Group = dict[str, ErrorCurve]
"""Values that must share one quantization."""


def choose_ranges(graph: Graph, seen: Observations) -> Ranges:
    ranges: Ranges = {}
    tables = activations_by_output(graph)
    groups: dict[str, Group] = {}
    for name, members in sharing_sets(graph).items():
        makers = [node for node in members if not node.op.picks]
        if fixed := makers[0].op.fixed_range:
            importance = seen[makers[0].name].importance.sum().item() if makers[0].inputs else 0
            ranges[makers[0].name] = Range(fixed, importance * fixed.scale**2 / 12)
        elif name == graph.output.name and all(n.op.bounds == ops.UNBOUNDED for n in makers):
            ranges |= dict.fromkeys((node.name for node in makers), _logits_range(graph, seen))
        elif len(makers) > 1 or makers[0].name not in tables:
            groups[name] = {node.name: ErrorCurve.of(graph, node, seen) for node in makers}
            ranges |= _on_one_scale([groups[name]])
    for chain in _components(graph, lambda node: isinstance(node.op, ops.Add)).values():
        if len(chain) > 1 and all(node.name in groups for node in chain):
            ranges |= _chained(chain, groups, ranges)
    for node in graph:
        if node.name in ranges:
            continue
        if node.op.picks:
            ranges[node.name] = Range(ranges[node.inputs[0]].quantization, 0)
        else:
            source = tables[node.name].source
            curve = groups.get(source.name, {}).get(source.name)
            ranges[node.name] = _table_range(
                ranges[source.name].quantization,
                curve or ErrorCurve.of(graph, source, seen),
                tables[node.name],
                graph.backend,
            )
    return ranges


def sharing_sets(graph: Graph) -> dict[str, list[Node]]:
    """The nodes that must have one quantization, under the name of the last."""
    return _components(graph, lambda node: node.op.picks)


def spanning(low: float, high: float) -> Quantization:
    """The quantization that covers `low` to `high`, and holds zero exactly."""
    low, high = min(low, 0), max(high, 0)
    scale = float(np.float32((high - low) / 255 or 1e-12))
    return Quantization(scale, round(-128 - low / scale))


def _components(graph: Graph, joins: Callable[[Node], bool]) -> dict[str, list[Node]]:
    """The sets that result if each node that `joins` is tied to its inputs, by their last node."""
    leaders = {node.name: node.name for node in graph}

    def leader(name: str) -> str:
        while leaders[name] != name:
            name = leaders[name]
        return name

    for node in filter(joins, graph):
        for name in node.inputs:
            leaders[leader(name)] = node.name
    components = defaultdict(list)
    for node in graph:
        components[leader(node.name)].append(node)
    return components


def _logits_range(graph: Graph, seen: Observations) -> Range:
    """Only the best few classes need telling apart, but a surer photo must still fit."""
    logits = seen[graph.output.name].peaks[:, : graph.classes]
    best = logits.topk(min(_RANKS_KEPT, graph.classes)).values
    low, high = best.min().item(), best.max().item()
    low, high = low - 0.05 * (high - low), high + 0.1 * (high - low)
    if graph.ending != "softmax":
        low, high = min(low, -_SURE), max(high, _SURE)
    chosen = spanning(low, high)
    return Range(chosen, 2 * chosen.scale**2 / 12)


def _on_one_scale(groups: list[Group], exact: Iterable[str] = ()) -> Ranges:
    """One scale for all, and a zero for each group. The `exact` values need no rounding."""
    spans = [
        max(c.edges[-1] for c in group.values()) - min(c.edges[0] for c in group.values())
        for group in groups
    ]
    limit = min(c.bounds[1] - c.bounds[0] for group in groups for c in group.values())
    scales = min(max(spans), limit) / 255 * _FRACTIONS
    errors = {
        name: curve.clipping(scales) + (name not in exact) * curve.rounding * scales[:, None] ** 2
        for group in groups
        for name, curve in group.items()
    }
    totals: list[Floats] = [np.sum([errors[name] for name in group], 0) for group in groups]
    best = np.sum([total.min(1) for total in totals], 0).argmin()
    ranges: Ranges = {}
    for group, total in zip(groups, totals, strict=True):
        # Of the zeros that clip least, the middle one leaves room on both sides.
        tied = np.flatnonzero(total[best] <= total[best].min())
        steps = int(tied[len(tied) // 2])
        quantization = Quantization(float(np.float32(scales[best])), steps - 128)
        ranges |= {name: Range(quantization, errors[name][best, steps]) for name in group}
    return ranges


def _chained(chain: list[Node], groups: dict[str, Group], separate: Ranges) -> Ranges:
    sums = [node.name for node in chain if isinstance(node.op, ops.Add)]
    joint = _on_one_scale([groups[node.name] for node in chain], exact=sums)
    better = sum(r.error for r in joint.values()) < sum(separate[name].error for name in joint)
    return joint if better else {}


def _table_range(
    source: Quantization, curve: ErrorCurve, activation: Activation, backend: Backend
) -> Range:
    inputs = (np.arange(-128, 128) - source.zero) * source.scale
    codes = np.round((curve.edges[1:] + curve.edges[:-1]) / 2 / source.scale) + source.zero + 128
    weights = np.bincount(codes.clip(0, 255).astype(int), curve.weights, 256)
    exact = activation.curve(torch.tensor(inputs)).numpy()
    gates = np.divide(exact, inputs, out=np.zeros(256), where=inputs != 0)
    levels = backend.hard_swish_levels if isinstance(activation.output.op, ops.HardSwish) else 256
    outputs = inputs * np.minimum(np.round(gates * levels), 255) / levels

    widest = max(np.ptp(outputs) / 254, 1e-12)
    aligned = source.scale * 255 / levels
    scales = np.append(widest * np.logspace(0.02, -0.4, 160), [aligned, aligned / 2])[:, None]
    steps = np.minimum(np.round(-min(outputs.min(), 0) / scales), 255)
    rounded = np.clip(np.round(outputs / scales), -steps, 255 - steps) * scales
    errors = np.square(rounded - exact) @ weights
    best = errors.argmin()
    return Range(
        Quantization(float(np.float32(scales[best, 0])), int(steps[best, 0]) - 128), errors[best]
    )
