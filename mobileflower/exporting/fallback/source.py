"""The float network in ONNX form, whether it came as a PyTorch module or as an .onnx file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from mobileflower import progress
from mobileflower.data.photos.preprocessing import Pixels, Preprocessing
from mobileflower.errors import InputError
from mobileflower.formats.onnx.runtime import run_session, start_session
from mobileflower.formats.onnx.writer import INPUT, OUTPUT
from mobileflower.model import Model
from mobileflower.models.classifier import Classifier
from mobileflower.models.importing.naming import output_labels
from mobileflower.models.options import ModelOptions, preprocessing_overrides
from mobileflower.silence import silenced

NORMALISED = "normalised"
# The first opset with Gelu. As Erf, it would need TensorFlow on the phone.
_OPSET = 20
_QUANTIZED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


@dataclass
class OnnxModel(Model):
    """A user's .onnx file."""

    network: onnx.ModelProto
    """From one normalised photo, named `NORMALISED`, to logits."""
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    arch: str = "onnx"

    def probabilities(self, pixels: Pixels) -> NDArray[np.float32]:
        return run_session(self._session, pixels)

    @cached_property
    def _session(self) -> Any:
        whole = with_pixels_and_softmax(self.network, self.preprocessing, len(self.labels))
        return start_session(whole.SerializeToString())


def load_onnx_model(
    path: Path, classes: Sequence[str] = (), **options: Unpack[ModelOptions]
) -> OnnxModel:
    overrides = preprocessing_overrides(options)
    preprocessing, labels = Preprocessing(**overrides), options.get("labels")
    network = _read(path)
    preprocessing = replace(preprocessing, size=_fix_input(network, path, options.get("size")))
    _end_at_logits(network)
    try:
        probe = np.zeros(input_shape(network), np.float32)
        (logits,) = start_session(network.SerializeToString()).run(None, {NORMALISED: probe})
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        cause = str(error).partition("\n")[0][-200:]
        raise InputError(
            f"ONNX Runtime can't run {path} on one photo: {cause} Export it again for a batch of 1."
        ) from error
    if logits.squeeze().ndim != 1:
        raise InputError(
            f"{path} returns {list(logits.shape)}, not [1, classes]. Give a classifier."
        )
    if logits.min() >= 0 and abs(logits.sum() - 1) < 1e-5:
        raise InputError(f"{path} returns probabilities. Export it again without its softmax.")
    if not {"mean", "std"} & overrides.keys():
        progress.note("Using ImageNet's mean and deviation. For others, pass --mean and --std.")
    return OnnxModel(network, output_labels(logits.size, labels, (), classes), preprocessing)


def network_of(source: Model) -> onnx.ModelProto:
    """From one normalised photo, named `NORMALISED`, to logits."""
    if isinstance(source, OnnxModel):
        return source.network
    assert isinstance(source, Classifier)
    example = torch.zeros(1, 3, *(source.preprocessing.size,) * 2)
    try:
        with silenced():
            program = torch.onnx.export(
                source.module,
                (example,),
                input_names=[NORMALISED],
                output_names=["logits"],
                opset_version=_OPSET,
            )
    except RuntimeError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0].partition(". ")[0][:200]
        raise InputError(
            f"PyTorch can't write {source.arch} as ONNX: {cause}. Replace that."
        ) from error
    assert program
    return program.model_proto


def input_shape(network: onnx.ModelProto) -> list[int]:
    return [dim.dim_value for dim in network.graph.input[0].type.tensor_type.shape.dim]


def is_channels_first(network: onnx.ModelProto) -> bool:
    return input_shape(network)[1] == 3


