"""Any network as an .onnx, through ONNX Runtime's own quantizer."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import onnx

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.exporting.fallback.source import network_of, with_pixels_and_softmax
from mobileflower.formats.description import Description
from mobileflower.formats.onnx.writer import INPUT, save_with_metadata
from mobileflower.model import Model
from mobileflower.silence import silenced

_WEIGHTED = ["Conv", "Gemm", "MatMul"]
# With the operators whose outputs stay unrounded.
_ROUTES: dict[str, list[str]] = {
    "ONNX Runtime's quantizer": [],
    "ONNX Runtime's quantizer, leaving each layer's output in float": _WEIGHTED,
}
# The first opset whose DequantizeLinear has a scale for each channel.
_PER_CHANNEL_OPSET = 13


def offers(
    source: Model, calibration: Pixels, description: Description, folder: Path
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
    for number, (route, unrounded) in enumerate(_ROUTES.items()):
        path = folder / f"{number}.onnx"
        with silenced():
            quantization.quantize_static(
                plain,
                path,
                _Feed(calibration),
                op_types_to_quantize=_WEIGHTED,
                nodes_to_exclude=_grouped(whole) if unrounded else [],
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"OpTypesToExcludeOutputQuantization": unrounded},
            )
        save_with_metadata(onnx.load(path), description, path)
        yield route, path


def _grouped(model: onnx.ModelProto) -> list[str]:
    """Depthwise convolutions hold few weights, and suffer most from a rounded input."""
    nodes = model.graph.node
    return [n.name for n in nodes if any(a.name == "group" and a.i > 1 for a in n.attribute)]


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
