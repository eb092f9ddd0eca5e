"""Any network as a .tflite: onnx2tf converts it, and we add the input, softmax and metadata."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.exporting.fallback.onnx2tf import convert
from mobileflower.exporting.fallback.source import NORMALISED, is_channels_first, network_of
from mobileflower.formats.description import Description
from mobileflower.formats.tflite.builder import Flatbuffer, add_buffer
from mobileflower.formats.tflite.metadata import save_with_metadata
from mobileflower.model import Model

_VARIANTS = {
    "int8": {
        "integer_quant": "onnx2tf",
        "dynamic_range_quant": "onnx2tf, with int8 weights and activations quantized as it runs",
    },
    "float16": {"float16": "onnx2tf"},
    "float32": {"float32": "onnx2tf"},
}


def offers(
    source: Model, calibration: Pixels, description: Description, folder: Path
) -> Generator[tuple[str, Path]]:
    network = network_of(source)
    (folder / "model.onnx").write_bytes(network.SerializeToString())
    # Without -osd it can't save most networks' layer names; Erf has no TFLite operator.
    options = ["-osd", "-rtpo", "Erf"] + (
        [] if is_channels_first(network) else ["-kat", NORMALISED]
    )
    if description.precision == "int8":
        mean, std = np.array([source.preprocessing.mean, source.preprocessing.std], np.float32)
        np.save(folder / "calibration.npy", (calibration / np.float32(255) - mean) / std)
        options += ["-oiqt", "-cind", NORMALISED, "calibration.npy", "0", "1"]
    progress.note("Converting with onnx2tf, which takes a minute or two.")
    convert(folder, options, description.precision)
    for variant, route in _VARIANTS[description.precision].items():
        path = folder / "converted" / f"model_{variant}.tflite"
        model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
        _refuse_custom_operators(model)
        _keep_contract(model, description)
        save_with_metadata(model, description, path)
        yield route, path


def _refuse_custom_operators(model: Any) -> None:
    for code in model.operatorCodes:
        if code.customCode:
            raise InputError(
                f"The network needs {code.customCode.decode().removeprefix('Flex')}, which LiteRT "
                "lacks. Replace that layer, or choose --target executorch or onnx."
            )


def _keep_contract(model: Any, description: Description) -> None:
    """Put raw pixels and normalisation before the network, and a softmax after it."""
    file, network = _Extension(model), model.subgraphs[0]
    (normalised,), (logits,) = network.inputs, network.outputs
    body, network.operators = network.operators, []
    preprocessing = description.preprocessing
    shape = (1, preprocessing.size, preprocessing.size, 3)
    # Whole rows of constants, since broadcasting three at a time is slow.
    mean, std = (
        np.tile(np.array(values, np.float32), (1, 1, preprocessing.size, 1))
        for values in (preprocessing.mean, preprocessing.std)
    )
    pixels = file.tensor("image", shape, "uint8", scales=1)
    real = file.operator("DEQUANTIZE", [pixels], file.tensor("float_pixels", shape, "float32"))
    factors = file.constant("factors", 1 / (255 * std))
    scaled = file.tensor("scaled_pixels", shape, "float32")
    file.operator("MUL", [real, factors], scaled, schema.MulOptionsT())
    offsets = file.constant("offsets", -mean / std)
    file.operator("ADD", [scaled, offsets], normalised, schema.AddOptionsT())

    network.operators += body
    row = (1, len(description.labels))
    flat = file.tensor("flat_logits", row, "float32")
    file.operator("RESHAPE", [logits, file.constant("row", np.array(row, np.int32))], flat)
    output = file.tensor("probabilities", row, "float32")
    file.operator("SOFTMAX", [flat], output, schema.SoftmaxOptionsT(1.0))
    network.inputs, network.outputs = [pixels], [output]
    ends = [schema.TensorMapT("image", pixels)], [schema.TensorMapT("probabilities", output)]
    model.signatureDefs = [schema.SignatureDefT(*ends, "serving_default")]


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
