"""Other tools' .onnx files: the graph against ONNX Runtime, and what a file says of itself."""

from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from torch import nn

from mobileflower.graph.passes.pipeline import simplify
from mobileflower.models.opening import open_model
from tests import networks
from tests.importers.files import as_onnx, assert_graph_agrees

SHAPE = (1, 3, 24, 24)
# These keep eight channels and take any size, so that they can follow each other.
CHAINABLE = [
    name
    for name in networks.OPERATORS
    if name in ("strided", "uneven kernel", "dilated", "depthwise", "relu6", "silu", "shuffle")
    or name in ("add", "subtract", "max pool", "average pool", "lone batch norm")
    or name.endswith(("swish", "sigmoid", "excite", "attention"))
]
ENDINGS = {
    "logits": nn.Identity(),
    "softmax": nn.Softmax(1),
    "log softmax": nn.LogSoftmax(1),
    "sigmoid": nn.Sigmoid(),
}


def kinds(graph):
    return Counter(type(node.op).__name__ for node in graph)


@pytest.mark.parametrize("name", networks.OPERATORS)
def test_each_operator_gives_the_runtimes_answers(name, tmp_path):
    module = networks.around(networks.OPERATORS[name])
    model = open_model(as_onnx(module, tmp_path / "m.onnx", SHAPE))
    pixels, scores = assert_graph_agrees(model)
    np.testing.assert_allclose(scores, networks.probabilities_of(module, pixels), atol=1e-4)


@given(
    names=st.lists(st.sampled_from(CHAINABLE), max_size=3),
    opset=st.sampled_from([9, 11, 13, 18]),
    end=st.sampled_from([*((name, 5) for name in ENDINGS), ("logits", 1), ("sigmoid", 1)]),
    sides=st.tuples(st.integers(16, 24), st.integers(16, 24)),
    channels=st.sampled_from(["rgb", "bgr", "grey"]),
    last=st.booleans(),
    free=st.booleans(),
)
def test_any_network_gives_the_runtimes_answers(
    tmp_path_factory, names, opset, end, sides, channels, last, free
):
    torch.manual_seed(sum(sides))
    (ending, outputs), depth = end, 1 if channels == "grey" else 3
    # Older opsets have no way to write a maximum over a size that isn't fixed.
    free = free and "channel attention" not in names
    module = nn.Sequential(
        networks.Apply(lambda x: x.permute(0, 3, 1, 2) if last else x),
        nn.Conv2d(depth, 8, 3, 2),
        *(networks.OPERATORS[name]() for name in names),
        networks.Apply(lambda x: x.mean(3).mean(2).view(x.size(0), -1)),
        nn.Linear(8, outputs),
        ENDINGS[ending],
    )
    axes = {"photo": dict.fromkeys((0, 1, 2) if last else (0, 2, 3), "free")} if free else None
    axes = axes and {"photo": {axis: f"free{axis}" for axis in axes["photo"]}}
    options = {"opset_version": opset, "input_names": ["photo"], "dynamic_axes": axes}
    shape = (1, *sides, depth) if last else (1, depth, *sides)
    path = as_onnx(module, tmp_path_factory.mktemp("o") / "m.onnx", shape, **options)
    model = open_model(path, size=sides, channels=channels, mean=(0.3, 0.5, 0.6), std=0.1)
    assert model.ending == ("sigmoid" if end == ("sigmoid", 5) else "softmax")
    assert len(model.labels) == max(outputs, 2)
    assert_graph_agrees(model)


@pytest.mark.parametrize("opset", [11, 18])
def test_a_file_becomes_the_same_graph_as_its_checkpoint(opset, tmp_path):
    blocks = "hard swish", "depthwise", "hard squeeze and excite", "convolution", "silu"
    module = networks.around(lambda: nn.Sequential(*(networks.OPERATORS[b]() for b in blocks)))
    model = open_model(as_onnx(module, tmp_path / "m.onnx", SHAPE, opset_version=opset))
    assert kinds(simplify(model.graph())) == kinds(networks.graph_of(module))


def test_a_networks_own_normalisation_is_not_applied_twice(tiny_module, tmp_path):
    mean, std = (
        torch.tensor(v).view(3, 1, 1) for v in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    )
    for scale in (1, 255):
        whole = networks.Apply(lambda x, f, s=scale: f((x / s - mean) / std), tiny_module)
        model = open_model(as_onnx(whole, tmp_path / "m.onnx"))
        pixels, scores = assert_graph_agrees(model)
        expected = networks.probabilities_of(tiny_module, pixels)
        np.testing.assert_allclose(scores, expected, atol=1e-4)
        assert kinds(simplify(model.graph())) == kinds(networks.graph_of(tiny_module))


def described(module, path, **metadata):
    model = onnx.load(as_onnx(module, path))
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return open_model(path)


def test_metadata_gives_the_labels_and_the_normalisation(tiny_module, tmp_path):
    path, names = tmp_path / "m.onnx", "{0: 'cat', 1: \"it's\", 2: 'dog'}"
    yolo = described(tiny_module, path, author="Ultralytics", names=names)
    assert yolo.labels == ("cat", "it's", "dog")
    assert (yolo.preprocessing.std, yolo.preprocessing.resize) == ((1, 1, 1), "crop")
    image = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
    windows = described(tiny_module, path, **image).preprocessing
    assert (windows.channels, windows.std) == ("bgr", (1 / 255,) * 3)
    assert described(tiny_module, path).assumed == {"mean", "std", "channels"}


def test_weights_in_a_second_file_are_found(tiny_module, tmp_path):
    model = onnx.load(as_onnx(tiny_module, tmp_path / "whole.onnx"))
    # PyTorch records source paths, and a user's may hold our name.
    model.doc_string = "/home/mobileflower/train.py"
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=64)
    assert_graph_agrees(open_model(tmp_path / "m.onnx"))
