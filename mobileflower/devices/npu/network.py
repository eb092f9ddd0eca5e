"""A network in QNN's terms, as plain data that can be sent to the compiler's process."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

# ExecuTorch runs the graph that has its method's name.
GRAPH, INPUT, OUTPUT = "forward", "image", "probabilities"
CONVOLUTIONS = "Conv2d", "DepthWiseConv2d"


@dataclass(frozen=True, eq=False)
class Tensor:
    """Its real values are `scales * (stored - zero)`, or just `stored` if it has no scales."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scales: tuple[float, ...] = ()
    zero: int = 0
    axis: int = 0
    """The axis along which several scales lie."""
    data: NDArray[Any] | None = None

    @property
    def coding(self) -> tuple[str, tuple[float, ...], int]:
        return self.dtype, self.scales, self.zero

    def transposed(self, *order: int) -> Tensor:
        assert self.data is not None
        data = np.ascontiguousarray(self.data.transpose(order))
        return replace(self, shape=data.shape, axis=order.index(self.axis), data=data)

    def widened(self) -> Tensor:
        """The same range in 16 bits, if it has 8."""
        if self.dtype != "uint8":
            return self
        data = None if self.data is None else self.data.astype(np.uint16) << 8
        scales, zero = (self.scales[0] / 256,), self.zero << 8
        return Tensor(f"{self.name}/16", self.shape, "uint16", scales, zero, data=data)


@dataclass(frozen=True)
class Operator:
    kind: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    settings: dict[str, Any] = field(default_factory=dict)
    """NumPy scalars and arrays, by QNN's names for the operator's parameters."""


@dataclass(frozen=True)
class Network:
    """Tensors are told apart by their names."""

    input: Tensor
    operators: list[Operator]

    @property
    def output(self) -> Tensor:
        return self.operators[-1].output

    @property
    def floats(self) -> bool:
        """Whether it computes anything in floating point."""
        return any(
            each.inputs[0].dtype == each.output.dtype == "float32" for each in self.operators
        )
