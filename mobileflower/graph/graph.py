"""The typed graph: a list of nodes in running order, from raw pixels to logits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from mobileflower.graph.backend import XNNPACK, Backend
from mobileflower.graph.ops import Op, Quantization
from mobileflower.model import Ending

type Shape = tuple[int, int, int]
"""Height, width, channels."""


@dataclass(frozen=True)
class Node:
    name: str
    """Unique. It names the node's one output too."""
    op: Op
    inputs: tuple[str, ...]
    shape: Shape
    layer: str
    """The PyTorch module that it came from."""
    quantization: Quantization | None = None
    """None for a float output. An int8 node reads only int8 values, and a float node only float
    ones, except for `Convert`. An int8 output's range lies within the
    operation's bounds, so saturation does the clamping."""


class Graph:
    """The first node is the `Input`. The last gives the logits, and writers add the `ending`, in
    float. An open ending takes one more logit, after the classes': that the photo shows any."""

    def __init__(
        self, nodes: Iterable[Node], backend: Backend = XNNPACK, ending: Ending = "softmax"
    ) -> None:
        self.backend, self.ending = backend, ending
        self._nodes = {node.name: node for node in nodes}

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())

    def __len__(self) -> int:
        return len(self._nodes)

    def __getitem__(self, name: str) -> Node:
        return self._nodes[name]

    @property
    def input(self) -> Node:
        return next(iter(self))

    @property
    def output(self) -> Node:
        return next(reversed(self._nodes.values()))

    @property
    def classes(self) -> int:
        return self.output.shape[2] - (self.ending == "open")

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        """For each node's name, the nodes that read it."""
        readers: dict[str, list[Node]] = {node.name: [] for node in self}
        for node in self:
            for name in dict.fromkeys(node.inputs):
                readers[name].append(node)
        return readers

    def rebuilt(self, nodes: Iterable[Node]) -> Graph:
        """A graph like this one, of other nodes."""
        return Graph(nodes, self.backend, self.ending)

    def with_nodes(self, changed: Iterable[Node]) -> Graph:
        """A copy in which `changed` take the places of the nodes of the same names."""
        return self.rebuilt([*self, *changed])

    def bypassing(self, stand_ins: dict[str, str]) -> Graph:
        """A copy without the nodes named by the keys, whose readers read the values instead."""

        def resolved(name: str) -> str:
            return resolved(stand_ins[name]) if name in stand_ins else name

        rewired = (replace(node, inputs=tuple(map(resolved, node.inputs))) for node in self)
        return self.rebuilt(rewired).ending_at(resolved(self.output.name))

    def ending_at(self, output: str) -> Graph:
        """A copy with only the nodes that `output` depends on."""
        needed = {output}
        for node in reversed(self._nodes.values()):
            if node.name in needed:
                needed.update(node.inputs)
        return self.rebuilt(node for node in self if node.name in needed)
