"""Fitting a translated network to the NPU. Some of a .tflite's idioms serve only XNNPACK."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mobileflower.devices.npu.network import Network, Operator, Tensor

_WEIGHTED = "Conv2d", "DepthWiseConv2d", "FullyConnected"
_MOVING = "Reshape", "StridedSlice"
_SCORING = "Softmax", "Sigmoid"
# The scales and zero of 16-bit values from 0 to 1.
_CHANCES: tuple[tuple[float, ...], int] = (2.0**-16,), 0


def fitted(network: Network, wide: Collection[str] = ()) -> Network:
    """`wide` names the graph's nodes that get 16-bit activations."""
    for rewrite in (drop_shift, fuse_pads, fuse_hard_swish):
        network = rewrite(network)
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


def fuse_pads(network: Network) -> Network:
    """QNN's convolutions and pools take any padding themselves."""
    makers = _makers(network)

    def fused(operator: Operator) -> Operator:
        pad = makers.get(operator.inputs[0].name)
        if not pad or pad.kind != "Pad" or operator.kind not in (*_WEIGHTED[:2], "PoolMax2d"):
            return operator
        sides, source = pad.settings["pad_amount"], pad.inputs[0]
        neutral = 0 if operator.kind == "PoolMax2d" else source.zero
        if not source.scales or sides[::3].any() or pad.settings["pad_constant_value"] != neutral:
            return operator
        settings = operator.settings | {"pad_amount": operator.settings["pad_amount"] + sides[1:3]}
        return replace(operator, inputs=(source, *operator.inputs[1:]), settings=settings)

    return _needed(network, list(map(fused, network.operators)))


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


def widen(network: Network, nodes: Collection[str]) -> Network:
    """Give `nodes` 16-bit inputs and outputs over the same ranges. Weights keep their 8 bits."""
    prefixes = tuple(f"{name}/" for name in nodes)
    made, operators = {network.input.name}, []

    def available(tensor: Tensor, wide: bool) -> Tensor:
        wanted, other = (tensor.widened(), tensor) if wide else (tensor, tensor.widened())
        if tensor.data is None and wanted.name not in made:
            operators.append(Operator("Convert", (other,), wanted))
            made.add(wanted.name)
        return wanted

    for operator in network.operators:
        wide = operator.output.name.startswith(prefixes)
        if operator.kind in (*_MOVING, "Dequantize") and operator.inputs[0].name not in made:
            wide = True  # Narrowing first would only lose bits.
        if operator.kind in _WEIGHTED:
            source, weight, *bias = operator.inputs
            inputs = available(source, wide), weight, *(map(_finer, bias) if wide else bias)
        else:
            inputs = tuple(available(tensor, wide) for tensor in operator.inputs)
        output = operator.output.widened() if wide else operator.output
        operators.append(replace(operator, inputs=inputs, output=output))
        made.add(output.name)
    return Network(network.input, operators)


def fix_ending(network: Network) -> Network:
    """Compute the scores in 16-bit integers, so that the NPU needs no floating point."""
    kinds = [operator.kind for operator in network.operators]
    if kinds.count("Dequantize") != 1:
        return network
    at = kinds.index("Dequantize")
    operators, (leaving, *ending) = network.operators[:at], network.operators[at:]
    logits = leaving.inputs[0]
    fixed = {leaving.output.name: logits.widened()}
    if logits.dtype == "uint8":
        operators.append(Operator("Convert", (logits,), logits.widened()))
    for operator in ending:
        if operator.kind not in (*_MOVING, *_SCORING, "ElementWiseMultiply") or any(
            tensor.name not in fixed for tensor in operator.inputs
        ):
            return network
        inputs = tuple(fixed[tensor.name] for tensor in operator.inputs)
        scales, zero = inputs[0].coding[1:]
        if operator.kind in _SCORING:
            scales, zero = _CHANCES
        elif operator.kind not in _MOVING and {t.coding[1:] for t in inputs} != {_CHANCES}:
            return network
        output = Tensor(f"{operator.output.name}/16", operator.output.shape, "uint16", scales, zero)
        operators.append(replace(operator, inputs=inputs, output=output))
        fixed[operator.output.name] = output
    operators.append(Operator("Dequantize", (fixed[network.output.name],), network.output))
    return Network(network.input, operators)


def _finer(bias: Tensor) -> Tensor:
    """A bias has the step of its input times its weights, unless 32 bits can't hold that."""
    assert bias.data is not None
    if not bias.scales or np.abs(bias.data).max() >= 2**23:
        return bias
    return replace(bias, scales=tuple(scale / 256 for scale in bias.scales), data=bias.data << 8)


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
