"""Fitting a translated network to the NPU. Some of a .tflite's idioms serve only XNNPACK."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mobileflower.devices.npu.network import CONVOLUTIONS, Network, Operator, Tensor
from mobileflower.devices.npu.widening import fix_ending, is_wide, widen

# Padding may be this many levels off the mean colour (ImageNet's is 11 off grey), on photos of
# at least this side, where the border is a small share.
_MOST_OFF_GREY, _LEAST_SIDE = 16, 96


def fitted(network: Network, wide: Collection[str] = ()) -> Network:
    """`wide` names the graph's nodes that get 16-bit activations."""
    for rewrite in (drop_shift, fuse_pads, fuse_hard_swish):
        network = rewrite(network)
    if not is_wide(network.operators[0], wide):
        network = fold_colour_shift(network)  # After fuse_pads, which leaves it convolutions.
    return fix_ending(widen(network, wide))


def drop_shift(network: Network) -> Network:
    """Subtracting one grey from the pixels changes only their zero point, which the input takes."""
    first, *rest = network.operators
    if first.kind != "ElementWiseAdd" or _readers(network)[network.input.name] > 1:
        return network
    pixels, shifted = network.input, first.output
    if (shifted.dtype, shifted.scales) != (pixels.dtype, pixels.scales):
        return network
    if _scalar(first.inputs[1]) != pixels.zero - shifted.zero:
        return network
    return Network(shifted, rest)


def fold_colour_shift(network: Network) -> Network:
    """Subtract one grey in place of three means, and put the difference in the first biases.

    Arithmetic on three channels wastes the NPU's vectors, and costs it five times as much as the
    convolution that follows. Only the padding's colour changes.
    """
    shift, *rest = network.operators
    if shift.kind != "ElementWiseAdd" or _readers(network)[network.input.name] > 1:
        return network
    (pixels, constant), shifted = shift.inputs, shift.output.name
    readers = [each for each in rest if shifted in (tensor.name for tensor in each.inputs)]
    if constant.data is None or not constant.scales or constant.shape[-1] != 3:
        return network
    rows = constant.scales[0] * (constant.data.reshape(-1, 3).astype(float) - constant.zero)
    grey = round(rows.mean())
    if (
        pixels.coding != ("uint8", (1,), 0)
        or min(pixels.shape[1:3]) < _LEAST_SIDE
        or np.ptp(rows, axis=0).any()
        or np.abs(rows - grey).max() > _MOST_OFF_GREY
        or not 0 <= -grey <= 255
        or any(each.kind != "Conv2d" or each.settings["group"] > 1 for each in readers)
    ):
        return network
    centred = replace(pixels, zero=-grey)

    def folded(operator: Operator) -> Operator:
        if operator.inputs[0].name != shifted:
            return operator
        source, weight, bias = operator.inputs
        assert weight.data is not None and bias.data is not None
        moved = bias.data * source.scales[0] + (rows[0] - grey) @ weight.data.sum((0, 1))
        bias = replace(bias, scales=weight.scales, data=moved.round().astype(np.int32))
        return replace(operator, inputs=(centred, weight, bias))

    return Network(centred, list(map(folded, rest)))


def fuse_pads(network: Network) -> Network:
    """QNN's convolutions and pools take any padding themselves."""
    makers = _makers(network)

    def fused(operator: Operator) -> Operator:
        pad = _pad_making(operator.inputs[0], makers)
        if not pad or operator.kind not in (*CONVOLUTIONS, "PoolMax2d"):
            return operator
        sides, source = pad.settings["pad_amount"], pad.inputs[0]
        neutral = 0 if operator.kind == "PoolMax2d" else source.zero
        if not source.scales or sides[::3].any() or pad.settings["pad_constant_value"] != neutral:
            return operator
        settings = operator.settings | {"pad_amount": operator.settings["pad_amount"] + sides[1:3]}
        return replace(operator, inputs=(source, *operator.inputs[1:]), settings=settings)

    return _needed(network, list(map(fused, network.operators)))


def _pad_making(tensor: Tensor, makers: dict[str, Operator]) -> Operator | None:
    """Before a pool, the pad is between two reshapes, and pads `[1, 1, H, W * C]`."""
    chain = [makers.get(tensor.name)]
    while len(chain) < 3 and chain[-1]:
        chain.append(makers.get(chain[-1].inputs[0].name))
    match chain:
        case [Operator("Pad") as pad, *_]:
            return pad
        case [Operator("Reshape"), Operator("Pad") as pad, Operator("Reshape", (source,), rows)]:
            sides, channels = pad.settings["pad_amount"], tensor.shape[-1]
            in_rows = source.shape[3:] == (channels,) and rows.shape[:3] == (1, 1, source.shape[1])
            if in_rows and not sides[:2].any() and not (sides[3] % channels).any():
                unrolled = np.stack([sides[0], sides[2], sides[3] // channels, sides[1]])
                settings = pad.settings | {"pad_amount": unrolled}
                return replace(pad, inputs=(source,), settings=settings)
    return None


def fuse_hard_swish(network: Network) -> Network:
    """`x * ((x + 3) * (1 / 6))`, whose sum saturates at 0 and 6, becomes one operator."""
    makers = _makers(network)

    def before(tensor: Tensor, kind: str, operand: float) -> Tensor | None:
        maker = makers.get(tensor.name)
        if maker and maker.kind == kind:
            close = math.isclose(_scalar(maker.inputs[1]) or 0, operand, rel_tol=1e-3)
            return maker.inputs[0] if close else None
        return None

    def fused(operator: Operator) -> Operator:
        if operator.kind != "ElementWiseMultiply":
            return operator
        x, gate = operator.inputs
        total = before(gate, "ElementWiseMultiply", 1 / 6)
        if not total or total.zero or not np.allclose(total.scales or 0, 6 / 255):
            return operator
        source = before(total, "ElementWiseAdd", 3)
        same = source and source.name == x.name
        return Operator("HardSwish", (x,), operator.output) if same else operator

    return _needed(network, list(map(fused, network.operators)))


def _scalar(tensor: Tensor) -> float | None:
    if tensor.data is None or tensor.data.size > 1 or not tensor.scales:
        return None
    return float(tensor.scales[0] * (tensor.data.item() - tensor.zero))


def _makers(network: Network) -> dict[str, Operator]:
    return {operator.output.name: operator for operator in network.operators}


def _readers(network: Network) -> Counter[str]:
    return Counter(tensor.name for operator in network.operators for tensor in operator.inputs)


def _needed(network: Network, operators: list[Operator]) -> Network:
    """A network of those of `operators` that the output depends on."""
    needed = {network.output.name}
    for operator in reversed(operators):
        if operator.output.name in needed:
            needed.update(tensor.name for tensor in operator.inputs)
    return Network(network.input, [each for each in operators if each.output.name in needed])
