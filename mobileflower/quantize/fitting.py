"""Giving each convolution its integer weights, in running order, on the inputs it will really get.

Each layer sees the output of the already quantized layers before it and is fitted to the float
model's output there, so errors are mended as they arise instead of piling up.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from mobileflower.data.preprocessing import Pixels
from mobileflower.graph import ops
from mobileflower.graph.execution import compute, convolve, walk
from mobileflower.graph.graph import Graph, Node, Quantization
from mobileflower.quantize.observing import BATCH, Observations, Observed
from mobileflower.quantize.rounding import damped, round_weights

_RIDGE = 3.0
_GPTQ = True
_MEANS = 0.0


def fit_weights(graph: Graph, seen: Observations, pixels: Pixels) -> tuple[Graph, dict[str, float]]:
    """`graph` has its ranges. Also returns the error that each layer's rounded weights cause."""
    fitted, errors = [], {}

    def step(node: Node, stored: Sequence[torch.Tensor]) -> torch.Tensor:
        incoming = [graph[name].quantization for name in node.inputs]
        if isinstance(node.op, ops.Conv) and incoming[0]:
            conv, errors[node.name] = _fit(node, seen[node.name], stored[0], incoming[0])
            fitted.append(node := replace(node, op=conv))
        return _advance(node, stored, incoming)

    first = torch.tensor(pixels ^ 128).view(torch.int8)
    with torch.no_grad():
        for _ in walk(graph, first if graph.input.quantization else torch.tensor(pixels), step):
            pass
    return graph.with_nodes(fitted), errors


def with_integers(conv: ops.Conv, steps: torch.Tensor, scales: torch.Tensor, bias: torch.Tensor, incoming: Quantization) -> ops.Conv:
    """`conv` with the weights `steps * scales`, and the nearest integer bias."""
    bias_scales = scales * incoming.scale
    counts = (bias.double() / bias_scales).round().clamp(-(2**30), 2**30)
    steps = steps.reshape(conv.weight.shape)
    integer = ops.IntegerWeights(
        steps.numpy().astype(np.int8), scales.numpy(), counts.numpy().astype(np.int32)
    )
    weight = steps * scales.view(-1, 1, 1, 1)
    return replace(conv, weight=weight, bias=counts.float() * bias_scales, integer=integer)


def _fit(
    node: Node, observed: Observed, stored: torch.Tensor, incoming: Quantization
) -> tuple[ops.Conv, float]:
    conv = node.op
    assert isinstance(conv, ops.Conv) and node.quantization
    photos, groups = len(stored), conv.groups
    inputs = _patches(node, conv, stored, incoming, observed.positions[:photos])
    inputs -= inputs.mean(1, keepdim=True)
    rows, fan_in = inputs.shape[1:]
    covariance = inputs.mT @ inputs / rows

    weight = conv.weight.reshape(groups, -1, fan_in)
    if _RIDGE:
        targets = observed.samples[:photos].reshape(rows, groups, -1).transpose(0, 1)
        missing = inputs.mT @ targets / rows - covariance @ weight.mT
        factor = torch.linalg.cholesky(damped(covariance, _RIDGE * fan_in / rows + 1e-3))
        weight = weight + torch.cholesky_solve(missing, factor).mT

    # The floors keep a dead channel's bias within int32, and its multiplier within XNNPACK's.
    scales = weight.abs().amax(2).flatten() / 127
    scales = scales.maximum(conv.bias.abs() / incoming.scale / 2**29)
    scales = scales.clamp(min=node.quantization.scale / incoming.scale / 2**24)
    steps = weight / scales.view(groups, -1, 1)
    steps = round_weights(steps, covariance) if _GPTQ else steps.round()
    rounded = steps * scales.view(groups, -1, 1)
    noise = ((rounded - weight) @ covariance * (rounded - weight)).sum(2).flatten()

    # Bias correction. A convolution is linear, so its mean output is its output on the mean input.
    total = sum(batch.sum(0, keepdim=True, dtype=torch.int16).float() for batch in stored.split(128))
    mean = ((total / photos - incoming.zero) * incoming.scale).permute(0, 3, 1, 2)
    unbiased = replace(conv, weight=rounded.reshape(conv.weight.shape), bias=conv.bias * 0)
    bias = observed.means[:photos].mean(0) - convolve(unbiased, mean).mean((0, 2, 3))
    return with_integers(conv, steps, scales, bias, incoming), (noise @ observed.importance).item()


def _patches(
    node: Node, conv: ops.Conv, stored: torch.Tensor, incoming: Quantization, at: torch.Tensor
) -> torch.Tensor:
    """`[groups, rows, fan-in]`: what the kernel covers at each sampled output position."""
    photos, height, width, channels = stored.shape
    taps = [torch.arange(length) * gap for length, gap in zip(conv.weight.shape[2:], conv.dilation, strict=True)]
    ys = (at // node.shape[1] * conv.stride[0] - conv.padding[0])[..., None, None] + taps[0][:, None]
    xs = (at % node.shape[1] * conv.stride[1] - conv.padding[2])[..., None, None] + taps[1]
    inside = (ys >= 0) & (ys < height) & (xs >= 0) & (xs < width)
    index = ((torch.arange(photos).view(-1, 1, 1, 1) * height + ys) * width + xs) * inside
    covered = stored.reshape(-1, channels).index_select(0, index.flatten())
    covered[~inside.flatten()] = incoming.zero
    covered = covered.view(at.numel(), -1, conv.groups, channels // conv.groups).permute(2, 0, 3, 1)
    return covered.flatten(2).contiguous().float().sub_(incoming.zero).mul_(incoming.scale)


def _advance(
    node: Node, stored: Sequence[torch.Tensor], incoming: list[Quantization | None]
) -> torch.Tensor:
    """Run one node on every photo. Values wait as `[N, H, W, C]` int8, to bound memory."""
    outgoing = node.quantization
    result = torch.empty(len(stored[0]), *node.shape, dtype=torch.int8 if outgoing else None)
    batch = max(1, 2**20 // max(value[0].numel() for value in (*stored, result)))
    for start in range(0, len(result), batch):
        inputs = []
        for value, quantization in zip(stored, incoming, strict=True):
            real = value[start : start + batch].float().permute(0, 3, 1, 2)
            inputs.append(real.sub_(quantization.zero).mul_(quantization.scale) if quantization else real)
        output = compute(node, inputs)
        if outgoing:
            output.mul_(1 / outgoing.scale).add_(outgoing.zero).round_().clamp_(-128, 127)
        result[start : start + batch] = output.permute(0, 2, 3, 1)
    return result
