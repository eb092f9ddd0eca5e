"""What converters spell out in several operators, put back as the quantizer knows it.

Input ─► Shift ─► scales and offsets      becomes   Input ─► Shift ─► scales
Clamp(0, 6) ─► / 6                        becomes   / 6 ─► Clamp(0, 1)
x * Clamp(0, 6)(x + 3)                    becomes   HardSwish ─► * 6
sigmoid(x) * x                            becomes   x * sigmoid(x)
"""

import math
from dataclasses import replace

import torch

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node
from mobileflower.graph.passes.fold_scales import fold_scales

# Files hold a sixth to as few as four places, and float16 to fewer.
_TOLERANCE = 5e-4


def recognise_idioms(graph: Graph) -> Graph:
    graph = fold_scales(_absorb_normalisation(graph))
    graph = _products(_scale_before_gates(graph))
    # Folding again multiplies a hard-swish's six by its sixth, which leaves nothing to do.
    graph = fold_scales(graph)
    idle = {node.name: node.inputs[0] for node in graph if _is_uniform(node, 1, 0)}
    return graph.bypassing(idle)


def _absorb_normalisation(graph: Graph) -> Graph:
    """Otherwise a network's own offsets can't be folded past its first padding."""
    shift = graph.readers[graph.input.name][0]
    chain = [shift]
    while len(readers := graph.readers[chain[-1].name]) == 1 and _mixes_colours(readers[0]):
        chain.append(readers[0])
    if not isinstance(shift.op, ops.Shift) or len(chain) < 2:
        return graph
    # Black, then each primary colour.
    values = torch.cat([torch.zeros(1, 3), 255 * torch.eye(3)])[:, :, None, None]
    for node in chain:
        values = node.op.compute([values])
    black, last = values[0].flatten(), chain[-1]
    matrix = (values[1:].flatten(1) - black).T / 255
    offsets, order = black / matrix.sum(1), matrix.abs().argmax(1)
    if len(matrix) == 1:
        offsets, mix = offsets.repeat(3), ops.Conv(matrix.view(1, 3, 1, 1), torch.zeros(1))
        nodes = [replace(last, op=mix, inputs=(shift.name,))]
    elif matrix.count_nonzero() == 3 and sorted(order.tolist()) == [0, 1, 2]:
        offsets, nodes = offsets[order.argsort()], []
        if order.tolist() != [0, 1, 2]:
            choice = ops.Select(tuple(order.tolist()))
            nodes = [Node(f"{shift.name}/order", choice, (shift.name,), shift.shape, shift.layer)]
        scales = ops.Conv(matrix.sum(1).view(3, 1, 1, 1), torch.zeros(3), groups=3)
        nodes.append(replace(last, op=scales, inputs=((shift, *nodes)[-1].name,)))
    else:
        return graph
    if not -255 <= offsets.min() <= offsets.max() <= 0:
        return graph
    gone = {graph.input.name, *(node.name for node in chain)}
    rest = (node for node in graph if node.name not in gone)
    return graph.rebuilt([graph.input, replace(shift, op=ops.Shift(offsets)), *nodes, *rest])


def _mixes_colours(node: Node) -> bool:
    op = node.op
    if not isinstance(op, ops.Conv):
        return isinstance(op, ops.Select)
    plain = op.stride == (1, 1) and not any(op.padding) and op.bounds == ops.UNBOUNDED
    return plain and op.weight.shape[2:] == (1, 1) and len(op.weight) <= 3


def _scale_before_gates(graph: Graph) -> Graph:
    swapped = []
    for node in graph:
        top, readers = _gate_top(node), graph.readers[node.name]
        if top and len(readers) == 1 and _is_uniform(readers[0], 1 / top, 0):
            swapped += [replace(node, op=readers[0].op), replace(readers[0], op=ops.Clamp((0, 1)))]
    return fold_scales(graph.with_nodes(swapped))


def _products(graph: Graph) -> Graph:
    nodes = []
    for node in graph:
        pairs = (node.inputs, node.inputs[::-1]) if isinstance(node.op, ops.Mul) else ()
        for x, gate in ((graph[a], graph[b]) for a, b in pairs):
            if isinstance(gate.op, ops.Sigmoid) and gate.inputs == (x.name,):
                node = replace(node, inputs=(x.name, gate.name))
            elif top := _gate_top(gate):
                ramp = graph[gate.inputs[0]]
                if ramp.inputs == (x.name,) and _is_uniform(ramp, top / 6, top / 2):
                    name = f"{node.name}/hard_swish"
                    nodes.append(replace(node, name=name, op=ops.HardSwish(), inputs=(x.name,)))
                    ones = torch.ones(node.shape[2], 1, 1, 1)
                    scale = ops.Conv(ones * top, torch.zeros(len(ones)), groups=len(ones))
                    node = replace(node, op=scale, inputs=(name,))
        nodes.append(node)
    return graph.rebuilt(nodes).ending_at(graph.output.name)


def _gate_top(node: Node) -> float | None:
    """The upper bound of a clamp that starts at zero."""
    low, high = node.op.bounds
    return high if isinstance(node.op, ops.Clamp) and low == 0 and math.isfinite(high) else None


def _is_uniform(node: Node, scale: float, offset: float) -> bool:
    """Whether it computes `scale * x + offset` in every channel."""
    op = node.op
    if not isinstance(op, ops.Conv) or op.weight.shape != (op.groups, 1, 1, 1):
        return False
    plain = op.stride == (1, 1) and not any(op.padding) and op.bounds == ops.UNBOUNDED
    pairs = (op.weight, scale), (op.bias, offset)
    return plain and all((own - wanted).abs().max() <= _TOLERANCE * wanted for own, wanted in pairs)
