"""Model files as other tools write them."""

import warnings
from pathlib import Path

import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema

from mobileflower.exporting.fallback.onnx2tf import REQUIREMENT
from mobileflower.formats.tflite.builder import Flatbuffer, serialise
from mobileflower.graph.execution import probabilities
from mobileflower.graph.passes.pipeline import simplify
from tests import networks, support


def as_onnx(module, path, shape=(1, 3, 32, 32), **options):
    """By PyTorch's older exporter, which is quick and wrote most of the files that people hold."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (torch.zeros(shape),), path, dynamo=False, **options)
    return path


def tensorflow_python():
    """onnx2tf's environment, which holds TensorFlow and both Kerases too."""
    # uv finds or downloads a Python, but can't see those that pyenv hasn't selected.
    python = next(Path.home().glob(".pyenv/versions/3.13*/bin/python"), "3.13")
    return support.separate_python("onnx2tf", REQUIREMENT, python=python)


class Tflite:
    """A float .tflite with random weights, an operator at a time. Tensors are their indices."""

    def __init__(self, shape=(1, 24, 20, 3), seed=0, half=False):
        self.file, self.random, self._half = Flatbuffer(), np.random.default_rng(seed), half
        self.input = self.file.tensor("input", shape, "float32")

    def shape(self, x):
        return tuple(self.file.subgraph.tensors[x].shape)

    def apply(self, kind, inputs, options=None, shape=None):
        """Whatever in `inputs` is a list, an array or a float becomes a constant."""
        shape = shape or self.shape(inputs[0])
        inputs = [x if isinstance(x, int) else self._constant(np.array(x)) for x in inputs]
        output = self.file.tensor(
            f"{kind.lower()}.{len(self.file.subgraph.operators)}", shape, "float32"
        )
        return self.file.operator(kind, inputs, output, options)

    def arithmetic(self, kind, a, b, fused=0):
        shapes = (self.shape(x) if isinstance(x, int) else np.shape(x) for x in (a, b))
        options = getattr(schema, f"{kind.title()}OptionsT")(fused)
        return self.apply(kind, [a, b], options, np.broadcast_shapes(*shapes))

    def conv(self, x, outputs, kernel=(1, 1), stride=1, same=True, fused=0, gap=1, depthwise=False):
        inputs = self.shape(x)[3]
        weight = self.random.normal(size=(outputs, *kernel, 1 if depthwise else inputs))
        weight /= np.sqrt(weight[0].size)
        options = schema.DepthwiseConv2DOptionsT() if depthwise else schema.Conv2DOptionsT()
        options.depthMultiplier, options.fusedActivationFunction = outputs // inputs, fused
        options.padding, options.strideH, options.strideW = int(not same), stride, stride
        options.dilationHFactor = options.dilationWFactor = gap
        constants = (
            weight.T.swapaxes(1, 2) if depthwise else weight,
            self.random.normal(size=outputs),
        )
        sides = self._sides(x, [(k - 1) * gap + 1 for k in kernel], stride, same)
        kind = "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D"
        return self.apply(kind, [x, *constants], options, (1, *sides, outputs))

    def pool(self, kind, x, window, stride, same):
        options = schema.Pool2DOptionsT(int(not same), stride, stride, *window[::-1])
        shape = 1, *self._sides(x, window, stride, same), self.shape(x)[3]
        return self.apply(f"{kind}_POOL_2D", [x], options, shape)

    def mean(self, x, keep=False, kind="MEAN"):
        shape = (1, 1, 1, self.shape(x)[3]) if keep else (1, self.shape(x)[3])
        return self.apply(kind, [x, [1, 2]], schema.ReducerOptionsT(keep), shape)

    def reshape(self, x, *shape):
        return self.apply("RESHAPE", [x, list(shape)], shape=shape)

    def transpose(self, x, *axes):
        return self.apply("TRANSPOSE", [x, list(axes)], shape=[self.shape(x)[a] for a in axes])

    def pad(self, x, rows, columns):
        sides = [[0, 0], rows, columns, [0, 0]]
        return self.apply("PAD", [x, sides], shape=(self.shape(x) + np.sum(sides, 1)).tolist())

    def dense(self, x, outputs, fused=0):
        inputs = int(np.prod(self.shape(x)))
        weight = self.random.normal(size=(outputs, inputs)) / np.sqrt(inputs)
        constants = weight, self.random.normal(size=outputs)
        options = schema.FullyConnectedOptionsT(fused)
        return self.apply("FULLY_CONNECTED", [x, *constants], options, (1, outputs))

    def softmax(self, x):
        return self.apply("SOFTMAX", [x], schema.SoftmaxOptionsT(1.0))

    def save(self, output, path):
        self.file.subgraph.inputs, self.file.subgraph.outputs = [self.input], [output]
        path.write_bytes(serialise(self.file.model))
        return path

    def _constant(self, values):
        if values.dtype.kind != "f":
            return self.file.constant("integers", values.astype(np.int32))
        if not self._half:
            return self.file.constant("weights", values.astype(np.float32))
        stored = self.file.constant("halves", values.astype(np.float16))
        wide = self.file.tensor("weights", values.shape, "float32")
        return self.file.operator("DEQUANTIZE", [stored], wide, version=3)

    def _sides(self, x, reach, stride, same):
        pairs = zip(self.shape(x)[1:3], reach, strict=True)
        return [-(-(side - (0 if same else length - 1)) // stride) for side, length in pairs]


def assert_graph_agrees(model):
    """Our graph of a file, after the passes, against the file on its own runtime."""
    pixels = np.random.default_rng(0).integers(256, size=(2, *model.preprocessing.shape, 3))
    pixels = np.concatenate(
        [pixels.astype(np.uint8), networks.drawn_pixels(2, 0, model.preprocessing)]
    )
    scores = model.probabilities(pixels)
    np.testing.assert_allclose(probabilities(simplify(model.graph()), pixels), scores, atol=2e-4)
    return pixels, scores
