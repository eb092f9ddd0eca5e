"""Checking each lowered operation against PyTorch's own.

No photo reaches every bound of a deep network, so each operation is tried by itself, on values from
tiny to huge.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from mobileflower.graph import ops
from mobileflower.graph.graph import Node
from mobileflower.graph.importers.pytorch.tracing import Traced

_LARGEST_POWER = 12
_TOLERANCE = 1e-4
_SUMS = ops.Conv | ops.GlobalMean


def agrees(
    operation: Callable[..., Any], arguments: Any, added: Sequence[Node], made: Traced
) -> bool:
    """Whether `made`, through the nodes `added`, is what `operation` gives for its arguments."""
    random = torch.Generator().manual_seed(0)
    values: dict[str, torch.Tensor] = {}

    def stand_in(traced: Traced) -> torch.Tensor:
        if traced.node.name not in values:
            height, width, channels = traced.node.shape
            spread = torch.rand(1, channels, height, width, generator=random).mul_(2).sub_(1)
            # The hyperbolic sine spreads them evenly over the orders of magnitude.
            values[traced.node.name] = spread.mul_(_LARGEST_POWER).sinh_().mul_(0.1)
            if any(traced.padding):  # A pool may count on its input's bounds.
                values[traced.node.name].clamp_(*traced.node.op.bounds)
        return _tensor(traced, values).clone()

    inputs, options = tree_map_only(Traced, stand_in, arguments)
    expected = tree_leaves(operation(*inputs, **options))[0]
    for node in added:
        values[node.name] = node.op.compute([values[name] for name in node.inputs])
    given = _tensor(made, values).reshape(expected.shape)
    # A sum's rounding follows its largest terms. Any other result is right to its own size.
    sums = any(node.op.work == "arithmetic" or isinstance(node.op, _SUMS) for node in added)
    slack = _TOLERANCE * (1 + (expected.abs().max().item() if sums else 0))
    return torch.allclose(given, expected.float(), _TOLERANCE, slack)


def _tensor(traced: Traced, values: dict[str, torch.Tensor]) -> torch.Tensor:
    value = values[traced.node.name]
    value = value.reshape(traced.shape) if traced.moved is None else value.flatten()[traced.moved]
    top, bottom, left, right = traced.padding
    sides = left, right, top, bottom
    return functional.pad(value, sides, value=traced.fill) if any(sides) else value
