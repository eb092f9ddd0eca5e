"""Replace slices of a convolution by smaller convolutions, where that is cheaper.

    Conv(58) ─┬► Slice(0:29)       becomes       Conv(29)
              └► Slice(29:58)                    Conv(29)

A slice costs one short copy for every position. A convolution makes a whole tile of outputs at a
time, so very narrow slices stay together.
"""

import math
from dataclasses import replace
from functools import cache

from mobileflower.graph import ops
from mobileflower.graph.backend import Backend
from mobileflower.graph.graph import Graph, Node

Cut = tuple[int, int, str]
"""A slice's start, stop and name."""


def absorb_slices(graph: Graph) -> Graph:
    nodes: dict[str, Node] = {}
    for node in graph:
        readers = graph.readers[node.name]
        cuts = [(r.op.start, r.op.stop, r.name) for r in readers if isinstance(r.op, ops.Slice)]
        conv = node.op
        if not (isinstance(conv, ops.Conv) and conv.groups == 1 and 0 < len(cuts) == len(readers)):
            nodes.setdefault(node.name, node)
            continue
        for group in _cheapest_groups(sorted(cuts), conv.weight[0].numel(), graph.backend):
            start, stop = group[0][0], max(stop for _, stop, _ in group)
            part = replace(conv, weight=conv.weight[start:stop], bias=conv.bias[start:stop])
            name = group[0][2] if len(group) == 1 else f"{group[0][2]}/source"
            nodes[name] = replace(node, name=name, op=part, shape=(*node.shape[:2], stop - start))
            for first, last, reader in group if len(group) > 1 else ():
                cut = ops.Slice(first - start, last - start)
                nodes[reader] = replace(graph[reader], op=cut, inputs=(name,))
    return graph.rebuilt(nodes.values())


def _cheapest_groups(cuts: list[Cut], fan_in: int, prices: Backend) -> list[list[Cut]]:
    @cache
    def best(first: int) -> tuple[float, tuple[int, ...]]:
        """The least cost of the cuts from `first` on, and where their groups end."""
        options = []
        for end in range(first + 1, len(cuts) + 1):
            width = max(stop for _, stop, _ in cuts[first:end]) - cuts[first][0]
            cost = math.ceil(width / prices.tile_width) * (
                prices.tile + prices.tile_per_input * fan_in
            )
            cost += prices.slice * (end - first) * (end - first > 1)
            rest, ends = best(end)
            options.append((cost + rest, (end, *ends)))
        return min(options, default=(0, ()))

    ends = best(0)[1]
    return [cuts[first:end] for first, end in zip((0, *ends), ends, strict=False)]
