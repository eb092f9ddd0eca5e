"""Another converter's ONNX network inside the contract of an exported file."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from mobileflower.formats.description import Description
from mobileflower.formats.foreign import pixel_transform
from mobileflower.formats.onnx.ending import ending_nodes
from mobileflower.formats.onnx.foreign import NORMALISED, OnnxNetwork, rename
from mobileflower.formats.onnx.writer import INPUT, OUTPUT

OWN_NODES = "mobileflower_"
"""The start of the added nodes' names."""


def wrapped(network: OnnxNetwork, description: Description) -> onnx.ModelProto:
    """A copy with raw RGB pixels and normalisation before the network, and scores after it."""
    whole = network.up_to_logits()
    graph = whole.graph
    nodes: list[onnx.NodeProto] = []
    for taken in (INPUT, OUTPUT):
        rename(graph, taken, f"network_{taken}")

    def apply(kind: str, source: str, *constants: Any, to_be: str = "", **attributes: Any) -> str:
        name = f"{OWN_NODES}{len(nodes)}"
        names = [f"{name}_{number}" for number in range(len(constants))]
        graph.initializer.extend(map(numpy_helper.from_array, constants, names, strict=True))
        nodes.append(helper.make_node(kind, [source, *names], [to_be or name], name, **attributes))
        return to_be or name

    matrix, offsets = pixel_transform(description.preprocessing)
    value = apply("Cast", INPUT, to=TensorProto.FLOAT)
    if description.preprocessing.channels == "rgb":
        value = apply("Mul", value, matrix.diagonal().copy())
    else:
        value = apply("MatMul", value, matrix)
    order = [0, 3, 1, 2] if network.channels_first else [0, 1, 2, 3]
    apply("Transpose", apply("Add", value, offsets), to_be=NORMALISED, perm=order)
    first = len(nodes)

    logits = apply("Flatten", graph.output[0].name, axis=0)
    if network.outputs == 1:
        logits = apply("Mul", logits, np.array([0, 1], np.float32))
    nodes += ending_nodes(logits, OUTPUT, len(description.labels), description.ending)

    for node in reversed(nodes[:first]):
        graph.node.insert(0, node)
    graph.node.extend(nodes[first:])
    shape, row = (1, *description.preprocessing.shape, 3), (1, len(description.labels))
    graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, shape))
    graph.output[0].CopyFrom(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, row))
    return whole
