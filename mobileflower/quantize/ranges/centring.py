"""How the int8 graph subtracts the mean colour, so that zero padding stands for it.

Three different means spread the pixels over more than 256 levels, which must then be rounded. One
grey for all three loses nothing but pads with a slightly wrong colour. Whichever hurts less wins,
and bias correction takes up the difference everywhere but at the border.
"""

from dataclasses import replace

import torch

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.graph import ops
from mobileflower.graph.execution import run
from mobileflower.graph.graph import Graph
from mobileflower.graph.ops import Quantization
from mobileflower.graph.passes.fold_scales import per_weight
from mobileflower.quantize.observing import Observations
from mobileflower.quantize.ranges.choosing import Range, Ranges

_PHOTOS = 4


def centre_pixels(
    graph: Graph, seen: Observations, ranges: Ranges, pixels: Pixels
) -> tuple[Graph, Ranges]:
    shift = graph.readers[graph.input.name][0]
    if not isinstance(shift.op, ops.Shift):
        return graph, ranges
    offsets, readers = shift.op.offsets, graph.readers[shift.name]
    grey = offsets.mean().round().expand(3)
    moved = [replace(shift, op=ops.Shift(grey))]
    for node in readers:
        if isinstance(conv := node.op, ops.Conv):
            bias = conv.bias + (conv.weight * per_weight(conv, offsets - grey)).sum((1, 2, 3))
            moved.append(replace(node, op=replace(conv, bias=bias)))
    if readers and len(moved) > len(readers):
        trial = graph.with_nodes(moved)
        error = _gap_error(trial, seen, pixels[:_PHOTOS])
        if error <= ranges[shift.name].error:
            exact = Quantization(1, -128 - int(grey[0]))
            return trial, ranges | {shift.name: Range(exact, error)}
    return graph.with_nodes([replace(shift, op=ops.Shift(offsets.round()))]), ranges


def _gap_error(graph: Graph, seen: Observations, pixels: Pixels) -> float:
    with torch.no_grad():
        errors = run(graph, pixels) - seen[graph.output.name].samples[: len(pixels), 0]
    return 2 * errors.square().mean().item()
