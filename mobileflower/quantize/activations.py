"""Recognising the smooth activations, whose inputs matter only for what comes out of them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional

from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node


@dataclass(frozen=True)
class Activation:
    curve: Callable[[torch.Tensor], torch.Tensor]
    output: Node


def activation_after(graph: Graph, node: Node) -> Activation | None:
    """The sigmoid, SiLU or hard-swish that is all that reads `node`."""
    readers = graph.readers[node.name]
    match [reader.op for reader in readers]:
        case [ops.Sigmoid()]:
            return Activation(torch.sigmoid, readers[0])
        case [ops.HardSwish()]:
            return Activation(functional.hardswish, readers[0])
        case [ops.Sigmoid(), ops.Mul()] if graph.readers[readers[0].name] == [readers[1]]:
            return Activation(functional.silu, readers[1])
    return None
