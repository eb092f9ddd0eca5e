"""Every operator, alone, on the real LiteRT runtime."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from torch import nn

from mobileflower.errors import InputError
from mobileflower.formats.registry import open_exported
from mobileflower.formats.tflite import writer as tflite
from mobileflower.formats.tflite.file import TfliteFile
from mobileflower.graph import ops
from mobileflower.quantize.pipeline import finish, prepare, quantize
from tests import networks

CALIBRATION, UNSEEN = networks.drawn_pixels(48), networks.drawn_pixels(12, 100)
# XNNPACK has no kernel for padding with anything but zero.
LEAVES_THE_DELEGATE = {"signed max pool"}


def saved(graph, precision, folder):
    tflite.write(graph, networks.description(precision), folder / "model.tflite")
    return open_exported(folder / "model.tflite")


def error_share(model, module):
    """The mean error, as a share of how much the probabilities differ from photo to photo."""
    expected = networks.probabilities_of(module, UNSEEN)
    return np.abs(model.probabilities(UNSEEN) - expected).mean() / expected.std(0).mean()


@pytest.mark.parametrize("name", networks.OPERATORS)
def test_operator_gives_pytorch_answers_in_every_precision(name, tmp_path):
    module = networks.around(networks.OPERATORS[name])
    graph = networks.graph_of(module)
    assert error_share(saved(graph, "float32", tmp_path), module) < 1e-3
    assert error_share(saved(graph, "float16", tmp_path), module) < 0.03

    model = saved(quantize(graph, CALIBRATION).graph, "int8", tmp_path)
    assert error_share(model, module) < 0.15
    structure = model.structure()
    whole = (structure.partitions, structure.delegated) == (1, structure.operators)
    assert whole == (name not in LEAVES_THE_DELEGATE)


def test_int8_file_keeps_the_contract(tmp_path):
    graph = networks.graph_of(networks.around(networks.OPERATORS["shuffle"]))
    model = saved(quantize(graph, CALIBRATION).graph, "int8", tmp_path)
    file = TfliteFile(tmp_path / "model.tflite")
    [subgraph] = file.model.subgraphs
    image, output = (subgraph.tensors[ends[0]] for ends in (subgraph.inputs, subgraph.outputs))
    assert (image.type, list(image.shape)) == (schema.TensorType.UINT8, [1, 24, 24, 3])
    assert (list(image.quantization.scale), list(image.quantization.zeroPoint)) == ([1], [0])
    assert (output.type, list(output.shape)) == (schema.TensorType.FLOAT32, [1, 6])
    floats = [t.name for t in subgraph.tensors if t.type == schema.TensorType.FLOAT32]
    assert floats == [b"float_logits", b"probabilities"]
    assert max(len(tensor.shape) for tensor in subgraph.tensors) == 4
    assert file.operators().count("QUANTIZE") == 1 and "TRANSPOSE" not in file.operators()
    for weight in (t for t in subgraph.tensors if t.name.endswith(b"/weight")):
        axis = weight.quantization.quantizedDimension
        assert len(weight.quantization.scale) == weight.shape[axis]
        assert file.content.index(bytes(file.model.buffers[weight.buffer].data)) % 16 == 0
    assert model.labels == tuple("abcdef")
    assert model.structure().oldest_runtime == "TensorFlow Lite 2.3.0"


def test_layers_kept_in_float_run_between_int8_ones(tmp_path):
    module = networks.around(networks.OPERATORS["squeeze and excite"])
    prepared = prepare(networks.graph_of(module), CALIBRATION)
    middle = [node.name for node in prepared.graph if node.layer.startswith("1")]
    mixed = finish(prepared, middle).graph
    assert {bool(n.quantization) for n in mixed if isinstance(n.op, ops.Convert)} == {True, False}
    assert error_share(saved(mixed, "int8", tmp_path), module) < 0.1


@pytest.mark.parametrize("bias", [0.0, 50.0])
def test_a_dead_branch_stays_on_the_delegate(bias, tmp_path):
    module = networks.around(networks.OPERATORS["add"])
    norm = module[1].layers[0][1]
    (
        nn.init.zeros_(norm.weight),
        nn.init.constant_(norm.bias[:1], bias),
        nn.init.zeros_(norm.bias[1:]),
    )
    module[4].running_mean[0] += bias
    model = saved(quantize(networks.graph_of(module), CALIBRATION).graph, "int8", tmp_path)
    assert model.structure().partitions == 1
    assert np.allclose(model.probabilities(UNSEEN).sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("kept", [0, 6, 0.5, -30])
def test_a_truncated_file_is_refused(kept, export_folder, tmp_path):
    whole = (export_folder / "model.tflite").read_bytes()
    (tmp_path / "cut.tflite").write_bytes(whole[: int(kept * len(whole)) if kept == 0.5 else kept])
    with pytest.raises(InputError, match="cut short"):
        open_exported(tmp_path / "cut.tflite")
