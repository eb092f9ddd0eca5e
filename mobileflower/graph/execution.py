"""Running a graph in PyTorch. Values are channels-last `[N, C, H, W]` tensors of real numbers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from mobileflower.graph.graph import Graph, Node
from mobileflower.graph.ops import Quantization
from mobileflower.model import Ending, Probabilities

_BATCH = 8


def run(graph: Graph, pixels: NDArray[Any]) -> torch.Tensor:
    """`[N, logits]` for raw `[N, H, W, 3]` pixels, with any int8 rounding simulated."""
    return output_of(graph, as_input(pixels), simulate).flatten(1)


def probabilities(graph: Graph, pixels: NDArray[Any]) -> Probabilities:
    """What a file of this graph answers."""
    with torch.no_grad():
        logits = [run(graph, pixels[at : at + _BATCH]) for at in range(0, len(pixels), _BATCH)]
    return scores_of(torch.cat(logits), graph.ending).numpy()


def scores_of(logits: torch.Tensor, ending: Ending) -> torch.Tensor:
    match ending:
        case "softmax":
            return logits.softmax(1)
        case "sigmoid":
            return logits.sigmoid()
        case "open":
            return logits[:, :-1].softmax(1) * logits[:, -1:].sigmoid()


def as_input(pixels: NDArray[Any]) -> torch.Tensor:
    return torch.tensor(pixels).float().permute(0, 3, 1, 2)


def output_of[Value](
    graph: Graph, first: Value, step: Callable[[Node, Sequence[Value]], Value]
) -> Value:
    """Apply `step` to each node and its inputs, keeping only the values that are still needed."""
    live = {graph.input.name: first}
    for node in graph:
        if node.inputs:
            live[node.name] = step(node, [live[name] for name in node.inputs])
        for name in set(node.inputs):
            if graph.readers[name][-1] is node:
                del live[name]
    return live[graph.output.name]


def simulate(node: Node, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    value = node.op.compute(inputs)
    if node.quantization is None or node.op.picks:
        return value
    return round_(value, node.quantization)


def round_(value: torch.Tensor, quantization: Quantization) -> torch.Tensor:
    """Move `value`, in place, to the nearest numbers that int8 can hold."""
    scale, zero = quantization.scale, quantization.zero
    return value.mul_(1 / scale).round_().clamp_(-128 - zero, 127 - zero).mul_(scale)
