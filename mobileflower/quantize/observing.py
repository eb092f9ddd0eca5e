"""What the float graph's values look like on the calibration photos, and how much each matters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from mobileflower.data.preprocessing import Pixels
from mobileflower.graph import ops
from mobileflower.graph.execution import as_input, bound_, compute, convolve, walk
from mobileflower.graph.graph import Graph, Node

BATCH = 8
_GRADIENT_PHOTOS = 12
_VALUES_SAMPLED = 40_000
_ROWS_PER_WEIGHT = 16
_FEWEST_ROWS, _MOST_ROWS = 512, 6144


@dataclass(frozen=True)
class Observed:
    """One value's statistics. Each tensor's last axis is the channel."""

    positions: torch.Tensor
    """`[photos, k]`: the flat positions that were sampled."""
    samples: torch.Tensor
    """`[photos, k, C]`: the values there; a convolution's are from before its bounds."""
    means: torch.Tensor
    """`[photos, C]`, for a convolution: its mean over all positions, before its bounds."""
    troughs: torch.Tensor
    peaks: torch.Tensor
    """`[photos, C]`: each photo's extremes."""
    importance: torch.Tensor
    """`[C]`: the variance that unit noise here adds to the gap between the two best logits."""

    def mapped(self, gain: torch.Tensor | float, offset: float = 0) -> "Observed":
        """The statistics of `value * gain + offset`, for a positive gain."""
        fields = ("samples", "means", "troughs", "peaks")
        moved = {field: getattr(self, field) * gain + offset for field in fields}
        return replace(self, **moved, importance=self.importance / gain**2)

    def clamped(self, bounds: ops.Bounds) -> "Observed":
        return replace(self, troughs=self.troughs.clamp(*bounds), peaks=self.peaks.clamp(*bounds))


Observations = dict[str, Observed]


def observe(graph: Graph, pixels: Pixels) -> Observations:
    random = torch.Generator().manual_seed(0)
    positions = {node.name: _positions(node, len(pixels), random) for node in graph}
    found: dict[str, list[tuple[torch.Tensor, ...]]] = defaultdict(list)

    def step(node: Node, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        conv = node.op if isinstance(node.op, ops.Conv) else None
        value = convolve(conv, inputs[0]) if conv else compute(node, inputs)
        rows = value.permute(0, 2, 3, 1).flatten(1, 2)
        chosen = positions[node.name][len(found[node.name]) * BATCH :][:BATCH]
        samples = rows[torch.arange(len(rows))[:, None], chosen]
        if isinstance(node.op, (ops.Sigmoid, *ops.SHARE_QUANTIZATION)):
            rows = samples  # Their ranges follow from their inputs'.
        bounds = conv.bounds if conv else ops.UNBOUNDED
        means = _reduce(torch.mean, rows if conv else samples)
        troughs = _reduce(torch.amin, samples if bounds[0] == 0 else rows).clamp(*bounds)
        found[node.name].append((samples, means, troughs, _reduce(torch.amax, rows).clamp(*bounds)))
        return bound_(value, bounds)

    with torch.no_grad():
        for start in range(0, len(pixels), BATCH):
            for _ in walk(graph, as_input(pixels[start : start + BATCH]), step):
                pass
    importance = _importance(graph, pixels[:_GRADIENT_PHOTOS])
    return {
        name: Observed(positions[name], *map(torch.cat, zip(*batches)), importance[name])  # type: ignore[call-arg]  # noqa: B905
        for name, batches in found.items()
    }


def _reduce(reduction, rows: torch.Tensor) -> torch.Tensor:
    """`[N, positions, C]` to `[N, C]`. Narrow rows are widened first, so that they vectorise."""
    count, area, channels = rows.shape
    side = next(s for s in (16, 14, 10, 8, 7, 5, 4, 3, 2, 1) if area % s == 0)
    if channels < 128 and area > 4 * side:
        rows = reduction(rows.reshape(count, -1, side * channels), 1).view(count, side, channels)
    return reduction(rows, 1)


def _positions(node: Node, photos: int, random: torch.Generator) -> torch.Tensor:
    height, width, channels = node.shape
    rows = _VALUES_SAMPLED // channels
    if isinstance(node.op, ops.Conv):
        fan_in = node.op.weight[0].numel()
        rows = max(rows, min(max(_ROWS_PER_WEIGHT * fan_in, _FEWEST_ROWS), _MOST_ROWS))
    each = -(-rows // photos)
    if each >= height * width:
        return torch.arange(height * width).expand(photos, -1)
    return torch.randint(height * width, (photos, each), generator=random)


def _importance(graph: Graph, pixels: Pixels) -> dict[str, torch.Tensor]:
    totals = {node.name: torch.zeros(node.shape[2]) for node in graph}

    def record(name: str, gradient: torch.Tensor) -> None:
        rows = gradient.square().permute(0, 2, 3, 1).flatten(1, 2)
        totals[name] += _reduce(torch.sum, rows).sum(0) / len(pixels)

    with torch.enable_grad():
        for batch in as_input(pixels).split(4):
            for node, value in walk(graph, batch.requires_grad_(), compute):
                value.register_hook(lambda gradient, name=node.name: record(name, gradient))
            best = value.flatten(1).topk(min(2, value.shape[1])).values
            (best[:, 0] - best[:, 1:].sum(1)).sum().backward()
    # A few photos say little about any one channel, so each is drawn toward its layer's median.
    return {name: total + 0.25 * total.median() for name, total in totals.items()}
