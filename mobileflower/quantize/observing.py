"""What the float graph's values look like on the calibration photos, and how much each matters."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.graph import ops
from mobileflower.graph.execution import as_input, output_of
from mobileflower.graph.graph import Graph, Node
from mobileflower.quantize.activations import Activation, activations_by_output

_BATCH = 8
_GRADIENT_PHOTOS = 8
_VALUES_SAMPLED = 40_000
_ROWS_PER_WEIGHT = 16
_FEWEST_ROWS, _MOST_ROWS = 512, 6144


@dataclass(frozen=True)
class Observed:
    """One value's statistics. A convolution's samples and means are from before its bounds."""

    positions: torch.Tensor
    """`[sampled photos, k]`: flat positions."""
    samples: torch.Tensor
    """`[sampled photos, k, C]`: the values there."""
    means: torch.Tensor
    """`[C]`: over the sampled photos and, for a convolution, over every position."""
    troughs: torch.Tensor
    peaks: torch.Tensor
    """`[all photos, C]`: each photo's extremes."""
    importance: torch.Tensor
    """`[C]`: the variance that unit noise here adds to the gap between the two best logits."""

    def mapped(self, gain: torch.Tensor | float, offset: float = 0) -> Observed:
        """The statistics of `value * gain + offset`, for a positive gain."""
        fields = ("samples", "means", "troughs", "peaks")
        moved = {field: (getattr(self, field) * gain).add_(offset) for field in fields}
        return replace(self, **moved, importance=self.importance / gain**2)

    def clamped(self, bounds: ops.Bounds) -> Observed:
        return replace(self, troughs=self.troughs.clamp(*bounds), peaks=self.peaks.clamp(*bounds))


Observations = dict[str, Observed]


@torch.inference_mode(False)
def observe(graph: Graph, pixels: Pixels, sampled_photos: int) -> Observations:
    """Extremes come from every photo, and samples from the first `sampled_photos`."""
    sampled_photos = min(sampled_photos, len(pixels))
    random = torch.Generator().manual_seed(0)
    positions = {node.name: _positions(node, sampled_photos, random) for node in graph}
    tables = activations_by_output(graph)
    gates = {table.gate for table in tables.values() if table.gate}
    found: dict[str, dict[str, list[torch.Tensor]]] = defaultdict(lambda: defaultdict(list))

    def step(node: Node, inputs: Sequence[torch.Tensor], start: int) -> torch.Tensor:
        # An activation's statistics follow from its input's, and SiLU is quicker in one piece.
        if node.name in gates:
            return inputs[0]
        if node.name in tables:
            return tables[node.name].curve(inputs[0])
        conv = node.op if isinstance(node.op, ops.Conv) else None
        value = conv.convolve(inputs[0]) if conv else node.op.compute(inputs)
        bounds, rows = conv.bounds if conv else ops.UNBOUNDED, _rows(value)
        record = found[node.name]
        if len(chosen := positions[node.name][start : start + _BATCH]):
            record["samples"].append(rows[torch.arange(len(chosen))[:, None], chosen])
            averaged = rows[: len(chosen)] if conv else record["samples"][-1]
            record["means"].append(_reduce(torch.mean, averaged))
        troughs = rows[:, 0] * 0 if bounds[0] == 0 else _reduce(torch.amin, rows)
        record["troughs"].append(troughs.clamp(*bounds))
        record["peaks"].append(_reduce(torch.amax, rows).clamp(*bounds))
        return ops.bound_(value, bounds)

    with torch.no_grad():
        for start in range(0, len(pixels), _BATCH):
            batch = as_input(pixels[start : start + _BATCH])
            output_of(graph, batch, partial(step, start=start))
    importance = _importance(graph, pixels[:_GRADIENT_PHOTOS], tables, gates)
    seen: Observations = {}
    for node in graph:
        if node.name in found:
            joined = {field: torch.cat(parts) for field, parts in found.pop(node.name).items()}
            joined["means"] = joined["means"].mean(0)
            seen[node.name] = Observed(
                positions[node.name], importance=importance[node.name], **joined
            )
        elif node.inputs:
            curve = tables[node.name].curve if node.name in tables else torch.sigmoid
            seen[node.name] = _through(curve, seen[node.inputs[0]], importance[node.name])
    return seen


def with_headroom(graph: Graph, seen: Observations, factor: float) -> Observations:
    """As if each photo's extremes were `factor` further out, for when real ones may well be."""
    widened = {}
    for name, observed in seen.items():
        node = graph[name]
        # A pooled value has one sample to a photo, so its tail is the least known.
        reach = factor**4 if node.shape[:2] == (1, 1) else factor
        troughs = observed.troughs.minimum(observed.troughs * reach)
        wider = replace(
            observed, troughs=troughs, peaks=observed.peaks.maximum(observed.peaks * reach)
        )
        fixed = node.op.fixed_range or isinstance(node.op, ops.Shift)
        widened[name] = observed if fixed else wider.clamped(node.op.bounds)
    return widened


def _through(
    curve: Callable[[torch.Tensor], torch.Tensor], source: Observed, importance: torch.Tensor
) -> Observed:
    kept = max(1, _VALUES_SAMPLED // (len(source.samples) * len(importance)))
    samples = curve(source.samples[:, :kept].clamp(source.troughs.amin(0), source.peaks.amax(0)))
    # SiLU and hard-swish dip below zero, and are lowest near -1.4.
    dip = curve(source.peaks.clamp(max=-1.4).maximum(source.troughs))
    troughs = curve(source.troughs).minimum(dip)
    positions, means = source.positions[:, :kept], samples.mean((0, 1))
    return Observed(positions, samples, means, troughs, curve(source.peaks), importance)


def _rows(value: torch.Tensor) -> torch.Tensor:
    return value.permute(0, 2, 3, 1).flatten(1, 2)


def _reduce(reduction: Callable[..., torch.Tensor], rows: torch.Tensor) -> torch.Tensor:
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
    each = max(1, -(-rows // photos))
    if each >= height * width:
        return torch.rand(photos, height * width, generator=random).argsort(1)
    return torch.randint(height * width, (photos, each), generator=random)


def _margins(graph: Graph, logits: torch.Tensor) -> torch.Tensor:
    """For each photo, the quantity whose sign decides its answer."""
    if graph.ending == "sigmoid":
        return logits.abs().amin(1)
    best = logits[:, : graph.classes].topk(min(2, graph.classes)).values
    return best[:, 0] - best[:, 1:].sum(1) + logits[:, graph.classes :].sum(1)


def _importance(
    graph: Graph, pixels: Pixels, tables: dict[str, Activation], gates: set[str]
) -> dict[str, torch.Tensor]:
    totals = {node.name: torch.zeros(node.shape[2]) for node in graph}

    def record(name: str, gradient: torch.Tensor) -> None:
        totals[name] += _reduce(torch.sum, _rows(gradient.square())).sum(0) / len(pixels)

    def step(node: Node, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        if node.name in gates:
            return inputs[0]
        value = (
            tables[node.name].curve(inputs[0]) if node.name in tables else node.op.compute(inputs)
        )
        value.register_hook(partial(record, node.name))
        return value

    with torch.enable_grad():
        for batch in as_input(pixels).split(4):
            logits = output_of(graph, batch.requires_grad_(), step)
            _margins(graph, logits.flatten(1)).sum().backward()
    # A few photos say little about any one channel, so each is drawn toward its layer's median.
    return {name: total + 0.25 * total.median() for name, total in totals.items()}
