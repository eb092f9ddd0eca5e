"""A float .tflite's operators in PyTorch. A rule takes an operator's options, then its inputs."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray
from torch.nn import functional

from mobileflower.formats.tflite.file import TfliteFile
from mobileflower.graph.importers.files import maps
from mobileflower.graph.importers.files.maps import CHANNELS_FIRST, CHANNELS_LAST, Map
from mobileflower.graph.importers.files.program import Call, Program
from mobileflower.graph.importers.pytorch.tracing import Refused
from mobileflower.graph.ops import Padding

_WEIGHT_AXES = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2)}
_RESHAPES = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS"}
_FUSED = {
    code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()
}
_CURVES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "RELU": torch.relu,
    "RELU6": functional.relu6,
    "RELU_N1_TO_1": functional.hardtanh,
    "RELU_0_TO_1": lambda x: x.clamp(0, 1),
    "LOGISTIC": torch.sigmoid,
    "HARD_SWISH": functional.hardswish,
    "NEG": torch.neg,
    # In a float network these two only widen its input.
    "DEQUANTIZE": lambda x: x,
    "CAST": lambda x: x,
    # The graph lacks the rest, but other converters take them from here.
    "TANH": torch.tanh,
    "ELU": functional.elu,
    "EXP": torch.exp,
    "LOG": torch.log,
    "ABS": torch.abs,
    "SQRT": torch.sqrt,
    "RSQRT": torch.rsqrt,
    "SQUARE": torch.square,
}
_ARITHMETIC: dict[str, Callable[..., torch.Tensor]] = {
    "ADD": torch.add,
    "SUB": torch.sub,
    "MUL": torch.mul,
    "DIV": torch.div,
    "POW": torch.pow,
    "SQUARED_DIFFERENCE": lambda a, b: (a - b).square(),
    "PRELU": lambda x, slope: x.relu() - slope * (-x).relu(),
}


def translate(file: TfliteFile, logits: int, channels_first: bool) -> Program:
    photo = int(file.model.subgraphs[0].inputs[0])
    return Program(_calls(file), photo, logits, channels_first)


def _calls(file: TfliteFile) -> Iterator[Call]:
    graph = file.model.subgraphs[0]
    widened: dict[int, NDArray[Any]] = {}

    def operand(index: int) -> int | NDArray[Any] | None:
        constant = widened[index] if index in widened else file.constant(index)
        return None if index < 0 else index if constant is None else constant

    for kind, operator in zip(file.operators(), graph.operators, strict=True):
        inputs: list[Any] = [operand(int(index)) for index in operator.inputs]
        outputs = [int(index) for index in operator.outputs]
        made, options = graph.tensors[outputs[0]], operator.builtinOptions
        if kind == "DEQUANTIZE" and isinstance(inputs[0], np.ndarray):
            widened[outputs[0]] = inputs[0].astype(np.float32)
            continue
        if kind in _RESHAPES:
            # With a free batch, a file works this shape out as it runs.
            inputs = [inputs[0], np.array(() if made.shape is None else made.shape, int)]
        elif kind in _WEIGHT_AXES and isinstance(inputs[1], np.ndarray):
            inputs[1] = inputs[1].transpose(_WEIGHT_AXES[kind])
        elif kind in _ARITHMETIC:
            inputs = [_unrepeated(x) if isinstance(x, np.ndarray) else x for x in inputs]
        compute = partial(_with_activation, _RULES[kind], options) if kind in _RULES else None
        yield Call((made.name or b"").decode(errors="replace"), kind, compute, inputs, outputs)


def _unrepeated(constant: NDArray[Any]) -> NDArray[Any]:
    """Some files repeat a constant along a row, which runs faster than broadcasting it."""
    if constant.ndim == 4 and constant.shape[2] > 1 and (constant == constant[:, :, :1]).all():
        return constant[:, :, :1]
    return constant


def _with_activation(rule: Callable[..., Any], options: Any, *inputs: Any) -> Any:
    made, fused = rule(options, *inputs), getattr(options, "fusedActivationFunction", 0)
    return made.apply(_CURVES[_FUSED[fused]]) if fused else made


def _planes(x: Map) -> torch.Tensor:
    return x.transposed(CHANNELS_FIRST).as_stored()


def _padding(options: Any, x: Map, window: Any, dilation: Any = (1, 1)) -> Padding:
    if options.padding == schema.Padding.VALID:
        return 0, 0, 0, 0
    return maps.same_padding(x.shape[1:3], window, (options.strideH, options.strideW), dilation)


def _convolve(options: Any, x: Map, weight: Any, bias: Any = None) -> Map:
    stride = options.strideH, options.strideW
    dilation = options.dilationHFactor, options.dilationWFactor
    padding = _padding(options, x, weight.shape[2:], dilation)
    made = maps.convolve(_planes(x), weight, bias, stride, padding, dilation)
    return made.transposed(CHANNELS_LAST)


def _pool(pool: Callable[..., Map], options: Any, x: Map) -> Map:
    window, stride = [options.filterHeight, options.filterWidth], [options.strideH, options.strideW]
    return pool(_planes(x), window, stride, _padding(options, x, window)).transposed(CHANNELS_LAST)


def _dense(options: Any, x: Map, weight: Any, bias: Any = None) -> Map:
    rows = x if options and options.keepNumDims else maps.reshape(x, (-1, weight.shape[1]))
    return maps.dense(rows, weight, bias)


def _matrix_product(options: Any, a: Any, b: Any) -> Map:
    left, right = (x.as_stored() if isinstance(x, Map) else maps.weights(x) for x in (a, b))
    return Map.of((left.mT if options.adjX else left) @ (right.mT if options.adjY else right))


def _slice(_: Any, x: Map, starts: NDArray[Any], lengths: NDArray[Any]) -> Map:
    for axis, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist(), strict=True)):
        x = maps.cut(x, axis, start, None if length < 0 else start + length)
    return x


def _strided_slice(options: Any, x: Map, *bounds: NDArray[Any]) -> Map:
    if options.newAxisMask or options.offset:
        raise Refused("that adds an axis")
    rows, dropped, skipped = np.stack(bounds, 1).tolist(), [], 0
    for place, (start, stop, step) in enumerate(rows):
        axis, bit = place + skipped, 1 << place
        if options.ellipsisMask & bit:
            skipped = len(x.shape) - len(rows)
        elif options.shrinkAxisMask & bit:
            x = maps.cut(x, axis, start, start + 1 or None)
            dropped.append(axis)
        else:
            start = None if options.beginMask & bit else start
            x = maps.cut(x, axis, start, None if options.endMask & bit else stop, step)
    return maps.reshape(x, np.delete(x.shape, dropped).tolist()) if dropped else x


def _split_unevenly(_: Any, x: Map, lengths: NDArray[Any], axis: NDArray[Any]) -> list[Map]:
    rest = x.shape[axis.item()] - lengths.sum() - 1
    return maps.split(x, axis.item(), np.where(lengths < 0, rest, lengths).tolist())


def _sum(options: Any, x: Map, axes: NDArray[Any]) -> Map:
    """PyTorch's converter writes a mean as a sum and a product."""
    count = math.prod(x.shape[axis] for axis in np.ravel(axes))
    return maps.reduce(torch.mean, x, axes, options.keepDims).apply(torch.mul, count)


