"""Any network as an .onnx, through ONNX Runtime's own quantizer."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import onnx

from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.exporting.fallback.source import SOME_FLOAT, WEIGHTS_ONLY, Offer, as_onnx
from mobileflower.formats.description import Description
from mobileflower.formats.onnx.runtime import opset_of
from mobileflower.formats.onnx.wrapping import OWN_NODES, wrapped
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
) -> Generator[Offer]:
    if description.precision == "float16":
        raise InputError("This network has no float16 .onnx. Choose --precision int8 or float32.")
    whole = wrapped(as_onnx(source), description)
    plain = folder / "float.onnx"
    if description.precision == "float32":
        save_with_metadata(whole, description, plain)
        yield Offer("ONNX as it is", plain)
        return

    from onnxruntime import quantization

    onnx.save(_upgraded(whole), plain)
    ours = [node.name for node in whole.graph.node if node.name.startswith(OWN_NODES)]
    for number, (route, unrounded) in enumerate(_ROUTES.items()):
        path = folder / f"{number}.onnx"
        with silenced():
            quantization.quantize_static(
                plain,
                path,
                _Feed(calibration),
                op_types_to_quantize=_WEIGHTED,
                nodes_to_exclude=ours + (_grouped(whole) if unrounded else []),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"OpTypesToExcludeOutputQuantization": unrounded},
            )
        save_with_metadata(onnx.load(path), description, path)
        yield Offer(route, path, WEIGHTS_ONLY if unrounded else SOME_FLOAT)


def _grouped(model: onnx.ModelProto) -> list[str]:
    """Depthwise convolutions hold few weights, and suffer most from a rounded input."""
    nodes = model.graph.node
    return [n.name for n in nodes if any(a.name == "group" and a.i > 1 for a in n.attribute)]


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    if opset_of(model) >= _PER_CHANNEL_OPSET:
        return model
    return onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)


class _Feed:
    def __init__(self, pixels: Pixels) -> None:
        self._inputs: Iterator[dict[str, Any]] = ({INPUT: photo[None]} for photo in pixels)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._inputs, None)
