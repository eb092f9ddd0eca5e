"""Costlier recovery, for a model that failed the gate. It chooses without the gate's photos."""

from dataclasses import replace

import numpy as np

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.gate.statistics import likely_drop
from mobileflower.graph import ops
from mobileflower.graph.cost import added_cost
from mobileflower.graph.execution import probabilities
from mobileflower.graph.graph import Graph
from mobileflower.quantize.activations import activations_by_output
from mobileflower.quantize.pipeline import Effort, Prepared, Quantized, finish, prepare
from mobileflower.quantize.ranges.detector import detector_nodes
from mobileflower.quantize.recovery.reconstruction import reconstruct

_FULL_EFFORT = Effort(fitting_photos=128, budget=0.3, payback=0.5)
_FEWEST_SPARE = 32
# The gate's photos are other ones, so aim well inside its limit.
_AIM = 0.5
# Beyond this share of its convolutions in float, a file is no longer an int8 one.
_MOST_IN_FLOAT = 0.5


def escalate(
    graph: Graph, pixels: Pixels, spare: Pixels, max_drop: float, *, synthetic: bool = False
) -> Quantized | None:
    """The cheapest graph expected to lose well under `max_drop`, else the best one found."""
    if len(spare) < _FEWEST_SPARE:
        kept = len(pixels) - min(_FEWEST_SPARE, len(pixels) // 4)
        pixels, spare = pixels[:kept], np.concatenate([pixels[kept:], spare])
    if not len(spare):
        return None
    reference = probabilities(graph, spare)

    def drop(candidate: Quantized) -> float:
        return likely_drop(reference, probabilities(candidate.graph, spare), graph.ending)

    prepared = prepare(graph, pixels, _FULL_EFFORT, synthetic=synthetic)
    plain = finish(prepared)
    # Training photos raise no doubt, so they can't show the noise of "none of these".
    detector = frozenset(node.name for node in detector_nodes(prepared.graph))
    if detector and drop(plain) <= _AIM * max_drop:
        return _with_float(prepared, plain, detector)
    rebuilt, blocks = reconstruct(prepared, plain)
    step = f"Reconstructed the blocks that end at {', '.join(blocks)}, at no cost on the phone."
    candidates = [plain, replace(plain, graph=rebuilt, steps=[*plain.steps, step])]
    lowest, best = min(((drop(c), c) for c in candidates[: 1 + bool(blocks)]), key=lambda s: s[0])
    if lowest <= _AIM * max_drop:
        return best

    ladder = _float_ladder(plain)
    low, high, count = 0, len(ladder) + 1, 1
    met = None
    # Double the count until it is enough, then bisect for the fewest.
    while low + 1 < high:
        candidate = _with_float(prepared, plain, ladder[count - 1])
        found = drop(candidate)
        progress.note(f"With {len(candidate.float_layers)} layers in float: {found:.2f} points.")
        if found <= _AIM * max_drop:
            high, met = count, candidate
        else:
            low = count
            if found < lowest / 2:
                lowest, best = found, candidate
        count = (low + high) // 2 if met else min(2 * count, len(ladder))
    return met or best


def _float_ladder(quantized: Quantized) -> list[frozenset[str]]:
    """Ever larger sets of nodes to keep in float. A value is exact once its readers are in too."""
    graph = quantized.graph
    convolutions = {node.name for node in graph if isinstance(node.op, ops.Conv)}
    pairs = [{name, a.gate} for name, a in activations_by_output(graph).items() if a.gate]
    ladder = [frozenset[str]()]
    for name in sorted(quantized.node_errors, key=lambda name: -quantized.node_errors[name]):
        added = {name, *(reader.name for reader in graph.readers[name])}
        added = added.union(*(pair for pair in pairs if pair & added))
        added = {n for n in added if not isinstance(graph[n].op, ops.Input | ops.Shift)}
        chosen = ladder[-1] | added
        if len(chosen & convolutions) > max(2, _MOST_IN_FLOAT * len(convolutions)):
            break
        if chosen != ladder[-1]:
            ladder.append(chosen)
    return ladder[1:]


def _with_float(prepared: Prepared, plain: Quantized, names: frozenset[str]) -> Quantized:
    mixed = finish(prepared, names)
    layers = dict.fromkeys(node.layer for node in prepared.graph if node.name in names)
    step = f"Kept {', '.join(layers)} in float, for {added_cost(plain.graph, mixed.graph)}."
    return replace(mixed, node_errors=plain.node_errors, steps=[*mixed.steps, step])
