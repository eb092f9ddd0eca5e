"""Label-free reconstruction: train a block's integer weights to give the float block's output.

It sees what layer-by-layer fitting can't: the activations, gates and shortcuts in between.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.graph import ops
from mobileflower.graph.execution import as_input, output_of, simulate
from mobileflower.graph.graph import Graph, Node
from mobileflower.quantize.pipeline import Prepared, Quantized
from mobileflower.quantize.weights.rounding import with_integers

_BLOCKS = 3
_CONVOLUTIONS_PER_BLOCK = 3
_STEPS, _BATCH = 80, 8
_MOST_VALUES = 2**26
# In steps of the weights, and of the output.
_WEIGHT_RATE, _BIAS_RATE = 0.05, 0.005


@torch.inference_mode(False)
def reconstruct(prepared: Prepared, quantized: Quantized) -> tuple[Graph, list[str]]:
    """The graph with its worst blocks retrained, and the last layer of each that improved."""
    graph, improved = quantized.graph, []
    every = blocks(graph)
    worst = sorted(every, key=lambda block: -sum(quantized.node_errors[n.name] for n in block))
    for block in progress.track(
        [b for b in every if b in worst[:_BLOCKS]], "Reconstructing blocks"
    ):
        entry, last = graph[block[0].inputs[0]], block[-1].name
        largest = max(torch.Size(node.shape).numel() for node in (entry, block[-1]))
        pixels = prepared.pixels[: max(2 * _BATCH, _MOST_VALUES // largest)]
        inputs, targets = _values(graph, entry.name, pixels), _values(prepared.graph, last, pixels)
        weights = prepared.seen[last].importance.view(1, -1, 1, 1)
        part = graph.rebuilt([replace(entry, op=ops.Input(), inputs=()), *block])
        if trained := _train(part, inputs, targets, weights / weights.mean()):
            graph = graph.with_nodes(trained)
            improved.append(block[-1].layer)
    return graph, improved


def blocks(graph: Graph) -> list[list[Node]]:
    """Runs of nodes with one value in and one out."""
    found: list[list[Node]] = [[]]
    waiting = set(graph.readers[graph.input.name])
    for node in list(graph)[1:]:
        waiting.discard(node)
        found[-1].append(node)
        convolutions = sum(isinstance(member.op, ops.Conv) for member in found[-1])
        if not waiting and convolutions >= _CONVOLUTIONS_PER_BLOCK:
            found.append([])
        waiting.update(graph.readers[node.name])
    return [block for block in found if any(isinstance(node.op, ops.Conv) for node in block)]


def _values(graph: Graph, name: str, pixels: Pixels) -> torch.Tensor:
    prefix = graph.ending_at(name)
    with torch.no_grad():
        batches = (as_input(pixels[at : at + _BATCH]) for at in range(0, len(pixels), _BATCH))
        return torch.cat([output_of(prefix, batch, simulate) for batch in batches])


def _train(
    block: Graph, inputs: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor
) -> list[Node]:
    """The block's new convolutions, or none if photos that training didn't see got no better."""
    convs = {n.name: n.op for n in block if isinstance(n.op, ops.Conv) and n.op.integer}
    steps = {name: torch.tensor(c.integer.weight).float() for name, c in convs.items() if c.integer}
    nudges = {name: torch.zeros(len(conv.bias)) for name, conv in convs.items()}

    def current(node: Node) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        conv = convs[node.name]
        assert conv.integer and node.quantization
        bias = conv.bias + nudges[node.name] * node.quantization.scale
        return _rounded(steps[node.name], -127, 127), torch.tensor(conv.integer.scales), bias

    def step(node: Node, values: Sequence[torch.Tensor]) -> torch.Tensor:
        if node.name in convs:
            whole, scales, bias = current(node)
            weight = whole * scales.view(-1, 1, 1, 1)
            node = replace(node, op=replace(convs[node.name], weight=weight, bias=bias))
        q = node.quantization
        assert q
        return _rounded(node.op.compute(values) / q.scale, -128 - q.zero, 127 - q.zero) * q.scale

    def loss(photos: torch.Tensor) -> torch.Tensor:
        return (
            (output_of(block, inputs[photos], step) - targets[photos]).square() * weights
        ).mean()

    if len(inputs) < 4:
        return []
    held, fitted = torch.arange(len(inputs)).tensor_split([min(len(inputs) // 4, 2 * _BATCH)])
    before, random = loss(held), torch.Generator().manual_seed(0)
    groups = (steps, _WEIGHT_RATE), (nudges, _BIAS_RATE)
    optimiser = torch.optim.Adam(
        [{"params": [t.requires_grad_() for t in ts.values()], "lr": rate} for ts, rate in groups]
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    with torch.enable_grad():
        for _ in range(_STEPS):
            optimiser.zero_grad()
            (
                loss(fitted[torch.randperm(len(fitted), generator=random)[:_BATCH]]) / before
            ).backward()
            optimiser.step()
            schedule.step()
    with torch.no_grad():
        if not loss(held) < before:
            return []
        return [
            replace(node, op=with_integers(convs[node.name], *current(node), incoming))
            for node in block
            if node.name in convs and (incoming := block[node.inputs[0]].quantization)
        ]


def _rounded(values: torch.Tensor, low: int, high: int) -> torch.Tensor:
    """Rounded, with the gradient of the unrounded values."""
    values = values.clamp(low, high)
    return values + (values.round() - values).detach()
