"""Recognising the smooth activations, which the runtimes turn into one int8 lookup table each."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node


@dataclass(frozen=True)
class Activation:
    curve: Callable[[torch.Tensor], torch.Tensor]
    source: Node
    output: Node
    gate: str | None = None
    """The name of SiLU's inner sigmoid."""


def activation_after(graph: Graph, node: Node) -> Activation | None:
    """The sigmoid, SiLU or hard-swish that is all that reads `node`."""
    readers = graph.readers[node.name]
    match [reader.op for reader in readers]:
        case [ops.Sigmoid()]:
            return Activation(torch.sigmoid, node, readers[0])
        case [ops.HardSwish()]:
            return Activation(functional.hardswish, node, readers[0])
        case [ops.Sigmoid(), ops.Mul()]:
            gate, product = readers
            if product.inputs == (node.name, gate.name) and graph.readers[gate.name] == [product]:
                return Activation(functional.silu, node, product, gate.name)
    return None


def activations_by_output(graph: Graph) -> dict[str, Activation]:
    return {found.output.name: found for node in graph if (found := activation_after(graph, node))}
