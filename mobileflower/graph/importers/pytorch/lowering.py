"""How each PyTorch operation becomes graph nodes.

A rule takes the builder, the shape of the result, and the operation's own arguments, in which
`Traced` stands for every tensor that depends on the photo.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from mobileflower.graph import ops
from mobileflower.graph.graph import Node, Shape
from mobileflower.graph.importers.pytorch.tracing import Builder, Refused, Traced

Rule = Callable[..., Node | Traced]
RULES: dict[str, Rule] = {}
"""By ATen name, without the in-place suffix."""

MOVES = {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "transpose", "t"}
MOVES |= {"permute", "slice", "select", "split", "split_with_sizes", "channel_shuffle", "expand"}
MOVES |= {"flip"}
"""Operations that only rearrange elements."""


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


@_rule("clone", "alias", "detach", "_to_copy", "as_strided")
def _identity(_: Builder, out: torch.Size, x: Traced, *__: Any, **___: Any) -> Traced:
    # Adaptive pooling restrides its result in place; capture's check catches other uses.
    if out != x.shape:
        raise Refused("that changes the shape")
    return x


@_rule("logit")
def _logit(build: Builder, _: torch.Size, x: Traced, *__: Any) -> Traced:
    if not isinstance(x.node.op, ops.Sigmoid) or any(x.padding):
        raise Refused("of anything but a sigmoid")
    return replace(x, node=next(node for node in build.nodes if node.name == x.node.inputs[0]))


@_rule("constant_pad_nd")
def _pad(_: Builder, out: torch.Size, x: Traced, pad: list[int], value: float = 0) -> Traced:
    left, right, top, bottom, *others = [*pad, 0, 0]
    if len(out) != 4 or any(others) or min(pad) < 0 or any(x.padding):
        raise Refused("on anything but height and width")
    return replace(x, padding=(top, bottom, left, right), fill=value)


@_rule("convolution", "_convolution")
def _convolution(
    build: Builder,
    out: torch.Size,
    x: Traced,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _: list[int],
    groups: int,
    *__: Any,
) -> Node:
    if transposed or len(out) != 4 or isinstance(weight, Traced) or isinstance(bias, Traced):
        raise Refused("that isn't a plain two-dimensional one")
    source, sides = _padded(build, x, padding, fill=0)
    bias = torch.zeros(len(weight)) if bias is None else bias.clone()
    conv = ops.Conv(weight.clone(), bias, _pair(stride), sides, _pair(dilation), groups)
    return build.add(conv, [source], _shape(out))


@_rule("addmm")
def _linear(
    build: Builder, out: torch.Size, bias: torch.Tensor, x: Traced, weight: torch.Tensor
) -> Node:
    if isinstance(weight, Traced) or isinstance(bias, Traced) or out[0] != 1:
        raise Refused("on anything but one vector and fixed weights")
    height, width, channels = x.node.shape
    kernel = torch.zeros(out[1], channels * height * width)
    kernel.index_add_(1, x.addresses.flatten(), weight.detach().T)
    conv = ops.Conv(kernel.view(-1, channels, height, width), bias.detach().expand(out[1]).clone())
    return build.add(conv, [x.node], (1, 1, out[1]))


@_rule("mm")
def _linear_without_bias(build: Builder, out: torch.Size, x: Traced, weight: torch.Tensor) -> Any:
    return _linear(build, out, torch.zeros(out[1]), x, weight)


@_rule("native_batch_norm")
def _batch_norm(
    build: Builder,
    _: torch.Size,
    x: Traced,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    mean: torch.Tensor,
    variance: torch.Tensor,
    training: bool,
    __: float,
    epsilon: float,
) -> Node:
    if training:
        raise Refused("without running statistics")
    scale = (variance + epsilon).rsqrt() * (1 if weight is None else weight)
    return build.affine(build.feature_map(x), scale, (0 if bias is None else bias) - mean * scale)


@_rule("add")
def _add(build: Builder, out: torch.Size, a: Any, b: Any, alpha: float = 1) -> Node:
    if isinstance(a, Traced) and isinstance(b, Traced):
        left, right = _operands(build, a, b)
        right = right if alpha == 1 else build.affine(right, alpha, 0)
        return build.add(ops.Add(), [left, right], _broadcast(left, right))
    if isinstance(a, Traced):
        return build.affine(build.feature_map(a), 1, alpha * _per_channel(b, out))
    return build.affine(build.feature_map(b), alpha, _per_channel(a, out))


@_rule("sub")
def _subtract(build: Builder, out: torch.Size, a: Any, b: Any, alpha: float = 1) -> Any:
    return _add(build, out, a, b, -alpha)


@_rule("rsub")
def _subtract_from(build: Builder, out: torch.Size, a: Any, b: Any, alpha: float = 1) -> Any:
    return _add(build, out, b, a, -alpha)


@_rule("neg")
def _negate(build: Builder, _: torch.Size, x: Traced) -> Node:
    return build.affine(build.feature_map(x), -1, 0)


@_rule("mul")
def _multiply(build: Builder, out: torch.Size, a: Any, b: Any) -> Node:
    if isinstance(a, Traced) and isinstance(b, Traced):
        left, right = _operands(build, a, b)
        return build.add(ops.Mul(), [left, right], _broadcast(left, right))
    x, factor = (a, b) if isinstance(a, Traced) else (b, a)
    return build.affine(build.feature_map(x), _per_channel(factor, out), 0)


@_rule("div")
def _divide(build: Builder, out: torch.Size, a: Any, b: Any, rounding_mode: Any = None) -> Any:
    if isinstance(b, Traced) or rounding_mode:
        raise Refused("by anything but a constant")
    return _multiply(build, out, a, 1 / b)


@_rule("hardtanh", "clamp", "clamp_min")
def _clamp(build: Builder, _: torch.Size, x: Traced, low: Any, high: Any = None) -> Node:
    if any(isinstance(bound, Traced) or getattr(bound, "ndim", 0) for bound in (low, high)):
        raise Refused("to bounds that vary")
    bounds = (-math.inf if low is None else float(low), math.inf if high is None else float(high))
    if not bounds[0] <= 0 <= bounds[1]:
        raise Refused("to a range that leaves out zero")
    return build.add(ops.Clamp(bounds), [build.feature_map(x)])


@_rule("clamp_max")
def _clamp_above(build: Builder, out: torch.Size, x: Traced, high: Any) -> Any:
    return _clamp(build, out, x, None, high)


@_rule("relu")
def _relu(build: Builder, _: torch.Size, x: Traced) -> Node:
    return build.add(ops.Clamp((0, math.inf)), [build.feature_map(x)])


@_rule("sigmoid")
def _sigmoid(build: Builder, _: torch.Size, x: Traced) -> Node:
    return build.add(ops.Sigmoid(), [build.feature_map(x)])


@_rule("hardsigmoid")
def _hard_sigmoid(build: Builder, _: torch.Size, x: Traced) -> Node:
    return build.add(ops.Clamp((0, 1)), [build.affine(build.feature_map(x), 1 / 6, 0.5)])


@_rule("silu")
def _silu(build: Builder, _: torch.Size, x: Traced) -> Node:
    source = build.feature_map(x)
    return build.add(ops.Mul(), [source, build.add(ops.Sigmoid(), [source])])


@_rule("hardswish")
def _hard_swish(build: Builder, _: torch.Size, x: Traced) -> Node:
    return build.add(ops.HardSwish(), [build.feature_map(x)])


@_rule("cat")
def _concatenate(build: Builder, out: torch.Size, parts: list[Traced], axis: int = 0) -> Node:
    if axis % len(out) != 1 or not all(isinstance(part, Traced) for part in parts):
        raise Refused("of anything but feature maps, along their channels")
    sources = [build.feature_map(part) for part in parts]
    return build.add(ops.Concat(), sources, (*sources[0].shape[:2], out[1]))


@_rule("mean")
def _mean(build: Builder, _: torch.Size, x: Traced, axes: Any = (), *__: Any, **___: Any) -> Node:
    source = build.feature_map(x)
    height, width, channels = source.shape
    if _over_channels(x, axes):
        average = ops.Conv(torch.full((1, channels, 1, 1), 1 / channels), torch.zeros(1))
        return build.add(average, [source], (height, width, 1))
    return build.add(ops.GlobalMean(), [source], (1, 1, channels))


@_rule("amax", "max")
def _maximum(build: Builder, _: torch.Size, x: Traced, axes: Any = (), *__: Any) -> Node:
    source = build.feature_map(x)
    height, width, channels = source.shape
    if _over_channels(x, [axes] if isinstance(axes, int) else axes):
        return build.add(ops.ChannelMax(), [source], (height, width, 1))
    return build.add(ops.MaxPool((height, width), (1, 1)), [source], (1, 1, channels))


@_rule("max_pool2d_with_indices")
def _max_pool(
    build: Builder,
    out: torch.Size,
    x: Traced,
    kernel: list[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    _: bool = False,
) -> Node:
    if set(dilation) != {1}:
        raise Refused("with dilation")
    source, (top, bottom, left, right) = _padded(build, x, padding, fill=-math.inf)
    window, step = _pair(kernel), _pair(stride or kernel)
    # Rounding the output's size up adds windows that hang over the far edges.
    bottom = max(bottom, (out[2] - 1) * step[0] + window[0] - source.shape[0] - top)
    right = max(right, (out[3] - 1) * step[1] + window[1] - source.shape[1] - left)
    return build.add(ops.MaxPool(window, step, (top, bottom, left, right)), [source], _shape(out))


@_rule("avg_pool2d")
def _average_pool(
    build: Builder,
    out: torch.Size,
    x: Traced,
    kernel: list[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    _: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Node:
    source, sides = _padded(build, x, padding, fill=0)
    window, step, channels = _pair(kernel), _pair(stride or kernel), out[1]
    padded = source.shape[0] + sides[0] + sides[1], source.shape[1] + sides[2] + sides[3]
    overhangs = any((out[2 + i] - 1) * step[i] + window[i] > padded[i] for i in range(2))
    if overhangs or (any(padding) and not counts_padding):
        raise Refused("whose windows differ in size")
    if window == source.shape[:2] and not any(sides) and not divisor:
        return build.add(ops.GlobalMean(), [source], _shape(out))
    weight = torch.full((channels, 1, *window), 1 / (divisor or math.prod(window)))
    conv = ops.Conv(weight, torch.zeros(channels), step, sides, groups=channels)
    return build.add(conv, [source], _shape(out))


@_rule("_adaptive_avg_pool2d")
def _adaptive_average_pool(build: Builder, out: torch.Size, x: Traced, _: Any) -> Any:
    return x if out == x.shape else _average_pool(build, out, x, _window(x, out))


@_rule("adaptive_max_pool2d")
def _adaptive_max_pool(build: Builder, out: torch.Size, x: Traced, _: Any) -> Any:
    return x if out == x.shape else _max_pool(build, out, x, _window(x, out))


def _window(x: Traced, out: torch.Size) -> list[int]:
    if x.shape[2] % out[2] or x.shape[3] % out[3]:
        raise Refused("whose windows differ in size")
    return [x.shape[2] // out[2], x.shape[3] // out[3]]


def _padded(
    build: Builder, x: Traced, padding: Sequence[int], fill: float
) -> tuple[Node, ops.Padding]:
    never_wins = fill == -math.inf and x.fill <= max(x.node.op.bounds[0], -1e30)
    if any(x.padding) and x.fill != fill and not never_wins:
        raise Refused(f"after padding with {x.fill}")
    (rows, columns), (top, bottom, left, right) = _pair(padding), x.padding
    source = build.feature_map(replace(x, padding=(0, 0, 0, 0)))
    return source, (top + rows, bottom + rows, left + columns, right + columns)


def _operands(build: Builder, a: Traced, b: Traced) -> tuple[Node, Node]:
    if len(a.shape) != len(b.shape):
        raise Refused("of tensors of different ranks")
    return _unexpanded(build, a), _unexpanded(build, b)


def _unexpanded(build: Builder, x: Traced) -> Node:
    """`expand_as` before an operation that broadcasts anyway."""
    height, width, channels = x.node.shape
    if x.moved is not None and x.moved.dim() == 4 and 0 in x.moved.stride():
        whole = Traced(x.node, torch.Size((1, channels, height, width)))
        if all(own in (1, size) for own, size in zip(whole.shape, x.shape, strict=True)) and (
            torch.equal(whole.addresses.expand(x.shape), x.moved)
        ):
            return x.node
    return build.feature_map(x)


def _per_channel(constant: Any, out: torch.Size) -> torch.Tensor:
    values = torch.as_tensor(constant, dtype=torch.float32).detach()
    shape = [1] * (len(out) - values.dim()) + list(values.shape)
    if math.prod(shape) != shape[1]:
        raise Refused("with a constant that varies by position")
    return values.flatten()


def _over_channels(x: Traced, axes: Sequence[int] | None) -> bool:
    chosen = sorted(axis % len(x.shape) for axis in axes or ())
    if not chosen or chosen not in ([1], list(range(2, len(x.shape)))):
        raise Refused("over anything but the channels or all positions")
    return chosen == [1]


def _pair(values: Sequence[int]) -> tuple[int, int]:
    return values[0], values[-1]


def _shape(out: torch.Size) -> Shape:
    return out[2], out[3], out[1]


def _broadcast(a: Node, b: Node) -> Shape:
    height, width, channels = map(max, a.shape, b.shape, strict=False)
    return height, width, channels
