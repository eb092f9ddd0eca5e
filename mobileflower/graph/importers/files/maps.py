"""The operations that model files share, on tensors of any layout.

Capture wants channels before positions, and a file may have them either way round, or change its
mind halfway. So every tensor is kept channels-first, with a note of how the file sees it, and a
transposition only changes that note. Every axis below is numbered as the file sees it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch.nn import functional

from mobileflower.graph.importers.pytorch.tracing import Refused
from mobileflower.graph.ops import Padding

CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
"""The transpositions to each layout from the other."""


@dataclass(frozen=True, eq=False)
class Map:
    tensor: torch.Tensor
    order: tuple[int, ...]
    """For each of the file's axes, the tensor's."""

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Self:
        return cls(tensor, tuple(range(tensor.dim())))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape[axis] for axis in self.order)

    def transposed(self, axes: Sequence[int]) -> Map:
        return Map(self.tensor, tuple(self.order[axis] for axis in axes))

    def as_stored(self) -> torch.Tensor:
        """As the file sees it."""
        in_order = self.order == tuple(range(len(self.order)))
        return self.tensor if in_order else self.tensor.permute(self.order)

    def like(self, other: Map) -> torch.Tensor:
        """Arranged as `other.tensor` is."""
        return self.transposed(np.argsort(other.order).tolist()).as_stored()

    def apply(self, function: Callable[..., torch.Tensor], *arguments: Any) -> Map:
        return Map(function(self.tensor, *arguments), self.order)


def reshape(x: Map, shape: Sequence[int]) -> Map:
    """The channels are taken to go where their first elements go. Capture refuses anything else."""
    tensor = x.as_stored().reshape([int(length) for length in shape])
    made, rank = Map.of(tensor), tensor.dim()
    if made.shape == x.shape:
        return x
    place = x.order.index(1) if len(x.order) > 1 else 0
    start = math.prod(x.shape[:place])
    spans = {a: (math.prod(made.shape[:a]), math.prod(made.shape[: a + 1])) for a in range(1, rank)}
    same = [a for a, span in spans.items() if span == (start, math.prod(x.shape[: place + 1]))]
    axis = min(same or [a for a, (low, high) in spans.items() if low <= start < high], default=1)
    if axis < 2:
        return made
    front = [0, axis, *(other for other in range(1, rank) if other != axis)]
    return Map(tensor.permute(front), tuple(np.argsort(front).tolist()))


def arithmetic(function: Callable[..., torch.Tensor], a: Any, b: Any) -> Map:
    """Of two maps, or of a map and a constant, broadcast as NumPy does."""
    rank = max(len(a.shape), len(b.shape))
    a, b = (
        reshape(x, (1,) * (rank - len(x.shape)) + x.shape) if isinstance(x, Map) else x
        for x in (a, b)
    )
    lead = max((x for x in (a, b) if isinstance(x, Map)), key=lambda x: x.tensor.numel())

    def arranged(x: Any) -> torch.Tensor:
        if isinstance(x, Map):
            return x.like(lead)
        constant = weights(x)
        return Map.of(constant.reshape((1,) * (rank - x.ndim) + tuple(x.shape))).like(lead)

    return Map(function(arranged(a), arranged(b)), lead.order)


def extreme(x: Any, other: Any, larger: bool) -> Map:
    x, other = (x, other) if isinstance(x, Map) else (other, x)
    if isinstance(other, np.ndarray):
        return Map.apply(x, torch.clamp_min if larger else torch.clamp_max, other.item())
    return arithmetic(torch.maximum if larger else torch.minimum, x, other)


def weights(constant: Any) -> torch.Tensor:
    if isinstance(constant, Map):
        raise Refused("with weights that depend on the photo")
    return constant if isinstance(constant, torch.Tensor) else torch.tensor(constant.astype("f"))


def same_padding(
    sides: Sequence[int], window: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> Padding:
    """TensorFlow's, which puts an odd row or column at the far edge."""
    rows, columns = (
        max((math.ceil(side / step) - 1) * step + (length - 1) * gap + 1 - side, 0)
        for side, length, step, gap in zip(sides, window, stride, dilation, strict=True)
    )
    return rows // 2, rows - rows // 2, columns // 2, columns - columns // 2


