"""Every photo's value at one point of a quantized graph, stored as `[N, H, W, C]`.

An int8 value waits as int8, which bounds memory; a float one as float32.
"""

from collections.abc import Sequence

import torch

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.graph import ops
from mobileflower.graph.graph import Graph, Node
from mobileflower.graph.ops import Quantization
from mobileflower.quantize.activations import Activation

_VALUES_PER_BATCH = 2**20


def first_value(pixels: Pixels) -> torch.Tensor:
    return torch.tensor(pixels ^ 128).view(torch.int8)


def real(stored: torch.Tensor, quantization: Quantization | None) -> torch.Tensor:
    if quantization is None:
        return stored
    return stored.float().sub_(quantization.zero).mul_(quantization.scale)


def advance(graph: Graph, node: Node, stored: Sequence[torch.Tensor]) -> torch.Tensor:
    incoming, outgoing = [graph[name].quantization for name in node.inputs], node.quantization
    result = torch.empty(len(stored[0]), *node.shape, dtype=torch.int8 if outgoing else None)
    batch = max(1, _VALUES_PER_BATCH // max(value[0].numel() for value in (*stored, result)))
    for start in range(0, len(result), batch):
        inputs = [
            real(value[start : start + batch], quantization).permute(0, 3, 1, 2)
            for value, quantization in zip(stored, incoming, strict=True)
        ]
        output = node.op.compute(inputs)
        if outgoing:
            output.mul_(1 / outgoing.scale).add_(outgoing.zero).round_().clamp_(-128, 127)
        result[start : start + batch] = output.permute(0, 2, 3, 1)
    return result


def look_up(graph: Graph, activation: Activation, stored: torch.Tensor) -> torch.Tensor:
    """An int8 activation, through a table of all 65,536 pairs of inputs."""
    pairs = torch.arange(2**16, dtype=torch.int32).to(torch.int16).view(torch.int8)
    inputs = [pairs.view(1, 1, 1, -1)]
    for node in (graph[name] for name in (activation.gate, activation.output.name) if name):
        wide = Node(node.name, node.op, node.inputs, (1, 1, 2**17), node.layer, node.quantization)
        inputs.append(advance(graph, wide, inputs))
    table, flat = inputs[-1].flatten().view(torch.int16), stored.flatten()
    if len(flat) % 2:
        flat = torch.cat([flat, flat[:1]])
    result = torch.empty_like(flat).view(torch.int16)
    chunks = (values.split(2**18) for values in (flat.view(torch.uint16), result))
    for source, target in zip(*chunks, strict=True):
        torch.index_select(table, 0, source.int(), out=target)
    return result.view(torch.int8)[: stored.numel()].view(stored.shape)


def patches(
    conv: ops.Conv, stored: torch.Tensor, zero: int, positions: torch.Tensor, output_width: int
) -> torch.Tensor:
    """`[groups, rows, fan-in]`: what the kernel covers at each sampled output position."""
    photos, height, width, channels = stored.shape
    top = positions // output_width * conv.stride[0] - conv.padding[0]
    left = positions % output_width * conv.stride[1] - conv.padding[2]
    ys = top[..., None, None] + torch.arange(conv.weight.shape[2])[:, None] * conv.dilation[0]
    xs = left[..., None, None] + torch.arange(conv.weight.shape[3]) * conv.dilation[1]
    inside = (ys >= 0) & (ys < height) & (xs >= 0) & (xs < width)
    index = ((torch.arange(photos).view(-1, 1, 1, 1) * height + ys) * width + xs) * inside
    covered = stored.reshape(-1, channels).index_select(0, index.flatten())
    covered[~inside.flatten()] = zero
    rows = positions.numel()
    if conv.depthwise:
        return covered.view(-1, channels).T.contiguous().view(channels, rows, -1)
    by_group = covered.view(rows, -1, conv.groups, channels // conv.groups).permute(2, 0, 3, 1)
    return by_group.flatten(2).contiguous()
