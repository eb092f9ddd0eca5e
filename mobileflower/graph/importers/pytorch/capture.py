"""From a PyTorch module to the typed graph, by watching one forward pass.

This takes milliseconds where `torch.export` takes a second or more. It is as safe: any use of a
photo's values in Python, such as a branch on them, is an operation that has no rule.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.graph import ops
from mobileflower.graph.execution import run
from mobileflower.graph.graph import Graph
from mobileflower.graph.importers.pytorch.lowering import MOVES, RULES
from mobileflower.graph.importers.pytorch.tracing import Builder, Refused, Traced


class UnsupportedOperator(InputError):
    def __init__(self, operator: str, layer: str) -> None:
        self.cause = f"layer {layer} uses {operator}"
        super().__init__(
            f"Layer {layer} uses {operator}, which isn't among the operators that mobileflower "
            "quantizes itself. Replace it, or export to tflite or executorch."
        )


def capture(module: nn.Module, preprocessing: Preprocessing) -> Graph:
    """The module, with its normalisation in front, as a float graph."""
    size = preprocessing.size
    mean, std = torch.tensor([preprocessing.mean, preprocessing.std], dtype=torch.float32) * 255
    pixels = torch.randint(256, (1, size, size, 3), generator=torch.Generator().manual_seed(0))
    probe = ((pixels - mean) / std).permute(0, 3, 1, 2).contiguous()

    build = Builder()
    centred = build.add(ops.Shift(-mean), [build.add(ops.Input(), [], (size, size, 3))])
    recorder = _Recorder(build, module)
    recorder.bind(probe, Traced(build.affine(centred, 1 / std, 0), probe.shape))
    with torch.inference_mode(False), torch.no_grad():
        with recorder:
            logits = module(probe)
        traced = recorder.traced(logits)
        if not isinstance(traced, Traced) or traced.node.shape[:2] != (1, 1):
            raise InputError(
                "The model doesn't return one score for each class. Give a classifier."
            )
        output = build.feature_map(traced)
        graph = Graph(build.nodes).ending_at(output.name)
        if not logits.isfinite().all():
            raise InputError("The model's scores aren't finite numbers. Check its weights.")
        errors = run(graph, pixels.numpy()) - logits.flatten(1)
    if not errors.max() - errors.min() <= 0.02 * (1 + logits.abs().max()):
        raise UnsupportedOperator("a change in place through a view", type(module).__name__)
    return graph


class _Recorder(TorchDispatchMode):
    def __init__(self, build: Builder, module: nn.Module) -> None:
        super().__init__()
        self._build = build
        self._layers = {id(child): name for name, child in module.named_modules() if name}
        self._root = type(module).__name__
        self._normalised_by = ""
        # Each tensor is kept, so that its id can't be reused.
        self._tensors: dict[int, tuple[torch.Tensor, Traced | None]] = {}

    def bind(self, tensor: torch.Tensor, traced: Traced | None) -> None:
        self._tensors[id(tensor)] = tensor, traced

    def traced(self, value: Any) -> Any:
        if id(value) not in self._tensors:
            return value
        return self._tensors[id(value)][1] or self._refuse("the positions of maxima")

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        inputs, options = tree_map(self.traced, (args, kwargs))
        if not any(isinstance(leaf, Traced) for leaf in tree_leaves((inputs, options))):
            return operation(*args, **kwargs)
        name = operation.overloadpacket.__name__.removesuffix("_")
        self._build.layer = self._running_layer()
        if self._normalised_by:
            raise UnsupportedOperator("log_softmax before the end", self._normalised_by)
        if name == "_log_softmax":
            self._normalised_by = self._build.layer
        if name not in RULES and name not in MOVES:
            self._refuse(name.strip("_").removeprefix("native_"))
        result = operation(*args, **kwargs)
        first, *others = tree_leaves(result)
        try:
            if name in MOVES:
                self._move(operation, name, inputs, [first, *others])
                return result
            made = RULES[name](self._build, first.shape, *inputs, **options)
        except Refused as refusal:
            self._refuse(f"{name.strip('_')} {refusal}")
        self.bind(first, made if isinstance(made, Traced) else Traced(made, first.shape))
        for other in others:
            self.bind(other, None)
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
