"""From a PyTorch module to the typed graph, by watching one forward pass.

This takes a fraction of `torch.export`'s time. It is as safe: any use of a photo's values in
Python, such as a branch on them, is an operation that has no rule.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from mobileflower.data.photos.preprocessing import GREY, Preprocessing
from mobileflower.errors import InputError
from mobileflower.graph import ops
from mobileflower.graph.execution import as_input, run
from mobileflower.graph.graph import Graph, Node
from mobileflower.graph.importers.pytorch.checking import agrees
from mobileflower.graph.importers.pytorch.lowering import MOVES, RULES
from mobileflower.graph.importers.pytorch.tracing import Builder, Refused, Traced
from mobileflower.model import Ending

# Each operation is held to far less. Noise makes a deep network blow up float32's own rounding.
_TOLERANCE = 0.02
# These leave the scores' meaning to the ending, so they make no node.
_ENDINGS = {"_softmax", "_log_softmax"}


class UnsupportedOperator(InputError):
    def __init__(self, operator: str, layer: str) -> None:
        self.cause = f"layer {layer} uses {operator}"
        super().__init__(
            f"Layer {layer} uses {operator}, which isn't among the operators that mobileflower "
            "quantizes itself. Replace it, or export to tflite or executorch."
        )


@torch.inference_mode(False)
@torch.no_grad()
def capture(module: nn.Module, preprocessing: Preprocessing, ending: Ending = "softmax") -> Graph:
    """The module, with its normalisation in front, as a float graph.

    `ending` says what its logits mean. A softmax or sigmoid that it ends in is the ending instead.
    """
    random = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (1, *preprocessing.shape, 3), generator=random).numpy()
    build = Builder()
    first = _normalisation(build, preprocessing)
    probe = as_input(pixels)
    for node in build.nodes:
        probe = node.op.compute([probe]).contiguous()

    recorder = _Recorder(build, module)
    recorder.bind(probe, Traced(first, probe.shape))
    with recorder:
        scores = module(probe)
    traced = recorder.traced(scores)
    if not isinstance(traced, Traced) or traced.node.shape[:2] != (1, 1):
        raise InputError("The model doesn't return one score for each class. Give a classifier.")
    expected = (scores if recorder.logits is None else recorder.logits).flatten(1)
    if not expected.isfinite().all():
        raise InputError("The model's scores aren't finite numbers. Check its weights.")
    last = build.feature_map(traced)
    graph = Graph(build.nodes, ending=ending).ending_at(last.name)
    error = (run(graph, pixels) - expected).abs().max()
    if not error <= _TOLERANCE * (1 + expected.abs().max()):
        raise UnsupportedOperator("a step that capture can't follow", type(module).__name__)
    if recorder.logits is not None:
        return Graph(graph, ending="softmax")
    if isinstance(last.op, ops.Sigmoid):
        return Graph(graph, ending="sigmoid").ending_at(last.inputs[0])
    return graph


def _normalisation(build: Builder, preprocessing: Preprocessing) -> Node:
    """From raw RGB to what the network takes. The mean goes first, so that padding is zero."""
    mean, std = torch.tensor([preprocessing.mean, preprocessing.std], dtype=torch.float32) * 255
    pixels = build.add(ops.Input(), [], (*preprocessing.shape, 3))
    if preprocessing.channels == "grey":
        grey = ops.Conv(torch.tensor(GREY).view(1, 3, 1, 1) / std[0], torch.zeros(1))
        centred = build.add(ops.Shift(-mean[:1].repeat(3)), [pixels])
        return build.add(grey, [centred], (*preprocessing.shape, 1))
    if preprocessing.channels == "bgr":
        centred = build.add(ops.Select((2, 1, 0)), [build.add(ops.Shift(-mean.flip(0)), [pixels])])
    else:
        centred = build.add(ops.Shift(-mean), [pixels])
    return build.affine(centred, 1 / std, 0)


class _Recorder(TorchDispatchMode):
    def __init__(self, build: Builder, module: nn.Module) -> None:
        super().__init__()
        self._build = build
        self._layers = {id(child): name for name, child in module.named_modules() if name}
        self._root = type(module).__name__
        self.logits: torch.Tensor | None = None
        """What the module's own softmax read, if it has one."""
        self._softmax = ("", "")
        # Each tensor is kept, so that its id can't be reused. Text says why one can't be read.
        self._tensors: dict[int, tuple[torch.Tensor, Traced | str]] = {}
        self._sharing: dict[int, list[torch.Tensor]] = defaultdict(list)

    def bind(self, tensor: torch.Tensor, traced: Traced | str) -> None:
        self._tensors[id(tensor)] = tensor, traced
        self._sharing[tensor.untyped_storage().data_ptr()].append(tensor)

    def traced(self, value: Any) -> Any:
        _, traced = self._tensors.get(id(value), (None, None))
        return self._refuse(traced) if isinstance(traced, str) else traced or value

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # PyTorch leaves out the last arguments where they equal its defaults.
        omitted = operation._schema.arguments[len(args) :]
        args = (*args, *(each.default_value for each in omitted if not each.kwarg_only))
        inputs, options = tree_map(self.traced, (args, kwargs))
        if not any(isinstance(leaf, Traced) for leaf in tree_leaves((inputs, options))):
            return operation(*args, **kwargs)
        name = operation.overloadpacket.__name__.removesuffix("_")
        self._build.layer = self._running_layer()
        if name in _ENDINGS or self.logits is not None:
            return self._end(operation, name, args, kwargs)
        if name not in RULES and name not in MOVES:
            self._refuse(name.strip("_").removeprefix("native_"))
        result = operation(*args, **kwargs)
        first, *others = tree_leaves(result)
        try:
            if name in MOVES:
                self._move(operation, name, inputs, [first, *others])
                return result
            made = self._lower(operation, name, first.shape, inputs, options)
        except Refused as refusal:
            self._refuse(f"{name.strip('_')} {refusal}")
        if operation._schema.is_mutable and made is not inputs[0]:
            for view in self._sharing.pop(first.untyped_storage().data_ptr(), ()):
                self._tensors[id(view)] = view, "a change in place through a view"
        self.bind(first, made)
        for other in others:
            self.bind(other, "the positions of maxima")
        return result

    def _lower(
        self, operation: Any, name: str, shape: torch.Size, inputs: Any, options: Any
    ) -> Traced:
        nodes, count = self._build.nodes, len(self._build.nodes)
        made = RULES[name](self._build, shape, *inputs, **options)
        made = made if isinstance(made, Traced) else Traced(made, shape)
        # A choice of channels may date from an earlier operation.
        sources = {x.node.name for x in tree_leaves((inputs, options)) if isinstance(x, Traced)}
        chosen = [
            n for n in nodes[:count] if isinstance(n.op, ops.Select) and n.inputs[0] in sources
        ]
        added = [*(n for n in chosen if n.name not in sources), *nodes[count:]]
        if name != "logit" and not agrees(operation, (inputs, options), added, made):
            raise Refused("in a way that the graph doesn't reproduce")
        return made

    def _end(self, operation: Any, name: str, args: Any, kwargs: Any) -> torch.Tensor:
        """A softmax over the classes. After it, scores may only be reshaped or logged."""
        source, result = self.traced(args[0]), operation(*args, **kwargs)
        if self.logits is None:
            self.logits, self._softmax = args[0], (name, self._build.layer)
            kept = args[0].shape[args[1]] == args[0].numel()
        else:
            logarithm = name == "log" and self._softmax[0] == "_softmax"
            kept = logarithm or name in ("view", "squeeze", "detach", "alias", "clone")
        if not kept:
            kind, layer = self._softmax
            raise UnsupportedOperator(f"{kind.strip('_')} before the end", layer)
        self.bind(result, source)
        return result

    def _move(
        self, operation: Callable[..., Any], name: str, inputs: Any, results: list[torch.Tensor]
    ) -> None:
        source, *arguments = inputs
        if name in ("view", "_unsafe_view", "_reshape_alias"):
            moved = [source.addresses.reshape(results[0].shape)]
        else:
            moved = tree_leaves(operation(source.addresses.clone(), *arguments))
        for tensor, addresses in zip(results, moved, strict=True):
            self.bind(tensor, replace(source, shape=tensor.shape, moved=addresses))

    def _running_layer(self) -> str:
        # The call stack names the layer without hooks, which would alter the user's module.
        frame: Any = sys._getframe()
        while frame:
            if frame.f_code.co_name == "forward" and id(frame.f_locals.get("self")) in self._layers:
                return self._layers[id(frame.f_locals["self"])]
            frame = frame.f_back
        return self._root

    def _refuse(self, operator: str) -> NoReturn:
        raise UnsupportedOperator(operator, self._running_layer())
