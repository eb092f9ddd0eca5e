"""The operations of the typed graph. Every value is one photo's `[H, W, C]` feature map.

An operation holds all that the passes and the quantizer know about it: how to compute it, and the
traits of `Operator`. A new one joins `Op`, and mypy then names each writer that lacks its rule.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

type Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)
type Padding = tuple[int, int, int, int]
"""Top, bottom, left, right."""
type Values = Sequence[torch.Tensor]
"""Channels-last `[N, C, H, W]` tensors of real numbers."""
type Work = Literal["table", "arithmetic", "copy"]


@dataclass(frozen=True)
class Quantization:
    """The real value is `scale * (stored - zero)`, with `stored` from -128 to 127."""

    scale: float
    zero: int

    @property
    def low(self) -> float:
        return self.scale * (-128 - self.zero)

    @property
    def high(self) -> float:
        return self.scale * (127 - self.zero)


class Operator(ABC):
    """Each trait's default is right for any operation. Another value only makes it cheaper."""

    picks: ClassVar[bool] = False
    """It only picks among its inputs' values, so it shares their quantization."""
    passes_gain: ClassVar[bool] = False
    """Multiplying a channel of its one input multiplies the same channel of its output."""
    fixed_range: ClassVar[Quantization | None] = None
    """The only int8 output that the runtimes allow it."""
    work: ClassVar[Work] = "table"
    """What it does for each output, which a back end prices."""
    bounds: Bounds = UNBOUNDED
    """It clamps its output to these."""

    @abstractmethod
    def compute(self, inputs: Values) -> torch.Tensor:
        """The exact output. Only an operation that picks may return a view."""


@dataclass(frozen=True)
class Input(Operator):
    """Raw RGB values, 0 to 255."""

    fixed_range = Quantization(1, -128)

    def compute(self, inputs: Values) -> torch.Tensor:
        return inputs[0].clone()


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    """Symmetric and per output channel. The bias's scale is `scales` times the input's scale."""

    weight: NDArray[np.int8]
    scales: NDArray[np.float32]
    bias: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Conv(Operator):
    """Dense, grouped or depthwise. A linear layer is a convolution whose kernel covers its input.

    `weight` is `[out, in / groups, height, width]`. Where `integer` is set, `weight` and `bias`
    are the real numbers that it stands for.
    """

    weight: torch.Tensor
    bias: torch.Tensor
    stride: tuple[int, int] = (1, 1)
    padding: Padding = (0, 0, 0, 0)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    bounds: Bounds = UNBOUNDED
    integer: IntegerWeights | None = None

    @property
    def depthwise(self) -> bool:
        return self.groups > 1 and self.weight.shape[1] == 1

    def compute(self, inputs: Values) -> torch.Tensor:
        return bound_(self.convolve(inputs[0]), self.bounds)

    def convolve(self, x: torch.Tensor) -> torch.Tensor:
        """The output before its bounds."""
        top, bottom, left, right = self.padding
        if (top, left) != (bottom, right):
            x, top, left = _padded(x, self.padding), 0, 0
        return functional.conv2d(
            x, self.weight, self.bias, self.stride, (top, left), self.dilation, self.groups
        )


@dataclass(frozen=True)
class Add(Operator):
    """Of two values; either may have length 1 along any axis."""

    bounds: Bounds = UNBOUNDED
    work = "arithmetic"

    def compute(self, inputs: Values) -> torch.Tensor:
        return bound_(inputs[0] + inputs[1], self.bounds)


@dataclass(frozen=True)
class Mul(Operator):
    """Of two values; either may have length 1 along any axis."""

    work = "arithmetic"

    def compute(self, inputs: Values) -> torch.Tensor:
        return inputs[0] * inputs[1]


@dataclass(frozen=True, eq=False)
class Shift(Operator):
    """Adds a constant to each channel. In an int8 graph the constants are whole input steps."""

    offsets: torch.Tensor

    def compute(self, inputs: Values) -> torch.Tensor:
        return inputs[0] + self.offsets.view(1, -1, 1, 1)


@dataclass(frozen=True)
class Clamp(Operator):
    bounds: Bounds
    passes_gain = True

    def compute(self, inputs: Values) -> torch.Tensor:
        return inputs[0].clamp(*self.bounds)


@dataclass(frozen=True)
class Sigmoid(Operator):
    fixed_range = Quantization(1 / 256, -128)

    def compute(self, inputs: Values) -> torch.Tensor:
        return inputs[0].sigmoid()


@dataclass(frozen=True)
class HardSwish(Operator):
    def compute(self, inputs: Values) -> torch.Tensor:
        return functional.hardswish(inputs[0])


@dataclass(frozen=True)
class GlobalMean(Operator):
    """Over height and width, to `[1, 1, C]`."""

    passes_gain = True

    def compute(self, inputs: Values) -> torch.Tensor:
        return inputs[0].mean((2, 3), keepdim=True)


@dataclass(frozen=True)
class MaxPool(Operator):
    """Padding never wins."""

    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: Padding = (0, 0, 0, 0)
    picks = passes_gain = True

    def compute(self, inputs: Values) -> torch.Tensor:
        padded = _padded(inputs[0], self.padding, -math.inf)
        return functional.max_pool2d(padded, self.kernel, self.stride)


@dataclass(frozen=True)
class ChannelMax(Operator):
    """Over channels, to `[H, W, 1]`."""

    picks = True

    def compute(self, inputs: Values) -> torch.Tensor:
        return inputs[0].amax(1, keepdim=True)


@dataclass(frozen=True)
class Concat(Operator):
    """Along channels."""

    picks = True
    work = "copy"

    def compute(self, inputs: Values) -> torch.Tensor:
        return torch.cat([part.permute(0, 2, 3, 1) for part in inputs], 3).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class Slice(Operator):
    """Channels `start` to `stop`."""

    start: int
    stop: int
    picks = True
    work = "copy"

    def compute(self, inputs: Values) -> torch.Tensor:
        return inputs[0][:, self.start : self.stop]


@dataclass(frozen=True)
class Select(Operator):
    """Any choice of channels. The passes remove it, so writers never meet one."""

    channels: tuple[int, ...]

    def compute(self, inputs: Values) -> torch.Tensor:
        return inputs[0][:, list(self.channels)]


@dataclass(frozen=True)
class Convert(Operator):
    """Between int8 and float, on either side of a layer that is kept in float."""

    def compute(self, inputs: Values) -> torch.Tensor:
        return inputs[0].clone()


type Op = (
    Input
    | Conv
    | Add
    | Mul
    | Shift
    | Clamp
    | Sigmoid
    | HardSwish
    | GlobalMean
    | MaxPool
    | ChannelMax
    | Concat
    | Slice
    | Select
    | Convert
)


def bound_(value: torch.Tensor, bounds: Bounds) -> torch.Tensor:
    return value if bounds == UNBOUNDED else functional.hardtanh_(value, *bounds)


def _padded(x: torch.Tensor, padding: Padding, fill: float = 0) -> torch.Tensor:
    top, bottom, left, right = padding
    return functional.pad(x, (left, right, top, bottom), value=fill) if any(padding) else x
