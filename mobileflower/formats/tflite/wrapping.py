"""Another converter's .tflite, weights untouched, inside the contract of an exported file."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.formats.description import Description
from mobileflower.formats.foreign import pixel_transform
from mobileflower.formats.tflite.builder import Flatbuffer, add_buffer
from mobileflower.formats.tflite.ending import add_ending
from mobileflower.formats.tflite.foreign import TfliteNetwork, steps_of
from mobileflower.formats.tflite.metadata import save_with_metadata


def write_wrapped(network: TfliteNetwork, description: Description, path: Path) -> None:
    """Put raw RGB pixels and normalisation before the network, and float scores after it."""
    file = _Extension(copy.deepcopy(network.file.model))
    graph = file.subgraph
    body, graph.operators = graph.operators, []
    pixels = _from_pixels(file, network, description.preprocessing)
    graph.operators += body
    scores = _to_scores(file, network, description)
    graph.inputs, graph.outputs = [pixels], [scores]
    ends = [schema.TensorMapT("image", pixels)], [schema.TensorMapT("probabilities", scores)]
    file.model.signatureDefs = [schema.SignatureDefT(*ends, "serving_default")]
    save_with_metadata(file.model, description, path)


def _from_pixels(file: _Extension, network: TfliteNetwork, preprocessing: Preprocessing) -> int:
    own = int(file.subgraph.inputs[0])
    file.subgraph.tensors[own].shape = list(network.input_shape)
    file.subgraph.tensors[own].shapeSignature = None
    (matrix, offsets), (scale, zero) = pixel_transform(preprocessing), steps_of(network.input)
    shape, plain = (1, *preprocessing.shape, 3), preprocessing.channels == "rgb"
    as_stored = plain and np.allclose([matrix.diagonal(), offsets], [[scale], [-scale * zero]])
    if as_stored and network.input.type == schema.TensorType.UINT8 and not network.channels_first:
        return own

    pixels = file.tensor("image", shape, "uint8", scales=1)
    value = file.apply("DEQUANTIZE", [pixels], shape)
    if plain:
        # Whole rows of constants, since broadcasting three at a time is slow.
        factors, shifts = (
            np.tile(row, (1, 1, shape[2], 1)) for row in (matrix.diagonal(), offsets)
        )
        value = file.affine(value, factors, shifts, shape)
    else:
        weights = file.constant("mix", matrix.T.reshape(-1, 1, 1, 3))
        inputs = [value, weights, file.constant("offsets", offsets)]
        options = schema.Conv2DOptionsT(schema.Padding.VALID, 1, 1)
        value = file.apply("CONV_2D", inputs, (1, *network.shape), options)
    if network.channels_first:
        order = file.constant("planes", np.array([0, 3, 1, 2], np.int32))
        file.apply("TRANSPOSE", [value, order], network.input_shape)
    if network.input.type != schema.TensorType.FLOAT32:
        kind = "CAST" if (scale, zero) == (1, 0) else "QUANTIZE"
        file.operator(kind, file.subgraph.operators[-1].outputs, own)
    else:
        file.subgraph.tensors.pop()
        file.subgraph.operators[-1].outputs = [own]
    return pixels


def _to_scores(file: _Extension, network: TfliteNetwork, description: Description) -> int:
    value, row = int(file.subgraph.outputs[0]), (1, network.outputs)
    if network.output.type != schema.TensorType.FLOAT32:
        value = file.apply("DEQUANTIZE", [value], network.output.shape)
    value = file.apply("RESHAPE", [value, file.constant("row", np.array(row, np.int32))], row)
    if network.scores == "logits" and network.outputs == 1:
        value = file.apply("LOGISTIC", [value], row)
    elif network.scores == "logits":
        value = add_ending(file, value, len(description.labels), description.ending)
    if network.outputs == 1:
        value = file.affine(value, np.array([-1, 1], "f"), np.array([1, 0], "f"), (1, 2))
    file.subgraph.tensors[value].name = "probabilities"
    return value


class _Extension(Flatbuffer):
    """Appends to a finished model."""

    def __init__(self, model: Any) -> None:
        self.model, self.subgraph = model, model.subgraphs[0]
        unaligned, model.buffers = model.buffers, []
        for buffer in unaligned:
            if buffer.data is None:
                model.buffers.append(buffer)
            else:
                add_buffer(model, buffer.data.tobytes())
        # A placeholder for each code already there, so that new ones are numbered after them.
        self._codes = {("", index): index for index in range(len(model.operatorCodes))}

    def apply(self, kind: str, inputs: list[int], shape: Any, options: Any = None) -> int:
        output = self.tensor(f"{kind.lower()}_{len(self.subgraph.tensors)}", shape, "float32")
        return self.operator(kind, inputs, output, options)

    def affine(self, value: int, factors: Any, offsets: Any, shape: Any) -> int:
        scaled = self.apply(
            "MUL", [value, self.constant("by", factors)], shape, schema.MulOptionsT()
        )
        return self.apply(
            "ADD", [scaled, self.constant("plus", offsets)], shape, schema.AddOptionsT()
        )
