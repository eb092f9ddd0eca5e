"""The structure of our QDQ .onnx."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper

from mobileflower.errors import InputError
from mobileflower.formats.onnx import writer
from mobileflower.formats.registry import open_exported
from mobileflower.graph import ops
from mobileflower.quantize.pipeline import quantize
from tests import networks


@pytest.fixture(scope="module")
def graph():
    module = networks.around(networks.OPERATORS["squeeze and excite"])
    return quantize(networks.graph_of(module), networks.drawn_pixels(24)).graph


@pytest.fixture
def path(graph, tmp_path):
    writer.write(graph, networks.description("int8"), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_it_is_valid_and_holds_the_graphs_integers(graph, path):
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path)
    ends = (model.graph.input[0], model.graph.output[0])
    assert [end.type.tensor_type.elem_type for end in ends] == [
        TensorProto.UINT8,
        TensorProto.FLOAT,
    ]
    stored = [numpy_helper.to_array(t) for t in model.graph.initializer if len(t.dims) == 4]
    weights = [node.op.integer.weight for node in graph if isinstance(node.op, ops.Conv)]
    np.testing.assert_equal([values for values in stored if values.dtype == np.int8], weights)


def test_the_runtime_runs_every_convolution_in_integers(path, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(path, options)
    kinds = {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    assert "QLinearConv" in kinds and not kinds & {"Conv", "FusedConv", "Mul", "Add", "Sigmoid"}


def test_a_file_without_our_metadata_is_refused(path):
    model = onnx.load(path)
    del model.metadata_props[:]
    onnx.save(model, path)
    with pytest.raises(InputError, match="wasn't made by mobileflower"):
        open_exported(path)