def convolve(
    planes: torch.Tensor,
    weight: Any,
    bias: Any,
    stride: Sequence[int],
    padding: Padding,
    dilation: Sequence[int],
) -> Map:
    planes, even = _padded(planes, padding, 0)
    groups, bias = planes.shape[1] // weight.shape[1], None if bias is None else weights(bias)
    return Map.of(functional.conv2d(planes, weights(weight), bias, stride, even, dilation, groups))


def max_pool(
    planes: torch.Tensor, window: list[int], stride: list[int], padding: Padding, ceil: bool = False
) -> Map:
    planes, even = _padded(planes, padding, -math.inf)
    return Map.of(functional.max_pool2d(planes, window, stride, even, ceil_mode=ceil))


def average_pool(
    planes: torch.Tensor,
    window: list[int],
    stride: list[int],
    padding: Padding,
    ceil: bool = False,
    counts_padding: bool = False,
) -> Map:
    def pooled(values: torch.Tensor, counting: bool) -> torch.Tensor:
        values, even = _padded(values, padding, 0)
        return functional.avg_pool2d(values, window, stride, even, ceil, counting)

    if counts_padding or padding[::2] == padding[1::2]:
        return Map.of(pooled(planes, counts_padding))
    return Map.of(pooled(planes, True) / pooled(torch.ones(1, 1, *planes.shape[2:]), True))


def dense(x: Map, weight: Any, bias: Any) -> Map:
    """Over the last axis. `weight` is `[outputs, inputs]`."""
    weight, bias = weights(weight), None if bias is None else weights(bias).reshape(-1)
    if x.order == CHANNELS_LAST:
        return x.apply(functional.conv2d, weight[:, :, None, None], bias)
    rows = functional.linear(x.as_stored().reshape(-1, x.shape[-1]), weight, bias)
    return reshape(Map.of(rows), (*x.shape[:-1], len(weight)))


def reduce(function: Callable[..., torch.Tensor], x: Map, axes: Any, keep: bool) -> Map:
    chosen = [axis % len(x.order) for axis in np.ravel(axes).tolist()]
    own = [x.order[axis] for axis in chosen]
    if function is torch.mean and len(x.order) == 4 and own in ([2], [3]):
        window = [length if axis in own else 1 for axis, length in enumerate(x.tensor.shape)]
        result = x.apply(functional.avg_pool2d, window[2:])
    else:
        result = x.apply(function, own, True)
    if keep:
        return result
    return reshape(result, [length for axis, length in enumerate(x.shape) if axis not in chosen])


def concatenate(parts: Sequence[Any], axis: int) -> Map:
    lead = next(part for part in parts if isinstance(part, Map))
    maps = (part if isinstance(part, Map) else Map.of(weights(part)) for part in parts)
    return Map(torch.cat([part.like(lead) for part in maps], lead.order[axis]), lead.order)


def split(x: Map, axis: int, lengths: int | list[int]) -> list[Map]:
    return [Map(part, x.order) for part in x.tensor.split(lengths, x.order[axis])]


def cut(x: Map, axis: int, start: int | None, stop: int | None, step: int = 1) -> Map:
    own = x.order[axis]
    taken = range(x.shape[axis])[start:stop:step]
    if taken == range(x.shape[axis]):
        return x
    index = slice(min(taken), max(taken) + 1, abs(step))
    part = x.tensor[(slice(None),) * own + (index,)]
    return Map(part.flip(own) if step < 0 else part, x.order)


def gather(x: Map, axis: int, indices: Any) -> Map:
    if indices.ndim > 1:
        raise Refused("with a table of indices")
    parts = [cut(x, axis, index, index + 1 or None) for index in np.ravel(indices).tolist()]
    if indices.ndim:
        return concatenate(parts, axis)
    return reshape(parts[0], np.delete(x.shape, axis).tolist())


def pad(x: Map, sides: Any, fill: float) -> Map:
    """`sides` is `[axes, 2]`: how much goes before, and how much after."""
    lengths = np.asarray(sides)[np.argsort(x.order)][::-1].flatten().tolist()
    return x.apply(functional.pad, lengths, "constant", fill) if any(lengths) else x


def _padded(planes: torch.Tensor, padding: Padding, fill: float) -> tuple[torch.Tensor, list[int]]:
    """And the even padding that is left for the operation to add."""
    top, bottom, left, right = padding
    if planes.dim() != 4:
        raise Refused("that isn't two-dimensional")
    if (top, left) == (bottom, right):
        return planes, [top, left]
    return functional.pad(planes, (left, right, top, bottom), value=fill), [0, 0]