def _curve(curve: Callable[..., torch.Tensor], _: Any, x: Map) -> Map:
    return x.apply(curve)


def _arithmetic(function: Callable[..., torch.Tensor], _: Any, a: Any, b: Any) -> Map:
    return maps.arithmetic(function, a, b)


_RULES: dict[str, Callable[..., Any]] = {
    **{kind: partial(_curve, curve) for kind, curve in _CURVES.items()},
    **{kind: partial(_arithmetic, function) for kind, function in _ARITHMETIC.items()},
    **dict.fromkeys(_RESHAPES, lambda _, x, shape: maps.reshape(x, shape)),
    **dict.fromkeys(_WEIGHT_AXES, _convolve),
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": _matrix_product,
    "MAX_POOL_2D": partial(_pool, maps.max_pool),
    "AVERAGE_POOL_2D": partial(_pool, maps.average_pool),
    "MEAN": lambda o, x, axes: maps.reduce(torch.mean, x, axes, o.keepDims),
    "REDUCE_MAX": lambda o, x, axes: maps.reduce(torch.amax, x, axes, o.keepDims),
    "SUM": _sum,
    "MAXIMUM": lambda _, a, b: maps.extreme(a, b, larger=True),
    "MINIMUM": lambda _, a, b: maps.extreme(a, b, larger=False),
    "PAD": lambda _, x, sides: maps.pad(x, sides, 0),
    "PADV2": lambda _, x, sides, fill: maps.pad(x, sides, fill.item()),
    "TRANSPOSE": lambda _, x, axes: x.transposed(axes.tolist()),
    "CONCATENATION": lambda o, *parts: maps.concatenate(parts, o.axis),
    "SPLIT": lambda o, axis, x: maps.split(x, axis.item(), x.shape[axis.item()] // o.numSplits),
    "SPLIT_V": _split_unevenly,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "REVERSE_V2": lambda _, x, axis: maps.cut(x, axis.item(), None, None, -1),
    "GATHER": lambda o, x, indices: maps.gather(x, o.axis, indices),
    "LEAKY_RELU": lambda o, x: x.apply(functional.leaky_relu, o.alpha),
    "GELU": lambda o, x: x.apply(
        partial(functional.gelu, approximate="tanh" if o and o.approximate else "none")
    ),
    "SOFTMAX": lambda o, x: x.apply(lambda t: (t * o.beta).softmax(x.order[-1])),
}
