"""What a converter is given, in PyTorch's form or ONNX's, and what it offers in return."""

from dataclasses import dataclass
from pathlib import Path

import torch

from mobileflower.errors import InputError
from mobileflower.formats.onnx.foreign import OnnxNetwork
from mobileflower.graph.importers.pytorch.capture import UnsupportedOperator
from mobileflower.model import Model
from mobileflower.models.classifier import Classifier, normalised
from mobileflower.models.imported.model import ImportedModel
from mobileflower.silence import silenced

SOME_FLOAT, WEIGHTS_ONLY = "int8 with float layers", "int8 weights, float activations"
# The first opset with Gelu. As Erf, it would need TensorFlow on the phone.
_OPSET = 20


@dataclass(frozen=True)
class Offer:
    route: str
    file: Path
    precision: str | None = None
    """What it really computes in, where that isn't simply the precision that was asked for."""


def own_onnx(source: Model) -> OnnxNetwork | None:
    network = source.network if isinstance(source, ImportedModel) else None
    return network if isinstance(network, OnnxNetwork) else None


def as_pytorch(source: Model) -> Classifier:
    if isinstance(source, Classifier):
        return source
    assert isinstance(source, ImportedModel)
    try:
        classifier = source.as_classifier()
        classifier.module(_example(source))
    except UnsupportedOperator as refusal:
        instead = (
            "Give the PyTorch checkpoint, or choose --target tflite or onnx."
            if own_onnx(source)
            else "Give it as an .onnx file; predict, evaluate and bundle take it as it is."
        )
        raise InputError(
            f"{source.network.path} can't be converted, because {refusal.cause}. {instead}"
        ) from refusal
    return classifier


def as_onnx(source: Model) -> OnnxNetwork:
    if network := own_onnx(source):
        return network
    module = as_pytorch(source).network
    try:
        with silenced():
            program = torch.onnx.export(module, (_example(source),), opset_version=_OPSET)
    except RuntimeError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0].partition(". ")[0][:200]
        raise InputError(
            f"PyTorch can't write {source.arch} as ONNX: {cause}. Replace that."
        ) from error
    assert program
    return OnnxNetwork(Path(source.arch), program.model_proto, None)


def _example(source: Model) -> torch.Tensor:
    pixels = torch.zeros(1, *source.preprocessing.shape, 3)
    return normalised(pixels, source.preprocessing).clone(memory_format=torch.contiguous_format)
