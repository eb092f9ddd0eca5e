"""Giving each convolution its integer weights, in running order, on the inputs it will really get.

Each layer sees the output of the already quantized layers before it and is fitted to the float
model's output there, so errors are mended as they arise instead of piling up.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import torch

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.graph import ops
from mobileflower.graph.execution import output_of
from mobileflower.graph.graph import Graph, Node
from mobileflower.graph.ops import Quantization
from mobileflower.quantize.activations import activations_by_output
from mobileflower.quantize.observing import Observations, Observed
from mobileflower.quantize.ranges.detector import detector_nodes
from mobileflower.quantize.weights.refitting import refit
from mobileflower.quantize.weights.rounding import round_weights, with_integers
from mobileflower.quantize.weights.stream import advance, first_value, look_up, patches, real

# A covariance costs the cube of its width, so wider layers are rounded in pieces and not refitted.
_WIDEST_PIECE = 1280
_FEWEST_ROWS_PER_WEIGHT = 0.25


def fit_weights(graph: Graph, seen: Observations, pixels: Pixels) -> tuple[Graph, dict[str, float]]:
    """`graph` has its ranges; `pixels` are the sampled photos. Also gives each layer's error."""
    fitted, errors = [], {}
    tables = {name: a for name, a in activations_by_output(graph).items() if a.output.quantization}
    gates = {table.gate for table in tables.values()}
    # The photos hardly move the detector's total, so they say nothing about its weights.
    unseen = {node.name for node in detector_nodes(graph)[-1:]}

    def step(node: Node, stored: Sequence[torch.Tensor]) -> torch.Tensor:
        if node.name in gates:
            return stored[0]
        if node.name in tables:
            return look_up(graph, tables[node.name], stored[0])
        if isinstance(node.op, ops.Conv) and (incoming := graph[node.inputs[0]].quantization):
            if node.name in unseen:
                conv = _nearest(node.op, incoming)
            else:
                conv, errors[node.name] = _fit(node, seen[node.name], stored[0], incoming)
            fitted.append(node := replace(node, op=conv))
        return advance(graph, node, stored)

    with torch.no_grad():
        output_of(graph, first_value(pixels), step)
    return graph.with_nodes(fitted), errors


def _nearest(conv: ops.Conv, incoming: Quantization) -> ops.Conv:
    scales = conv.weight.abs().amax((1, 2, 3), keepdim=True) / 127
    return with_integers(
        conv, (conv.weight / scales).round(), scales.flatten(), conv.bias, incoming
    )


def _fit(
    node: Node, observed: Observed, stored: torch.Tensor, incoming: Quantization
) -> tuple[ops.Conv, float]:
    conv = node.op
    assert isinstance(conv, ops.Conv) and node.quantization
    weight = conv.weight.reshape(conv.groups, len(conv.weight) // conv.groups, -1)
    covered = patches(conv, stored, incoming.zero, observed.positions, node.shape[1]).float()
    inputs = covered.sub_(covered.mean(1, keepdim=True)).mul_(incoming.scale)
    rows, fan_in = inputs.shape[1:]
    pieces = next(n for n in count(math.ceil(fan_in / _WIDEST_PIECE)) if fan_in % n == 0)
    covariance = None
    if rows >= max(_FEWEST_ROWS_PER_WEIGHT * fan_in / pieces, 16):
        apart = _in_pieces(inputs, pieces)
        covariance = apart.mT @ apart / rows
    if covariance is not None and pieces == 1:
        targets = observed.samples.reshape(rows, conv.groups, -1).transpose(0, 1)
        weight = refit(weight, inputs, targets - targets.mean(1, keepdim=True), covariance)

    # The floors keep a dead channel's bias within int32, and its multiplier within XNNPACK's range.
    scales = weight.abs().amax(2, keepdim=True) / 127
    scales = scales.maximum(conv.bias.abs().view_as(scales) / incoming.scale / 2**29)
    scales = scales.clamp(min=node.quantization.scale / incoming.scale / 2**24)
    steps = weight / scales
    if covariance is not None:
        steps = round_weights(_in_pieces(steps, pieces), covariance, rows)
        steps = steps.unflatten(0, (-1, pieces)).transpose(1, 2).flatten(2)
    steps = steps.round()
    few = inputs[:, :: max(1, rows // 256)]
    noise = (few @ (steps * scales - weight).mT).square().mean(1).flatten()

    # Bias correction. A convolution is linear, so its mean output is its output on the mean input.
    total = torch.zeros(stored.shape[1:], dtype=torch.int32)
    for photo in stored:
        total += photo
    mean = real(total[None] / len(stored), incoming).permute(0, 3, 1, 2)
    rounded = replace(conv, weight=(steps * scales).reshape(conv.weight.shape), bias=conv.bias * 0)
    bias = observed.means - rounded.convolve(mean).mean((0, 2, 3))
    fitted = with_integers(conv, steps, scales.flatten(), bias, incoming)
    return fitted, (noise @ observed.importance).item()


def _in_pieces(values: torch.Tensor, pieces: int) -> torch.Tensor:
    """`[G, N, K]` as `[G * pieces, N, K / pieces]`."""
    return values.unflatten(2, (pieces, -1)).transpose(1, 2).flatten(0, 1)
