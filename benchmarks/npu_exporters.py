"""EXPORTER MODEL CALIBRATION FOLDER: one export for `npu.py`, which gives it QNN's environment.

Each writes its compiled model and its estimated cycles. The peers take normalised, channels-last
floats and end at the logits, which spares them a transpose and a softmax. They compile only for
the chip that has estimates, where mobileflower compiles for an 8 Gen 2, with the same NPU, too.
"""

import csv
import sys
from pathlib import Path

import torch

from mobileflower.data.layouts.datasets import open_dataset
from mobileflower.data.photos.decoding import load_pixels
from mobileflower.data.splits import balanced_sample
from mobileflower.devices.npu import native
from mobileflower.devices.npu.compiler import CYCLES, ESTIMATED_CHIP, profile_in
from mobileflower.models.classifier import normalised
from mobileflower.models.loading import load_classifier


class ChannelsLast(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module.to(memory_format=torch.contiguous_format)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.module(image.permute(0, 3, 1, 2).contiguous())


def for_peer(model, pixels):
    real = normalised(torch.tensor(pixels), model.preprocessing).permute(0, 2, 3, 1)
    return ChannelsLast(model.module).eval(), real.contiguous().split(1)


def with_mobileflower(model, pixels, folder: Path) -> int:
    from mobileflower.devices.npu.files import write_compiled
    from mobileflower.devices.npu.simulator import simulated
    from mobileflower.devices.snapdragon import chip_named
    from mobileflower.formats.description import Description
    from mobileflower.graph.passes.pipeline import simplify
    from mobileflower.graph.storage import save_graph
    from mobileflower.quantize.pipeline import quantize

    graph = quantize(simplify(model.graph()), pixels).graph
    save_graph(graph, folder / "graph.safetensors")
    description = Description(model.arch, model.labels, model.preprocessing, "int8", model.ending)
    (file,) = write_compiled(graph, description, chip_named("SM8550"), folder, ["executorch"])
    with simulated([file.replace(folder / "model.pte")]) as (compiled,):
        return compiled.cost.estimated_cycles


def with_executorch(model, pixels, folder: Path) -> int:
    from executorch.backends.qualcomm.python.PyQnnManagerAdaptor import QnnManager
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype
    from executorch.backends.qualcomm.serialization import qc_schema, qc_schema_serialize
    from executorch.backends.qualcomm.utils import utils
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    module, inputs = for_peer(model, pixels)
    chip = qc_schema.QcomChipset(ESTIMATED_CHIP.qnn_id)
    quantizer = QnnQuantizer(soc_model=chip)
    quantizer.set_default_quant_config(
        QuantDtype.use_8a8w, is_conv_per_channel=True, is_linear_per_channel=True
    )
    observed = prepare_pt2e(torch.export.export(module, inputs[:1]).module(), quantizer)
    with torch.no_grad():
        for photo in inputs:
            observed(photo)
    htp = utils.generate_htp_compiler_spec(use_fp16=False)
    (spec,) = utils.generate_qnn_executorch_compiler_spec(chip, htp)
    settings = qc_schema_serialize.flatbuffer_to_option(spec.value)
    settings.log_level = qc_schema.QnnExecuTorchLogLevel.kLogLevelInfo
    settings.profile_level = qc_schema.QnnExecuTorchProfileLevel.kProfileBasic
    spec.value = qc_schema_serialize.option_to_flatbuffer(settings)

    cycles, stock = [], QnnManager.Compile

    def compile_and_read_estimate(*arguments):
        binary = stock(*arguments)
        cycles.append(native.profile(profile_in((folder / "log").read_text()))[CYCLES])
        return binary

    QnnManager.Compile = compile_and_read_estimate
    lowered = utils.to_edge_transform_and_lower_to_qnn(convert_pt2e(observed), inputs[:1], [spec])
    (folder / "model.pte").write_bytes(lowered.to_executorch().buffer)
    return sum(cycles)


def with_onnxruntime(model, pixels, folder: Path) -> int:
    from onnxruntime import quantization
    from onnxruntime.quantization.execution_providers import qnn

    module, inputs = for_peer(model, pixels)
    source, file, profile = folder / "float.onnx", folder / "model.onnx", folder / "profile.csv"
    torch.onnx.export(module, inputs[:1], source, input_names=["image"], external_data=False)
    qnn.qnn_preprocess_model(source, source)
    feeds = ({"image": photo.numpy()} for photo in inputs)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    kinds = quantization.QuantType
    config = qnn.get_qnn_qdq_config(
        source, Reader(), activation_type=kinds.QUInt8, weight_type=kinds.QInt8, per_channel=True
    )
    quantization.quantize(source, file, config)
    settings = {
        "soc_model": str(ESTIMATED_CHIP.qnn_id),
        "vtcm_mb": "8",
        "htp_graph_finalization_optimization_mode": "3",
        "profiling_level": "basic",
        "profiling_file_path": str(profile),
        # Its default: the CPU quantizes the input, which is then left out of the cycles.
        "offload_graph_io_quantization": "1",
    }
    profile.unlink(missing_ok=True)
    native.load_onnx(file, settings)
    with profile.open() as rows:
        return sum(int(row[2]) for row in csv.reader(rows) if row[-1] == CYCLES)


if __name__ == "__main__":
    exporter, name, calibration, out = sys.argv[1:]
    classifier = load_classifier(None if name == "builtin" else name)
    chosen = balanced_sample(open_dataset(calibration).everything, 128)
    photos = load_pixels(chosen.photos, classifier.preprocessing)
    estimate = globals()[f"with_{exporter}"](classifier, photos, Path(out))
    Path(out, "cycles").write_text(str(estimate))
