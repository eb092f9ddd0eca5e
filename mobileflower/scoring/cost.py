"""A model's size and arithmetic: parameters, and multiply-accumulates for one photo."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mobileflower.formats.registry import target_of

if TYPE_CHECKING:
    from mobileflower.models.classifier import Classifier

_ONNX_LAYERS = ("Conv", "Gemm", "MatMul")

Layer = tuple[int, int, list[int]]
"""Its number of weights, its output channels and its output's shape."""


@dataclass(frozen=True)
class Cost:
    parameters: int
    macs: int
    """In convolutions and matrix products. Papers often call this figure FLOPs."""


def cost_of_classifier(classifier: Classifier) -> Cost:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    from mobileflower.models.classifier import normalised

    preprocessing, network = classifier.preprocessing, classifier.network
    blank = normalised(torch.zeros(1, *preprocessing.shape, 3), preprocessing).contiguous()
    # The counter can't see inside the fused attention kernel.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter, torch.no_grad():
        network(blank)
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return Cost(parameters, counter.get_total_flops() // 2)


def cost_of_file(path: Path) -> Cost | None:
    """With BatchNorm folded away. None for a .pte, whose layers are hidden in XNNPACK's blob."""
    read = {"tflite": _tflite_layers, "onnx": _onnx_layers}.get(target_of(path) or "")
    if read is None:
        return None
    try:
        layers = list(read(path))
    except LookupError:  # A file from elsewhere may not record every shape.
        return None
    macs = sum(weights * math.prod(output) // channels for weights, channels, output in layers)
    return Cost(sum(weights + channels for weights, channels, _ in layers), macs) if macs else None


def _tflite_layers(path: Path) -> Iterator[Layer]:
    from mobileflower.formats.tflite.file import TfliteFile

    file = TfliteFile(path)
    graph = file.model.subgraphs[0]
    for name, operator in zip(file.operators(), graph.operators, strict=True):
        if name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            weights = graph.tensors[operator.inputs[1]].shape.tolist()
            output = graph.tensors[operator.outputs[0]].shape.tolist()
            yield math.prod(weights), output[-1], output


def _onnx_layers(path: Path) -> Iterator[Layer]:
    import onnx

    graph = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False)).graph
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in (*graph.value_info, *graph.output):
        shapes[value.name] = [axis.dim_value or 1 for axis in value.type.tensor_type.shape.dim]
    for node in graph.node:
        if node.op_type.removeprefix("QLinear").removesuffix("Integer") in _ONNX_LAYERS:
            output = shapes[node.output[0]]
            channels = output[1 if "Conv" in node.op_type else -1]
            weights = shapes[node.input[3 if node.op_type.startswith("QLinear") else 1]]
            yield math.prod(weights if "Conv" in node.op_type else weights[-2:]), channels, output
