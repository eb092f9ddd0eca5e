"""The operations of the typed graph. Every value is one photo's `[H, W, C]` feature map."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)
Padding = tuple[int, int, int, int]
"""Top, bottom, left, right."""


@dataclass(frozen=True)
class Input:
    """Raw RGB values, 0 to 255. Its quantization, where it has one, is scale 1 and zero -128."""


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    """Symmetric and per output channel. The bias's scale is `scales` times the input's scale."""

    weight: NDArray[np.int8]
    scales: NDArray[np.float32]
    bias: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Conv:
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


@dataclass(frozen=True)
class Add:
    """Of two values; either may have length 1 along any axis."""

    bounds: Bounds = UNBOUNDED


@dataclass(frozen=True)
class Mul:
    """Of two values; either may have length 1 along any axis."""


@dataclass(frozen=True, eq=False)
class Shift:
    """Adds a constant to each channel. In an int8 graph the constants are whole input steps."""

    offsets: torch.Tensor


@dataclass(frozen=True)
class Clamp:
    bounds: Bounds


@dataclass(frozen=True)
class Sigmoid:
    """Its int8 output has scale 1/256 and zero -128, as the runtimes require."""


@dataclass(frozen=True)
class HardSwish:
    pass


@dataclass(frozen=True)
class GlobalMean:
    """Over height and width, to `[1, 1, C]`."""


@dataclass(frozen=True)
class MaxPool:
    """Padding never wins. Input and output share their quantization."""

    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: Padding = (0, 0, 0, 0)


@dataclass(frozen=True)
class ChannelMax:
    """Over channels, to `[H, W, 1]`. Input and output share their quantization."""


@dataclass(frozen=True)
class Concat:
    """Along channels. Inputs and output share their quantization."""


@dataclass(frozen=True)
class Slice:
    """Channels `start` to `stop`. Input and output share their quantization."""

    start: int
    stop: int


@dataclass(frozen=True)
class Select:
    """Any choice of channels. The passes remove it, so writers never meet one."""

    channels: tuple[int, ...]


@dataclass(frozen=True)
class Quantize:
    """From float to int8, after a layer kept in float."""


@dataclass(frozen=True)
class Dequantize:
    """From int8 to float, before a layer kept in float."""


Op = (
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
    | Quantize
    | Dequantize
)

SHARE_QUANTIZATION = (MaxPool, ChannelMax, Concat, Slice)
"""Operations that only pick among their inputs' values."""


def bounds_of(op: Op) -> Bounds:
    return op.bounds if isinstance(op, Conv | Add | Clamp) else UNBOUNDED
