"""The error that an int8 range causes, for every range at once.

A wide range rounds coarsely and a narrow one clips. Both errors are taken after the activation and
weighed by each channel's importance, so they are in one unit everywhere: variance of the gap
between the two best logits.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node
from mobileflower.quantize.activations import activation_after
from mobileflower.quantize.observing import Observations, Observed

Floats = NDArray[np.float64]
STEPS_BELOW_ZERO = np.arange(256)
_STRIDE = 3
_BINS = 1024
_VALUES = 40_000
# Rounding errors cancel out over a feature map, and clipping errors add up.
_CLIPPING_PENALTY = 3.0


@dataclass(frozen=True)
class ErrorCurve:
    edges: Floats
    weights: Floats
    """A histogram of the value, weighted by importance."""
    below: Floats
    above: Floats
    """The error of clipping at each edge."""
    rounding: float
    """The error of rounding, for a step of 1."""
    bounds: ops.Bounds

    @classmethod
    def of(cls, graph: Graph, node: Node, seen: Observations) -> Self:
        activation, observed = activation_after(graph, node), seen[node.name]
        importance = seen[activation.output.name if activation else node.name].importance
        lowest, highest = min(observed.troughs.min().item(), 0), observed.peaks.max().item()
        edges = np.linspace(lowest, max(highest, 0, lowest + 1e-9), _BINS + 1)
        weights = _histogram(observed, node.shape[0] * node.shape[1], importance, edges)
        at_edges = activation.curve(torch.tensor(edges)).numpy() if activation else edges
        at_centres = (at_edges[1:] + at_edges[:-1]) / 2

        # The sum of weight * (output - output at the edge)², over the bins on either side.
        moments = np.stack([weights * at_centres**power for power in range(3)])
        lower = np.pad(moments.cumsum(1), ((0, 0), (1, 0)))
        below, above = (
            _CLIPPING_PENALTY * np.maximum(m[2] - 2 * m[1] * at_edges + m[0] * at_edges**2, 0)
            for m in (lower, lower[:, -1:] - lower)
        )
        rounding = float(weights @ np.square(np.diff(at_edges) / np.diff(edges))) / 12
        return cls(edges, weights, below, above, rounding, node.op.bounds)

    def clipping(self, scales: Floats) -> Floats:
        """`[scales, STEPS_BELOW_ZERO]`. Infinite for a range that reaches past the bounds."""
        steps = STEPS_BELOW_ZERO[:1] if self.bounds[0] == 0 else STEPS_BELOW_ZERO[::_STRIDE]
        lows, highs = -np.outer(scales, steps), np.outer(scales, 255 - steps)
        errors = np.full((len(scales), 256), np.inf)
        found = np.interp(lows, self.edges, self.below) + np.interp(highs, self.edges, self.above)
        inside = (lows >= self.bounds[0] * 1.0001) & (highs <= self.bounds[1] * 1.0001)
        errors[:, steps] = np.where(inside, found, np.inf)
        return errors


def _histogram(observed: Observed, area: int, importance: torch.Tensor, edges: Floats) -> Floats:
    photos, _, channels = observed.samples.shape
    samples = observed.samples[:, : max(1, _VALUES // (photos * channels))]
    samples = samples.clamp(observed.troughs.amin(0), observed.peaks.amax(0))
    # A sample misses the far tails, so each photo's extremes stand in for them.
    every = len(observed.peaks) * area
    parts = [
        (samples, samples.numel() / channels),
        (observed.troughs, every),
        (observed.peaks, every),
    ]
    weights = torch.zeros(_BINS)
    for values, count in parts[2:] if area == 1 else parts:
        each = (values != 0) * (importance / count)  # Zero is held exactly.
        bins = ((values - edges[0]) * (_BINS / (edges[-1] - edges[0]))).int().clamp_(0, _BINS - 1)
        weights += torch.bincount(bins.flatten(), each.flatten(), _BINS)
    return weights.double().numpy()
