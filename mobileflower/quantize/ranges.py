"""Choosing each value's int8 range by the error that it causes after the activation.

A wide range rounds coarsely and a narrow one clips. Both errors are weighed by each channel's
importance, so they are in one unit everywhere: variance of the gap between the two best logits.
"""

from collections import defaultdict
from dataclasses import dataclass

import torch

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node, Quantization
from mobileflower.quantize.activations import activation_after
from mobileflower.quantize.observing import Observations

PIXELS = Quantization(1, -128)
_SIGMOID = Quantization(1 / 256, -128)
_BINS = 512
_FRACTIONS = torch.logspace(0, -2, 72)
# Rounding errors cancel out over a feature map, and clipping errors add up.
_CLIPPING_PENALTY = 4.0
_RANKS_KEPT = 10


@dataclass(frozen=True)
class Range:
    quantization: Quantization
    error: float


def choose_ranges(graph: Graph, seen: Observations) -> dict[str, Range]:
    ranges = {graph.input.name: Range(PIXELS, 0)}
    for group in _sharing_groups(graph):
        makers = [node for node in group if not isinstance(node.op, ops.SHARE_QUANTIZATION)]
        if isinstance(makers[0].op, ops.Input):
            chosen = [Range(PIXELS, 0)]
        elif isinstance(makers[0].op, ops.Sigmoid):
            noise = seen[makers[0].name].importance.sum().item() * _SIGMOID.scale**2 / 12
            chosen = [Range(_SIGMOID, noise)]
        elif group == [graph.output]:
            chosen = [_logit_range(graph.output, seen)]
        else:
            chosen = _least_error(graph, makers, seen)
        ranges |= {node.name: Range(chosen[0].quantization, 0) for node in group}
        ranges |= {node.name: made for node, made in zip(makers, chosen, strict=True)}
    return ranges


def spanning(low: float, high: float) -> Quantization:
    """The quantization that covers `low` to `high`, and holds zero exactly."""
    low, high = min(low, 0), max(high, 0)
    scale = torch.tensor((high - low) / 255 or 1e-6).item()
    return Quantization(scale, round(-128 - low / scale))


def _sharing_groups(graph: Graph) -> list[list[Node]]:
    leaders = {node.name: node.name for node in graph}

    def leader(name: str) -> str:
        return name if leaders[name] == name else leader(leaders[name])

    for node in graph:
        if isinstance(node.op, ops.SHARE_QUANTIZATION):
            for name in node.inputs:
                leaders[leader(name)] = node.name
    groups = defaultdict(list)
    for node in graph:
        groups[leader(node.name)].append(node)
    return list(groups.values())


def _logit_range(node: Node, seen: Observations) -> Range:
    """Only the best few classes need telling apart, but a surer photo must still fit."""
    logits = seen[node.name].peaks
    best = logits.topk(min(_RANKS_KEPT, logits.shape[1])).values
    low, high = best.min().item(), best.max().item()
    quantization = spanning(low - 0.05 * (high - low), high + 0.1 * (high - low))
    return Range(quantization, 2 * quantization.scale**2 / 12)


def _least_error(graph: Graph, makers: list[Node], seen: Observations) -> list[Range]:
    lowest = min(0, *(seen[node.name].troughs.min().item() for node in makers))
    highest = max(1e-6, *(seen[node.name].peaks.max().item() for node in makers))
    lows, highs = lowest * _FRACTIONS, highest * _FRACTIONS
    errors = torch.stack([_errors(graph, node, seen, lows, highs) for node in makers])
    low, high = divmod(int(errors.sum(0).argmin()), len(highs))
    quantization = spanning(lows[low].item(), highs[high].item())
    return [Range(quantization, error.item()) for error in errors[:, low, high]]


def _errors(
    graph: Graph, node: Node, seen: Observations, lows: torch.Tensor, highs: torch.Tensor
) -> torch.Tensor:
    """The error of every pair of a low and a high end."""
    activation = activation_after(graph, node)
    curve = activation.curve if activation else torch.clone
    importance = seen[activation.output.name if activation else node.name].importance
    edges = torch.linspace(lows[0], highs[0], _BINS + 1)
    weights = _histogram(node, seen, importance, edges)

    centres = (edges[1:] + edges[:-1]) / 2
    outputs, slopes = curve(centres), curve(edges).diff() / edges.diff()
    below = (outputs - curve(lows)[:, None]).square() * (centres < lows[:, None])
    above = (outputs - curve(highs)[:, None]).square() * (centres > highs[:, None])
    rounding = (weights * slopes.square()).sum() * ((highs - lows[:, None]) / 255).square() / 12
    return rounding + _CLIPPING_PENALTY * ((below @ weights)[:, None] + above @ weights)


def _histogram(
    node: Node, seen: Observations, importance: torch.Tensor, edges: torch.Tensor
) -> torch.Tensor:
    observed = seen[node.name]
    photos, sampled, channels = observed.samples.shape
    samples = observed.samples[:, : max(1, 60_000 // (photos * channels))]
    samples = samples.clamp(observed.troughs.amin(0), observed.peaks.amax(0))
    # A sample misses the far tails, so each photo's extremes stand in for them.
    area = node.shape[0] * node.shape[1]
    parts = (samples, samples.shape[1]), (observed.troughs, area), (observed.peaks, area)
    weights = torch.zeros(_BINS)
    for values, share in parts[: 1 if area == 1 else 3]:
        each = (values != 0) * (importance / (photos * share))  # Zero is held exactly.
        bins = ((values - edges[0]) * (_BINS / (edges[-1] - edges[0]))).int().clamp_(0, _BINS - 1)
        weights += torch.bincount(bins.flatten(), each.flatten(), _BINS)
    return weights
