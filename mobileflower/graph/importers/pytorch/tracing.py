"""Bookkeeping for capture: which graph value each PyTorch tensor stands for.

Reshapes, transposes and slices make no node. They are replayed on a tensor of addresses, which
says where each element came from. When a real operation reads the result, the addresses must
amount to a choice of whole channels.
"""

import math
from collections import Counter
from dataclasses import dataclass

import torch

from mobileflower.graph import ops
from mobileflower.graph.graph import Node, Shape


class Refused(Exception):
    """An operation was used in a way that the graph can't express. The message says how."""


@dataclass(frozen=True, eq=False)
class Traced:
    node: Node
    shape: torch.Size
    moved: torch.Tensor | None = None
    """For each element, its flat index in the node's `[C, H, W]` output; None if in order."""
    padding: ops.Padding = (0, 0, 0, 0)
    """Explicit padding, waiting for the convolution or pool that reads it."""
    fill: float = 0

    @property
    def addresses(self) -> torch.Tensor:
        if any(self.padding):
            raise Refused("after padding")
        if self.moved is None:
            return torch.arange(math.prod(self.shape), dtype=torch.int32).view(self.shape)
        return self.moved


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.layer = "input"
        self._uses: Counter[str] = Counter()

    def add(self, op: ops.Op, inputs: list[Node], shape: Shape | None = None) -> Node:
        self._uses[self.layer] += 1
        count = self._uses[self.layer]
        name = self.layer if count == 1 else f"{self.layer}#{count}"
        names = tuple(node.name for node in inputs)
        self.nodes.append(Node(name, op, names, shape or inputs[0].shape, self.layer))
        return self.nodes[-1]

    def affine(self, source: Node, scale: torch.Tensor | float, bias: torch.Tensor | float) -> Node:
        """`source * scale + bias` per channel, as a convolution that the passes can fold."""
        ones = torch.ones(source.shape[2])
        conv = ops.Conv((ones * scale).view(-1, 1, 1, 1), ones * bias, groups=len(ones))
        return self.add(conv, [source])

    def feature_map(self, traced: Traced) -> Node:
        """The node that holds `traced`, whose axes must be batch, channels, then positions."""
        if any(traced.padding):
            raise Refused("after padding")
        height, width, channels = traced.node.shape
        area, positions = height * width, tuple(traced.shape[2:])
        laid_out = len(traced.shape) >= 2 and traced.shape[0] == 1 and math.prod(positions) == area
        if not laid_out or (len(positions) == 2 and positions != (height, width)):
            raise Refused("on a tensor whose positions were rearranged")
        if traced.moved is None:
            return traced.node
        rows = traced.moved.reshape(-1, area)
        chosen = rows[:, 0] // area
        if not torch.equal(rows, chosen[:, None] * area + torch.arange(area, dtype=torch.int32)):
            raise Refused("on a tensor whose positions were rearranged")
        if chosen.tolist() == list(range(channels)):
            return traced.node
        select = ops.Select(tuple(chosen.tolist()))
        for node in self.nodes:
            if node.inputs == (traced.node.name,) and node.op == select:
                return node
        return self.add(select, [traced.node], (height, width, len(chosen)))
