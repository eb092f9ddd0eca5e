"""From a float graph to an int8 one."""

from dataclasses import dataclass, replace

from mobileflower.data.preprocessing import Pixels
from mobileflower.graph import ops
from mobileflower.graph.graph import Graph
from mobileflower.quantize.equalising import equalise
from mobileflower.quantize.fitting import fit_weights
from mobileflower.quantize.gate_splitting import split_gates, worthwhile_splits
from mobileflower.quantize.observing import observe
from mobileflower.quantize.ranges import choose_ranges


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    errors: dict[str, float]


def quantize(graph: Graph, pixels: Pixels, seen=None, budget=0.1, photos=128, grey=False) -> Quantized:
    seen = seen or observe(graph, pixels)
    splits = worthwhile_splits(graph, seen, budget)
    graph, seen = equalise(*split_gates(graph, seen, splits))
    ranges = choose_ranges(graph, seen)
    graph = Graph(
        replace(n, quantization=ranges[n.name].quantization, op=ops.Shift(n.op.offsets.round()) if isinstance(n.op, ops.Shift) else n.op) for n in graph
    )
    if grey:
        from mobileflower.graph.graph import Quantization
        n = list(graph)[1]
        m = n.op.offsets.mean().round()
        graph = graph.with_nodes([replace(n, op=ops.Shift(m.expand(3)), quantization=Quantization(1, int(-128 - m)))])
    graph, errors = fit_weights(graph, seen, pixels[:photos])
    return Quantized(graph, {k: (v.error, errors.get(k, 0)) for k, v in ranges.items()})