def with_pixels_and_softmax(
    network: onnx.ModelProto, preprocessing: Preprocessing, classes: int
) -> onnx.ModelProto:
    """A copy that keeps the contract of an exported file."""
    order = [0, 3, 1, 2] if is_channels_first(network) else [0, 1, 2, 3]
    whole = onnx.ModelProto()
    whole.CopyFrom(network)
    graph, size = whole.graph, preprocessing.size
    for taken in (INPUT, OUTPUT):
        _rename(graph, taken, f"network_{taken}")
    for name, values in (("pixel_mean", preprocessing.mean), ("pixel_std", preprocessing.std)):
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.float32) * 255, name))
    before = [
        helper.make_node("Cast", [INPUT], ["pixel_floats"], to=TensorProto.FLOAT),
        helper.make_node("Sub", ["pixel_floats", "pixel_mean"], ["pixel_centred"]),
        helper.make_node("Div", ["pixel_centred", "pixel_std"], ["pixel_scaled"]),
        helper.make_node("Transpose", ["pixel_scaled"], [NORMALISED], perm=order),
    ]
    for node in reversed(before):
        graph.node.insert(0, node)
    graph.node.append(helper.make_node("Flatten", [graph.output[0].name], ["flat_logits"], axis=0))
    graph.node.append(helper.make_node("Softmax", ["flat_logits"], [OUTPUT], axis=1))
    image = helper.make_tensor_value_info(INPUT, TensorProto.UINT8, (1, size, size, 3))
    graph.input[0].CopyFrom(image)
    graph.output[0].CopyFrom(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, (1, classes)))
    return whole


def _read(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise InputError(f"{path} doesn't exist. Check the path.")
    try:
        network = onnx.load(path, "protobuf")
        if not (network.graph.node and network.graph.output and network.opset_import):
            raise ValueError
    except Exception as error:  # Protobuf's, ONNX's and the system's errors share no base.
        raise InputError(
            f"{path} is cut short, isn't an ONNX model, or lacks the data file that belongs "
            "beside it. Copy it again."
        ) from error
    if any(node.op_type in _QUANTIZED for node in network.graph.node):
        raise InputError(f"{path} is already quantized. Give the float model.")
    return network


def _fix_input(network: onnx.ModelProto, path: Path, size: int | None) -> int:
    """Make the one input static and name it. Returns its size."""
    graph = network.graph
    # Old files list their weights as inputs too.
    weights = {tensor.name for tensor in graph.initializer}
    for entry in [entry for entry in graph.input if entry.name in weights]:
        graph.input.remove(entry)
    network.ir_version = max(network.ir_version, 4)
    shape = input_shape(network) if len(graph.input) == 1 else []
    if (
        len(shape) != 4
        or 3 not in (shape[1], shape[3])
        or graph.input[0].type.tensor_type.elem_type != TensorProto.FLOAT
    ):
        raise InputError(
            f"{path} doesn't take one float32 input of [N, 3, H, W] or [N, H, W, 3]. "
            "Give a float classifier of RGB photos."
        )
    sides = shape[2:] if is_channels_first(network) else shape[1:3]
    fixed = {side for side in (*sides, size) if side and side > 0}
    if len(fixed) > 1:
        remedy = "Leave --size out" if sides[0] == sides[1] else "Export it again as a square"
        raise InputError(f"{path} takes {sides[0]} x {sides[1]} pixels. {remedy}.")
    size = fixed.pop() if fixed else Preprocessing().size
    shape = [1, 3, size, size] if is_channels_first(network) else [1, size, size, 3]
    _rename(graph, NORMALISED, f"network_{NORMALISED}")
    _rename(graph, graph.input[0].name, NORMALISED)
    graph.input[0].CopyFrom(helper.make_tensor_value_info(NORMALISED, TensorProto.FLOAT, shape))
    del graph.value_info[:]
    return size


def _end_at_logits(network: onnx.ModelProto) -> None:
    graph = network.graph
    name = graph.output[0].name
    last = next((node for node in graph.node if name in node.output), None)
    if last and last.op_type == "Softmax":
        name = last.input[0]
        graph.node.remove(last)
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
    for entry in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        if entry.name == old:
            entry.name = new
