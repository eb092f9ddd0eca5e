"""16-bit activations: in the layers that need them, and for the scores."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mobileflower.devices.npu.network import CONVOLUTIONS, Network, Operator, Tensor

_WEIGHTED = *CONVOLUTIONS, "FullyConnected"
_LARGEST_BIAS = 2**30
_MOVING = "Reshape", "StridedSlice"
_SCORING = "Softmax", "Sigmoid"
# The scales and zero of 16-bit values from 0 to 1.
_CHANCES: tuple[tuple[float, ...], int] = (2.0**-16,), 0


def is_wide(operator: Operator, nodes: Collection[str]) -> bool:
    """A .tflite names each tensor after the node that it came from."""
    return operator.output.name.startswith(tuple(f"{name}/" for name in nodes))


def widen(network: Network, nodes: Collection[str]) -> Network:
    """Give `nodes` 16-bit inputs and outputs over the same ranges. Weights keep their 8 bits."""
    made, operators = {network.input.name}, []

    def available(tensor: Tensor, wide: bool) -> Tensor:
        wanted, other = (tensor.widened(), tensor) if wide else (tensor, tensor.widened())
        if tensor.data is None and wanted.name not in made:
            operators.append(Operator("Convert", (other,), wanted))
            made.add(wanted.name)
        return wanted

    for operator in network.operators:
        wide = is_wide(operator, nodes)
        if operator.kind in (*_MOVING, "Dequantize") and operator.inputs[0].name not in made:
            wide = True  # Narrowing first would only lose bits.
        if operator.kind in _WEIGHTED:
            source, *parameters = operator.inputs
            inputs = available(source, wide), *(_finer(*parameters) if wide else parameters)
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


def _finer(weight: Tensor, bias: Tensor | None = None) -> tuple[Tensor, ...]:
    """A bias must have the step of the input times the weights', so it gets 256 times finer too.

    Where 32 bits can't then hold it, it dwarfs its channel's weights, which get a coarser step.
    """
    if bias is None or bias.data is None or weight.data is None or not bias.scales:
        return tuple(filter(None, (weight, bias)))
    finer = bias.data.astype(np.int64) * 256
    coarser = np.ceil(np.abs(finer) / _LARGEST_BIAS).clip(min=1)
    if len(weight.scales) == 1:
        coarser = coarser.max(keepdims=True)
    along = [-1 if axis == weight.axis else 1 for axis in range(len(weight.shape))]
    weights = np.round(weight.data / coarser.reshape(along)).astype(np.int8)
    biases = np.round(finer / coarser).astype(np.int32)
    return (
        replace(weight, scales=tuple(coarser * weight.scales), data=weights),
        replace(bias, scales=tuple(coarser * bias.scales / 256), data=biases),
    )
