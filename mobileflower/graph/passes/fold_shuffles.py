"""Fold channel shuffles and splits into the weights on either side.

    a, b ─► Concat ─► shuffle ─► split ─► Conv      becomes      a ─► Slice ─┐
                                                                 b ─► Slice ─┴► Concat ─► Conv

Each channel is followed from the node that makes it to the nodes that compute with it. A
convolution may emit its channels in any order, so those with the same readers are put side by
side. It may read them in any order too, so it takes one slice from each source. Channels that a
ShuffleNet unit only passes on are never copied.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import groupby

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node

Channel = tuple[str, int]
"""The node that makes it, and its index there."""


def fold_shuffles(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.Select) for node in graph):
        return graph
    views = _views(graph)
    needed = {
        name: channels
        for name, channels in views.items()
        if not graph.readers[name] or any(r.name not in views for r in graph.readers[name])
    }
    nodes = {node.name: node for node in graph}
    moved = _group_by_reader(graph, nodes, views, needed)
    rebuilt = []
    for node in graph:
        if node.name in needed:
            channels = [moved.get(channel, channel) for channel in needed[node.name]]
            readers = [r for r in graph.readers[node.name] if r.name not in views]
            if readers and all(_reads_any_order(graph, reader) for reader in readers):
                order = sorted(range(len(channels)), key=channels.__getitem__)
                channels = [channels[index] for index in order]
                for reader in readers:
                    _reorder_inputs(graph, nodes, reader.name, order)
            rebuilt += _gather(graph, node, channels)
        elif node.name not in views:
            rebuilt.append(nodes[node.name])
    return graph.rebuilt(rebuilt).ending_at(graph.output.name)


def _views(graph: Graph) -> dict[str, list[Channel]]:
    """The channels of each node that only rearranges others'."""
    views: dict[str, list[Channel]] = {}
    for node in graph:
        if isinstance(node.op, ops.Select | ops.Concat):
            joined = [
                channel
                for name in node.inputs
                for channel in views.get(name) or [(name, c) for c in range(graph[name].shape[2])]
            ]
            chosen = node.op.channels if isinstance(node.op, ops.Select) else range(len(joined))
            views[node.name] = [joined[index] for index in chosen]
    return views


def _group_by_reader(
    graph: Graph,
    nodes: dict[str, Node],
    views: dict[str, list[Channel]],
    needed: dict[str, list[Channel]],
) -> dict[Channel, Channel]:
    """Reorder convolutions' outputs, and say where each channel went."""
    readers: dict[Channel, list[int]] = defaultdict(list)
    for position, channels in enumerate(needed.values()):
        for channel in channels:
            readers[channel].append(position)
    moved: dict[Channel, Channel] = {}
    for name in {source for source, _ in readers}:
        conv = graph[name].op
        only_viewed = all(reader.name in views for reader in graph.readers[name])
        if isinstance(conv, ops.Conv) and conv.groups == 1 and only_viewed:
            order = sorted(range(len(conv.weight)), key=lambda c: readers[name, c])
            reordered = replace(conv, weight=conv.weight[order], bias=conv.bias[order])
            nodes[name] = replace(graph[name], op=reordered)
            moved |= {(name, old): (name, new) for new, old in enumerate(order)}
    return moved


def _reads_any_order(graph: Graph, node: Node) -> bool:
    if not isinstance(node.op, ops.Conv):
        return False
    if node.op.groups == 1:
        return True
    # A depthwise convolution hands the order on.
    readers = graph.readers[node.name]
    one_to_one = node.op.depthwise and len(node.op.weight) == node.op.groups
    return one_to_one and bool(readers) and all(_reads_any_order(graph, r) for r in readers)


def _reorder_inputs(graph: Graph, nodes: dict[str, Node], name: str, order: list[int]) -> None:
    conv = nodes[name].op
    assert isinstance(conv, ops.Conv)
    if conv.groups == 1:
        conv = replace(conv, weight=conv.weight[:, order])
    else:
        conv = replace(conv, weight=conv.weight[order], bias=conv.bias[order])
        for reader in graph.readers[name]:
            _reorder_inputs(graph, nodes, reader.name, order)
    nodes[name] = replace(nodes[name], op=conv)


def _gather(graph: Graph, view: Node, channels: list[Channel]) -> list[Node]:
    """Slices and a concatenation that put `channels` under the view's name."""
    slices, parts = [], []
    for (source, _), run in groupby(enumerate(channels), lambda at: (at[1][0], at[1][1] - at[0])):
        indices = [index for _, (_, index) in run]
        if len(indices) == graph[source].shape[2] < len(channels):
            parts.append(source)
            continue
        parts.append(f"{view.name}/{len(parts)}")
        cut, shape = ops.Slice(indices[0], indices[-1] + 1), (*view.shape[:2], len(indices))
        slices.append(Node(parts[-1], cut, (source,), shape, view.layer))
    if len(parts) == 1:
        return [replace(slices[0], name=view.name)]
    return [*slices, replace(view, op=ops.Concat(), inputs=tuple(parts))]
