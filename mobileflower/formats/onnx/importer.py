"""A float ONNX network's nodes in PyTorch. A rule takes a node's attributes, then its inputs.

Later opsets turned many attributes into inputs, so a rule looks in both places.
"""

import math
import tempfile
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

from mobileflower.formats.onnx.runtime import opset_of, start_session
from mobileflower.graph.importers.files import maps
from mobileflower.graph.importers.files.maps import Map
from mobileflower.graph.importers.files.program import Call, Program
from mobileflower.graph.importers.pytorch.tracing import Refused
from mobileflower.graph.ops import Padding

type Attributes = dict[str, Any]

_CURVES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "HardSwish": functional.hardswish,
    "Neg": torch.neg,
    "Identity": lambda x: x,
    "Dropout": lambda x: x,
    # The graph lacks the rest, but ExecuTorch's converter takes them from here.
    "Tanh": torch.tanh,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Sqrt": torch.sqrt,
    "Abs": torch.abs,
    "Reciprocal": torch.reciprocal,
    "Softplus": functional.softplus,
}
_ARITHMETIC: dict[str, Callable[..., torch.Tensor]] = {
    "Add": torch.add,
    "Sum": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Pow": torch.pow,
    "PRelu": lambda x, slope: x.relu() - slope * (-x).relu(),
}


def translate(model: onnx.ModelProto, channels_first: bool) -> Program:
    # The runtime works out every shape and constant, which leaves only what the photo goes through.
    with tempfile.TemporaryDirectory(prefix="mobileflower-") as scratch:
        start_session(model.SerializeToString(), tidied=Path(scratch, "tidied.onnx"))
        tidied = onnx.load(Path(scratch, "tidied.onnx"))
    graph = model.graph
    return Program(_calls(tidied), graph.input[0].name, graph.output[0].name, channels_first)


def _calls(model: onnx.ModelProto) -> Iterator[Call]:
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in model.graph.node:
        inputs = [constants.get(name, name or None) for name in node.input]
        if node.op_type == "Cast" and node.input[0] in constants:
            kind = helper.tensor_dtype_to_np_dtype(helper.get_node_attr_value(node, "to"))
            constants[node.output[0]] = constants[node.input[0]].astype(kind)
            continue
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        rule = _RULES.get(node.op_type) if node.domain in ("", "ai.onnx") else None
        compute = partial(rule, attributes | {"opset": opset_of(model)}) if rule else None
        yield Call(node.name or node.output[0], node.op_type, compute, inputs, list(node.output))


def _given(attributes: Attributes, name: str, value: Any, default: Any = None) -> Any:
    return attributes.get(name, default) if value is None else value.tolist()


def _window(a: Attributes, x: Map, window: Any) -> tuple[list[int], Padding, list[int]]:
    """The stride, the padding and the dilation."""
    stride, dilation = a.get("strides", [1, 1]), a.get("dilations", [1, 1])
    top, left, bottom, right = a.get("pads", (0, 0, 0, 0))
    if (mode := a.get("auto_pad")) in (b"SAME_UPPER", b"SAME_LOWER"):
        top, bottom, left, right = maps.same_padding(x.shape[2:], window, stride, dilation)
    if mode == b"SAME_LOWER":
        top, bottom, left, right = bottom, top, right, left
    return stride, (top, bottom, left, right), dilation


def _convolve(a: Attributes, x: Map, weight: Any, bias: Any = None) -> Map:
    return maps.convolve(x.as_stored(), weight, bias, *_window(a, x, weight.shape[2:]))


def _pool(pool: Callable[..., Map], a: Attributes, x: Map) -> Map:
    stride, padding, dilation = _window(a, x, a["kernel_shape"])
    if set(dilation) != {1}:
        raise Refused("with dilation")
    counts = [True] if a.get("count_include_pad") else []
    return pool(
        x.as_stored(), a["kernel_shape"], stride, padding, bool(a.get("ceil_mode")), *counts
    )


def _batch_norm(a: Attributes, x: Map, *statistics: Any) -> Map:
    weight, bias, mean, variance = map(maps.weights, statistics)
    epsilon = a.get("epsilon", 1e-5)
    return Map.of(functional.batch_norm(x.as_stored(), mean, variance, weight, bias, eps=epsilon))


def _layer_norm(a: Attributes, x: Map, weight: Any, bias: Any = None) -> Map:
    shape, epsilon = x.shape[a.get("axis", -1) :], a.get("epsilon", 1e-5)
    return Map.of(functional.layer_norm(x.as_stored(), shape, weight, bias, epsilon))


def _gemm(a: Attributes, x: Map, weight: Any, bias: Any = None) -> Map:
    weight = maps.weights(weight) if a.get("transB") else maps.weights(weight).T
    weight = weight if a.get("alpha", 1) == 1 else weight * a["alpha"]
    bias = bias if bias is None or a.get("beta", 1) == 1 else maps.weights(bias) * a["beta"]
    return maps.dense(x.transposed((1, 0)) if a.get("transA") else x, weight, bias)


def _matrix_product(_: Attributes, a: Any, b: Any) -> Map:
    if not isinstance(b, Map) and b.ndim == 2:
        return maps.dense(a, maps.weights(b).T, None)
    left, right = (x.as_stored() if isinstance(x, Map) else maps.weights(x) for x in (a, b))
    return Map.of(left @ right)


def _clip(a: Attributes, x: Map, low: Any = None, high: Any = None) -> Map:
    limits = np.ravel(_given(a, "min", low, -math.inf)), np.ravel(_given(a, "max", high, math.inf))
    # Exporters write the largest float where there is no limit.
    bounds = (float(limit[0]) if abs(limit[0]) < 1e30 else None for limit in limits)
    return x.apply(torch.clamp, *bounds)


