"""From a float graph to an int8 one."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import torch

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.graph.cost import added_cost
from mobileflower.graph.graph import Graph
from mobileflower.quantize.observing import Observations, observe, with_headroom
from mobileflower.quantize.ranges.centring import centre_pixels
from mobileflower.quantize.ranges.choosing import Ranges, choose_ranges
from mobileflower.quantize.ranges.detector import unclipped, with_full_doubts
from mobileflower.quantize.ranges.equalising import equalise
from mobileflower.quantize.ranges.gate_splitting import split_gates, worthwhile_splits
from mobileflower.quantize.ranges.legal_scales import legalise
from mobileflower.quantize.ranges.placing import place_ranges, separate_unlike_inputs
from mobileflower.quantize.weights.fitting import fit_weights


@dataclass(frozen=True)
class Effort:
    fitting_photos: int = 48
    """Ranges come from every photo, but more than these hardly improve the weights."""
    budget: float = 0.1
    """The share of the cost that equalising across SiLU and hard-swish may usually add."""
    payback: float = 2.0
    """The percent of error that it must remove for each percent of cost."""


USUAL_EFFORT = Effort()
# Fewer photos than this, or made-up ones, fall short of the values that real use brings.
_ENOUGH_PHOTOS = 96
_SYNTHETIC_HEADROOM = 1.15


@dataclass(frozen=True)
class Prepared:
    """A float graph that is ready for its integer weights."""

    graph: Graph
    seen: Observations
    ranges: Ranges
    pixels: Pixels
    steps: list[str]


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    node_errors: dict[str, float]
    """What each node, in int8, adds to the variance of the gap between the two best logits."""
    steps: list[str]
    """What was done, for the report."""
    float_layers: frozenset[str] = frozenset()

    @property
    def layer_errors(self) -> dict[str, float]:
        errors: dict[str, float] = defaultdict(float)
        for name, error in self.node_errors.items():
            errors[self.graph[name].layer] += error
        return errors


def quantize(graph: Graph, pixels: Pixels, *, synthetic: bool = False) -> Quantized:
    return finish(prepare(graph, pixels, synthetic=synthetic))


@torch.inference_mode(False)
def prepare(
    original: Graph, pixels: Pixels, effort: Effort = USUAL_EFFORT, *, synthetic: bool = False
) -> Prepared:
    graph = separate_unlike_inputs(original)
    seen = observe(graph, pixels, effort.fitting_photos)
    headroom = _SYNTHETIC_HEADROOM if synthetic else (_ENOUGH_PHOTOS / len(pixels)) ** 0.04
    if headroom > 1:
        seen = with_headroom(graph, seen, headroom)
    seen = with_full_doubts(graph, seen)
    splits = worthwhile_splits(graph, seen, effort.budget, effort.payback)
    graph, seen = split_gates(graph, seen, splits)  # Before equalising, which it unblocks.
    graph, seen = equalise(graph, seen)  # Before the ranges, which it changes.
    graph, ranges = centre_pixels(graph, seen, choose_ranges(graph, seen), pixels)
    ranges = unclipped(graph, seen, ranges)
    steps = [
        "Equalised channels, chose ranges by their error, refitted and rounded the weights, and "
        "corrected biases, all at no cost on the phone."
    ]
    if splits:
        steps.append(
            f"Equalised across SiLU or hard-swish in {len(splits)} of the layers, for "
            f"{added_cost(original, graph)}."
        )
    return Prepared(graph, seen, legalise(graph, ranges), pixels[: effort.fitting_photos], steps)


@torch.inference_mode(False)
def finish(prepared: Prepared, in_float: Collection[str] = ()) -> Quantized:
    """Give integer weights to every node but those named by `in_float`."""
    ranged = place_ranges(prepared.graph, prepared.ranges, in_float)
    graph, rounding = fit_weights(ranged, prepared.seen, prepared.pixels)
    errors = {name: float(r.error) + rounding.get(name, 0) for name, r in prepared.ranges.items()}
    layers = frozenset(graph[name].layer for name in in_float)
    return Quantized(graph, errors, prepared.steps, layers)
