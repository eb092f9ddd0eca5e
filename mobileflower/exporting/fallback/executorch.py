"""Any PyTorch network as a .pte, through ExecuTorch's own quantizer and lowering."""

import copy
from collections.abc import Generator
from pathlib import Path

import torch
from torch import fx, nn

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Pixels
from mobileflower.errors import InputError
from mobileflower.exporting.fallback.source import SOME_FLOAT, WEIGHTS_ONLY, Offer, as_pytorch
from mobileflower.formats.description import Description
from mobileflower.graph.execution import scores_of
from mobileflower.model import Model
from mobileflower.models.classifier import Classifier, normalised
from mobileflower.silence import silenced

_ROUTES: dict[str, dict[str, tuple[str, str | None]]] = {
    "int8": {
        "whole": ("ExecuTorch's quantizer", SOME_FLOAT),
        "dense": ("ExecuTorch's quantizer, on the dense layers before the head", WEIGHTS_ONLY),
    },
    "float32": {"float": ("ExecuTorch's lowering", None)},
}


class _FromPixels(nn.Module):
    def __init__(self, source: Classifier) -> None:
        super().__init__()
        self.network = copy.deepcopy(source.network).to(memory_format=torch.contiguous_format)
        self.preprocessing, self.ending = source.preprocessing, source.ending

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        planes = normalised(pixels.float(), self.preprocessing).contiguous()
        return scores_of(self.network(planes), self.ending)


def offers(
    source: Model, calibration: Pixels, description: Description, folder: Path
) -> Generator[Offer]:
    classifier = as_pytorch(source)
    if description.precision not in _ROUTES:
        raise InputError("This network has no float16 .pte. Choose --precision int8 or float32.")
    progress.note("Lowering with ExecuTorch, which takes a minute or two.")
    for method, (route, precision) in _ROUTES[description.precision].items():
        try:
            with silenced():
                content = _lower(_FromPixels(classifier).eval(), method, calibration, description)
        except Exception as error:  # The exporter and its passes raise errors of every kind.
            cause = str(error).strip().partition("\n")[0][:200]
            raise InputError(
                f"ExecuTorch can't lower {source.arch} ({cause}). Choose --target tflite or onnx."
            ) from error
        path = folder / f"{method}.pte"
        path.write_bytes(content)
        yield Offer(route, path, precision)


def _lower(module: nn.Module, method: str, calibration: Pixels, description: Description) -> bytes:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    example = (torch.zeros(1, *description.preprocessing.shape, 3, dtype=torch.uint8),)
    program = torch.export.export(module, example)
    if method != "float":
        quantized = _quantize(program.module(), method == "dense", calibration)
        program = torch.export.export(quantized, example)
    facts = {"get_labels": list(description.labels), "get_metadata": description.metadata_json()}
    lowered = to_edge_transform_and_lower(
        program, partitioner=[XnnpackPartitioner()], constant_methods=facts
    )
    return bytes(lowered.to_executorch().buffer)


def _quantize(module: fx.GraphModule, dense_only: bool, calibration: Pixels) -> nn.Module:
    from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
        XNNPACKQuantizer,
        get_symmetric_quantization_config,
    )
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = XNNPACKQuantizer().set_global(
        get_symmetric_quantization_config(is_per_channel=True)
    )
    if dense_only:
        chosen = {node.name for node in _dense_layers(module.graph)[:-1]}
        quantizer.set_filter_function(lambda node: node.op == "get_attr" or node.name in chosen)
    observed = prepare_pt2e(module, quantizer)
    with torch.no_grad():
        for photo in torch.tensor(calibration).split(1):
            observed(photo)
    converted: nn.Module = convert_pt2e(observed)
    return converted


def _dense_layers(graph: fx.Graph) -> list[fx.Node]:
    """They hold nearly all of the weights and the work, and bear rounding best."""
    weighted = (torch.ops.aten.linear.default, torch.ops.aten.conv2d.default)
    return [node for node in graph.nodes if node.target in weighted and node.args[6:] in ((), (1,))]
