"""Any network as a .tflite: onnx2tf converts it, and we add the input, ending and metadata."""

from collections.abc import Generator
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.exporting.fallback.onnx2tf import convert
from mobileflower.exporting.fallback.source import SOME_FLOAT, WEIGHTS_ONLY, Offer, as_onnx
from mobileflower.formats.description import Description
from mobileflower.formats.foreign import pixel_transform
from mobileflower.formats.onnx.foreign import NORMALISED
from mobileflower.formats.tflite.file import TfliteFile
from mobileflower.formats.tflite.foreign import TfliteNetwork
from mobileflower.formats.tflite.wrapping import write_wrapped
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
) -> Generator[Offer]:
    network = as_onnx(source)
    (folder / "model.onnx").write_bytes(network.up_to_logits().SerializeToString())
    # Without -osd it can't save most networks' layer names; Erf has no TFLite operator.
    options = ["-osd", "-rtpo", "Erf"] + ([] if network.channels_first else ["-kat", NORMALISED])
    if description.precision == "int8":
        matrix, offsets = pixel_transform(source.preprocessing)
        np.save(folder / "calibration.npy", calibration @ matrix + offsets)
        options += ["-oiqt", "-cind", NORMALISED, "calibration.npy", "0", "1"]
    progress.note("Converting with onnx2tf, which takes a minute or two.")
    convert(folder, options, description.precision)
    for variant, route in _VARIANTS[description.precision].items():
        path = folder / "converted" / f"model_{variant}.tflite"
        file = TfliteFile(path)
        _refuse_custom_operators(file)
        precision = WEIGHTS_ONLY if variant == "dynamic_range_quant" else None
        if variant == "integer_quant" and _computes_in_float(file):
            precision = SOME_FLOAT
        write_wrapped(TfliteNetwork(path), description, path)
        yield Offer(route, path, precision)


def _refuse_custom_operators(file: TfliteFile) -> None:
    for code in file.model.operatorCodes:
        if code.customCode:
            raise InputError(
                f"The network needs {code.customCode.decode().removeprefix('Flex')}, which LiteRT "
                "lacks. Replace that layer, or choose --target executorch or onnx."
            )


def _computes_in_float(file: TfliteFile) -> bool:
    graph = file.model.subgraphs[0]
    return any(
        name != "DEQUANTIZE" and graph.tensors[step.outputs[0]].type == schema.TensorType.FLOAT32
        for name, step in zip(file.operators(), graph.operators, strict=True)
    )
