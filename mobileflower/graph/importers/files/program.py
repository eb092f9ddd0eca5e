"""A file's operators as a PyTorch module, so that one set of lowering rules serves every source."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from mobileflower.graph.importers.files.maps import CHANNELS_LAST, Map
from mobileflower.graph.importers.pytorch.capture import UnsupportedOperator
from mobileflower.graph.importers.pytorch.tracing import Refused

type Compute = Callable[..., Map | Sequence[Map]]
"""Takes a `Map` for each input that depends on the photo, a tensor for each weight, an array for
whole numbers and single values, and None for an input that is left out."""


@dataclass(frozen=True)
class Call:
    name: str
    kind: str
    compute: Compute | None
    """None if no rule is known for its kind."""
    inputs: Sequence[Any]
    """Each is a value's name, a constant array, or None."""
    outputs: Sequence[Hashable]


class Program(nn.Module):
    """From one normalised `[1, C, H, W]` photo to its logits. One logit becomes two."""

    def __init__(
        self, calls: Iterable[Call], photo: Hashable, logits: Hashable, channels_first: bool
    ) -> None:
        super().__init__()
        self._photo, self._logits, self._channels_first = photo, logits, channels_first
        for number, call in enumerate(_needed(list(calls), logits)):
            # Converters join the names of all that they fused. A module's name can't hold a dot,
            # and capture numbers a layer's nodes with #.
            name = re.sub("[.#]", "_", call.name.partition(";")[0].strip("/"))
            name = f"{name or call.kind}_{number}" if not name or hasattr(self, name) else name
            self.add_module(name, _Step(call, name))

    def forward(self, photo: torch.Tensor) -> torch.Tensor:
        first = Map.of(photo)
        values = {self._photo: first if self._channels_first else first.transposed(CHANNELS_LAST)}
        for step in self.children():
            step(values)
        logits = values[self._logits].as_stored().reshape(1, -1)
        if logits.shape[1] == 1:
            return functional.linear(logits, torch.tensor([[0.0], [1.0]]))
        return logits


class _Step(nn.Module):
    def __init__(self, call: Call, name: str) -> None:
        super().__init__()
        if call.compute is None:
            raise UnsupportedOperator(call.kind, name)
        self._call, self._compute, self._name = call, call.compute, name
        for position, value in enumerate(call.inputs):
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 1:
                weight = torch.from_numpy(np.array(value, np.float32, order="C"))
                self.register_buffer(f"input{position}", weight)

    def forward(self, values: dict[Hashable, Map]) -> None:
        operands = [
            getattr(self, f"input{position}", value) if _is_fixed(value) else values[value]
            for position, value in enumerate(self._call.inputs)
        ]
        try:
            made = self._compute(*operands)
        except Refused as refusal:
            raise UnsupportedOperator(f"{self._call.kind} {refusal}", self._name) from refusal
        # A rule that meets an unforeseen form of its operator fails in any of these ways.
        except (AttributeError, TypeError, ValueError, IndexError, RuntimeError) as error:
            raise UnsupportedOperator(f"an unusual {self._call.kind}", self._name) from error
        made = [made] if isinstance(made, Map) else made
        values.update(zip(self._call.outputs, made, strict=False))


def _is_fixed(value: object) -> bool:
    return value is None or isinstance(value, np.ndarray)


def _needed(calls: list[Call], output: Hashable) -> list[Call]:
    wanted, kept = {output}, []
    for call in reversed(calls):
        if not wanted.isdisjoint(call.outputs):
            wanted.update(value for value in call.inputs if not _is_fixed(value))
            kept.append(call)
    return kept[::-1]