def _hard_sigmoid(a: Attributes, x: Map) -> Map:
    return x.apply(lambda t: (t * a.get("alpha", 0.2) + a.get("beta", 0.5)).clamp(0, 1))


def _softmax(a: Attributes, x: Map) -> Map:
    if a["opset"] >= 13:
        return x.apply(torch.softmax, x.order[a.get("axis", -1)])
    return maps.reshape(_flatten(a, x).apply(torch.softmax, 1), x.shape)


def _reduce(function: Callable[..., Any], a: Attributes, x: Map, axes: Any = None) -> Map:
    chosen = _given(a, "axes", axes) or range(len(x.shape))
    return maps.reduce(function, x, chosen, a.get("keepdims", 1))


def _flatten(a: Attributes, x: Map) -> Map:
    return maps.reshape(x, (math.prod(x.shape[: a.get("axis", 1)]), -1))


def _reshape(_: Attributes, x: Map, shape: Any) -> Map:
    return maps.reshape(x, [length or x.shape[axis] for axis, length in enumerate(shape.tolist())])


def _squeezing(change: Callable[..., Any], a: Attributes, x: Map, axes: Any = None) -> Map:
    chosen = _given(a, "axes", axes)
    return maps.reshape(x, change(np.empty(x.shape, bool), chosen and tuple(chosen)).shape)


def _split(a: Attributes, x: Map, lengths: Any = None) -> list[Map]:
    axis = a.get("axis", 0)
    each = _given(a, "split", lengths) or math.ceil(x.shape[axis] / a["num_outputs"])
    return maps.split(x, axis, each)


def _slice(a: Attributes, x: Map, *given: Any) -> Map:
    named = zip_longest(("starts", "ends", "axes", "steps"), given)
    starts, ends, axes, steps = (_given(a, name, value) for name, value in named)
    rows = axes or range(len(starts)), starts, ends, steps or [1] * len(starts)
    for row in zip(*rows, strict=True):
        x = maps.cut(x, *row)
    return x


def _pad(a: Attributes, x: Map, pads: Any = None, fill: Any = None, axes: Any = None) -> Map:
    if a.get("mode", b"constant") != b"constant":
        raise Refused("with anything but a constant")
    sides = np.zeros((len(x.shape), 2), int)
    sides[_given(a, "axes", axes, slice(None))] = np.reshape(_given(a, "pads", pads), (2, -1)).T
    return maps.pad(x, sides, float(np.ravel(_given(a, "value", fill, 0))[0]))


def _cast(a: Attributes, x: Map) -> Map:
    if a["to"] not in (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE):
        raise Refused("to whole numbers")
    return x


def _expand(_: Attributes, x: Map, shape: Any) -> Map:
    wide = np.broadcast_shapes(x.shape, tuple(shape.tolist()))
    x = maps.reshape(x, (1,) * (len(wide) - len(x.shape)) + x.shape)
    return x.apply(torch.Tensor.expand, [wide[axis] for axis in np.argsort(x.order)])


def _scale_image(a: Attributes, x: Map) -> Map:
    offsets = np.reshape(a.get("bias", [0]), (-1, 1, 1))
    return maps.arithmetic(torch.add, x.apply(torch.mul, a.get("scale", 1)), offsets)


def _curve(curve: Callable[..., torch.Tensor], _: Attributes, x: Map, *__: Any) -> Map:
    return x.apply(curve)


def _combine(combine: Callable[[Any, Any], Map], _: Attributes, *operands: Any) -> Any:
    return reduce(combine, operands)


_RULES: dict[str, Callable[..., Any]] = {
    **{kind: partial(_curve, curve) for kind, curve in _CURVES.items()},
    **{kind: partial(_combine, partial(maps.arithmetic, f)) for kind, f in _ARITHMETIC.items()},
    "Max": partial(_combine, partial(maps.extreme, larger=True)),
    "Min": partial(_combine, partial(maps.extreme, larger=False)),
    "Conv": _convolve,
    "Gemm": _gemm,
    "MatMul": _matrix_product,
    "BatchNormalization": _batch_norm,
    "ImageScaler": _scale_image,
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
    "Swish": lambda a, x: x.apply(lambda t: t * (t * a.get("alpha", 1)).sigmoid()),
    "MaxPool": partial(_pool, maps.max_pool),
    "AveragePool": partial(_pool, maps.average_pool),
    "GlobalMaxPool": lambda _, x: maps.reduce(torch.amax, x, range(2, len(x.shape)), True),
    "GlobalAveragePool": lambda _, x: maps.reduce(torch.mean, x, range(2, len(x.shape)), True),
    "ReduceMax": partial(_reduce, torch.amax),
    "ReduceMean": partial(_reduce, torch.mean),
    "ReduceSum": partial(_reduce, torch.sum),
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Squeeze": partial(_squeezing, np.squeeze),
    "Unsqueeze": partial(_squeezing, np.expand_dims),
    "Expand": _expand,
    "Transpose": lambda a, x: x.transposed(a.get("perm") or range(len(x.shape))[::-1]),
    "Concat": lambda a, *parts: maps.concatenate(parts, a["axis"]),
    "Split": _split,
    "Slice": _slice,
    "Gather": lambda a, x, indices: maps.gather(x, a.get("axis", 0), indices),
    "Pad": _pad,
    "Cast": _cast,
    "LeakyRelu": lambda a, x: x.apply(functional.leaky_relu, a.get("alpha", 0.01)),
    "Elu": lambda a, x: x.apply(functional.elu, a.get("alpha", 1.0)),
    "Gelu": lambda a, x: x.apply(
        partial(functional.gelu, approximate=a.get("approximate", b"none").decode())
    ),
    "LayerNormalization": _layer_norm,
    "Softmax": _softmax,
}
