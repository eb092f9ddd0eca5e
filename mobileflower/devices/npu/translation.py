"""A .tflite's operators in QNN's terms, one for one and with the same integers.

Going through that format means that a new operation of the graph needs no rule here, unless it
brings a new TFLite operator.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from mobileflower.devices.npu.network import INPUT, Network, Operator, Tensor
from mobileflower.formats.tflite.file import TfliteFile

_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_WEIGHTED = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"
_PLAIN = {
    "ADD": "ElementWiseAdd",
    "SUB": "ElementWiseSubtract",
    "MUL": "ElementWiseMultiply",
    "DIV": "ElementWiseDivide",
    "MAXIMUM": "ElementWiseMaximum",
    "MINIMUM": "ElementWiseMinimum",
    "LOGISTIC": "Sigmoid",
    "TANH": "Tanh",
    "GELU": "Gelu",
    "RELU": "Relu",
    "HARD_SWISH": "HardSwish",
}
_FUSED: dict[int, tuple[float, float]] = {
    schema.ActivationFunctionType.RELU: (0, float(np.finfo(np.float16).max)),
    schema.ActivationFunctionType.RELU6: (0, 6),
    schema.ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
}
NO_RULE = "TFLite "
"""It starts the kind of an operator that has no rule here."""


def translate(file: TfliteFile) -> Network:
    """Activations become unsigned, as the NPU keeps them."""
    graph = file.model.subgraphs[0]
    tensors = [_tensor(file.model, tensor, number) for number, tensor in enumerate(graph.tensors)]
    pixels = tensors[graph.inputs[0]] = replace(tensors[graph.inputs[0]], name=INPUT)
    operators: list[Operator] = []
    for kind, operator in zip(file.operators(), graph.operators, strict=True):
        inputs = [tensors[number] for number in operator.inputs if number >= 0]
        kept = 1 if kind in _WEIGHTED else len(inputs)
        inputs[:kept] = map(_unsigned, inputs[:kept])
        output = _unsigned(tensors[operator.outputs[0]])
        if kind == "DEQUANTIZE" and inputs[0].dtype == "float16" and inputs[0].data is not None:
            tensors[operator.outputs[0]] = replace(output, data=inputs[0].data.astype(np.float32))
        elif kind == "QUANTIZE" and inputs[0].coding == output.coding:
            tensors[operator.outputs[0]] = inputs[0]
        else:
            options = operator.builtinOptions
            operators += _activated(_operator(kind, inputs, output, options), options)
    return Network(pixels, operators)


def _tensor(model: Any, tensor: Any, number: int) -> Tensor:
    shape = tuple(map(int, tensor.shape if tensor.shape is not None else ())) or (1,)
    dtype, stored = _TYPES[tensor.type], model.buffers[tensor.buffer].data
    data = None if stored is None else np.frombuffer(stored, dtype).reshape(shape)
    name = f"{(tensor.name or b'').decode(errors='replace')}/{number}"
    steps = tensor.quantization
    if steps is None or steps.scale is None or dtype.startswith("float"):
        return Tensor(name, shape, dtype, data=data)
    scales, zero = tuple(map(float, steps.scale)), int(steps.zeroPoint[0])
    return Tensor(name, shape, dtype, scales, zero, steps.quantizedDimension, data)


def _unsigned(tensor: Tensor) -> Tensor:
    if tensor.dtype != "int8":
        return tensor
    data = None if tensor.data is None else tensor.data.view(np.uint8) ^ 128
    return replace(tensor, dtype="uint8", zero=tensor.zero + 128, data=data)


def _operator(kind: str, inputs: list[Tensor], output: Tensor, options: Any) -> Operator:
    source, *rest = inputs
    constants: list[Any] = [tensor.data for tensor in rest]

    def unary(name: str, **settings: Any) -> Operator:
        return Operator(name, (source,), output, settings)

    match kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            return _convolution(kind, inputs, output, options)
        case "FULLY_CONNECTED":
            settings = {"keep_dims": np.bool(len(output.shape) > 2)}
            return Operator("FullyConnected", tuple(inputs), output, settings)
        case "CONCATENATION":
            axis = np.uint32(options.axis % len(output.shape))
            return Operator("Concat", tuple(inputs), output, {"axis": axis})
        case _ if kind in _PLAIN:
            return Operator(_PLAIN[kind], tuple(inputs), output)
        case "QUANTIZE":
            return unary("Convert" if source.scales else "Quantize")
        case "DEQUANTIZE":
            return unary("Dequantize")
        case "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS":
            return unary("Reshape")
        case "SOFTMAX":
            return unary("Softmax", beta=np.float32(options.beta))
        case "RELU6":
            return _clamp(source, output, 0, 6)
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            window = options.filterHeight, options.filterWidth
            name = "PoolMax2d" if kind == "MAX_POOL_2D" else "PoolAvg2d"
            return unary(name, filter_size=_whole(window), **_sliding(source, window, options))
        case _ if any(constant is None for constant in constants):
            pass
        case "MEAN" | "REDUCE_MAX":
            axes, keep = _whole(constants[0] % len(source.shape)), np.bool(options.keepDims)
            return unary("ReduceMean" if kind == "MEAN" else "ReduceMax", axes=axes, keep_dims=keep)
        case "TRANSPOSE":
            return unary("Transpose", perm=_whole(constants[0]))
        case "SLICE":
            spans = [(at, at + n, 1) for at, n in zip(constants[0], output.shape, strict=True)]
            return unary("StridedSlice", ranges=np.array(spans, np.int32))
        case "PAD" | "PADV2":
            fill = constants[1].item() if kind == "PADV2" else source.zero
            value = np.int32(fill) if source.scales else np.float32(fill)
            sides = _whole(constants[0])
            return unary("Pad", scheme=np.uint32(0), pad_amount=sides, pad_constant_value=value)
    return Operator(NO_RULE + kind, tuple(inputs), output)


def _convolution(kind: str, inputs: list[Tensor], output: Tensor, options: Any) -> Operator:
    source, weight, *bias = inputs
    if weight.data is None:
        return Operator(NO_RULE + kind, tuple(inputs), output)
    dilation = options.dilationHFactor, options.dilationWFactor
    reach = [(n - 1) * gap + 1 for n, gap in zip(weight.shape[1:3], dilation, strict=True)]
    settings = {"dilation": _whole(dilation), **_sliding(source, reach, options)}
    if kind == "CONV_2D":
        settings["group"] = np.uint32(source.shape[3] // weight.shape[3])
        return Operator("Conv2d", (source, weight.transposed(1, 2, 3, 0), *bias), output, settings)
    weight = weight.transposed(1, 2, 0, 3)
    return Operator("DepthWiseConv2d", (source, weight, *bias), output, settings)


def _sliding(source: Tensor, reach: Sequence[int], options: Any) -> dict[str, Any]:
    stride, sides = (options.strideH, options.strideW), []
    for length, window, step in zip(source.shape[1:3], reach, stride, strict=True):
        total = max((math.ceil(length / step) - 1) * step + window - length, 0)
        total *= options.padding == schema.Padding.SAME
        sides.append((total // 2, total - total // 2))
    return {"stride": _whole(stride), "pad_amount": _whole(sides)}


def _activated(operator: Operator, options: Any) -> Iterator[Operator]:
    """QNN has no fused activations. Saturation stands in for one that holds the output's range."""
    output, bounds = operator.output, _FUSED.get(getattr(options, "fusedActivationFunction", 0))
    if bounds is None or (output.scales and _saturates(output, *bounds)):
        yield operator
        return
    unbounded = replace(output, name=f"{output.name}/unbounded")
    yield replace(operator, output=unbounded)
    yield _clamp(unbounded, output, *bounds)


def _saturates(output: Tensor, low: float, high: float) -> bool:
    lowest, highest = (float(bound) / output.scales[0] + output.zero for bound in (low, high))
    return lowest < 0.5 and highest > 254.5


def _clamp(source: Tensor, output: Tensor, low: float, high: float) -> Operator:
    bounds = {"min_value": np.float32(low), "max_value": np.float32(high)}
    return Operator("ReluMinMax", (source,), output, bounds)


def _whole(values: Any) -> Any:
    return np.array(values, np.uint32)
