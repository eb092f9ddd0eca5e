"""What a back end wants of a graph: its prices, and the limits of its kernels."""

from collections.abc import Mapping
from dataclasses import dataclass

from mobileflower.graph import ops


@dataclass(frozen=True, eq=False)
class Backend:
    unit: str
    """What the prices count."""
    dense: float
    depthwise: float
    """For each multiply-add of a convolution."""
    requantise: float
    """For each output of a convolution."""
    work: Mapping[ops.Work, float]
    """For each output of any other operation."""
    float_factor: float
    """How much dearer a layer is in float."""

    tile_width: int
    """A convolution makes this many output channels at a time."""
    tile: float
    tile_per_input: float
    slice: float
    """For each position: a tile's fixed price, its price for each input, and a slice's."""

    most_concatenated: int
    finer: float
    """How many times finer than its inputs' step an operation's output may be."""
    coarser: Mapping[type[ops.Operator], float]
    """How many times coarser, for the operations that have such a limit."""
    hard_swish_levels: int
    """The steps in which the gate inside hard-swish opens."""


XNNPACK = Backend(
    unit="ARM instructions",
    dense=0.1,
    depthwise=0.4,
    requantise=1.1,
    work={"table": 0.6, "arithmetic": 1.8, "copy": 0.3},
    float_factor=2.5,
    tile_width=16,
    tile=54,
    tile_per_input=1.1,
    slice=65,
    most_concatenated=4,
    # Well inside its limits, which are 256 on one side and 256 to 65,536 on the other.
    finer=64,
    coarser={ops.Add: 512, ops.Mul: 2**15, ops.GlobalMean: 128, ops.Clamp: 128},
    hard_swish_levels=255,
)
