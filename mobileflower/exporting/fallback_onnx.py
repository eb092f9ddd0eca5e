"""Any network as an .onnx, through ONNX Runtime's own quantizer."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import onnx

from mobileflower.data.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.exporting.fallback_source import Source, network_of, with_pixels_and_softmax
from mobileflower.runtime.silence import silenced
from mobileflower.writers.description import Description
from mobileflower.writers.onnx import INPUT, save_with_metadata

_WEIGHTED = ["Conv", "Gemm", "MatMul"]
# The first opset whose DequantizeLinear has a scale for each channel.
_PER_CHANNEL_OPSET = 13


def offers(
    source: Source, calibration: Pixels, description: Description, folder: Path
) -> Generator[tuple[str, Path]]:
    if description.precision == "float16":
        raise InputError("This network has no float16 .onnx. Choose --precision int8 or float32.")
    whole = with_pixels_and_softmax(network_of(source), source.preprocessing, len(source.labels))
    plain = folder / "float.onnx"
    if description.precision == "float32":
        save_with_metadata(whole, description, plain)
        yield "ONNX as it is", plain
        return

    from onnxruntime import quantization

    onnx.save(_upgraded(whole), plain)
    static, dynamic = folder / "static.onnx", folder / "dynamic.onnx"
    with silenced():
        quantization.quantize_static(
            plain,
            static,
            _Feed(calibration),
            op_types_to_quantize=_WEIGHTED,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    save_with_metadata(onnx.load(static), description, static)
    yield "ONNX Runtime's quantizer", static
    with silenced():
        quantization.quantize_dynamic(plain, dynamic, ["MatMul"], per_channel=True)
    model = onnx.load(dynamic)
    if any(node.op_type == "MatMulInteger" for node in model.graph.node):
        save_with_metadata(model, description, dynamic)
        yield "ONNX Runtime's quantizer, on the linear layers alone and as it runs", dynamic


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset >= _PER_CHANNEL_OPSET:
        return model
    return onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)


class _Feed:
    def __init__(self, pixels: Pixels) -> None:
        self._inputs: Iterator[dict[str, Any]] = ({INPUT: photo[None]} for photo in pixels)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._inputs, None)
