"""Other tools' .tflite files: the graph against LiteRT, and what a file says of itself."""

import struct
import zipfile
from collections import Counter

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given
from hypothesis import strategies as st

from mobileflower.errors import InputError
from mobileflower.formats import flatc
from mobileflower.formats.registry import open_exported
from mobileflower.formats.tflite.builder import add_buffer
from mobileflower.formats.tflite.metadata import SCHEMA
from mobileflower.graph.passes.pipeline import simplify
from mobileflower.models.opening import open_model
from tests import networks
from tests.importers.files import Tflite, assert_graph_agrees

RELU, RELU6 = 1, 3


def hard_gate(t, x):
    return t.arithmetic("MUL", t.arithmetic("ADD", x, 3.0, RELU6), 1 / 6)


def excite(t, x):
    gate = hard_gate(t, t.reshape(t.dense(t.mean(x), 8), 1, 1, 1, 8))
    return t.arithmetic("MUL", gate, x)


def shuffle(t, x):
    _, height, width, _ = t.shape(x)
    mixed = t.transpose(t.reshape(t.apply("RELU", [x]), 1, height, width, 2, 4), 0, 1, 2, 4, 3)
    return t.conv(t.apply("RELU6", [t.reshape(mixed, *t.shape(x))]), 8)


def halves(t, x):
    shape = (*t.shape(x)[:3], 4)
    first = t.apply("SLICE", [x, [0, 0, 0, 0], [1, -1, -1, 4]], schema.SliceOptionsT(), shape)
    options = schema.StridedSliceOptionsT(endMask=2, ellipsisMask=1)
    second = t.apply("STRIDED_SLICE", [x, [0, 4], [0, 0], [1, 1]], options, shape)
    parts = [t.conv(second, 4), first]
    return t.apply("CONCATENATION", parts, schema.ConcatenationOptionsT(-1), t.shape(x))


def channels_first(t, x):
    planes = t.arithmetic("MUL", t.transpose(x, 0, 3, 1, 2), t.random.normal(size=(8, 1, 1)))
    return t.transpose(t.apply("LOGISTIC", [planes]), 0, 2, 3, 1)


BLOCKS = {
    "same": lambda t, x: t.conv(x, 8, (3, 2), stride=2, fused=RELU6),
    "padded": lambda t, x: t.conv(t.pad(x, [0, 2], [1, 1]), 8, (3, 3), same=False, fused=RELU),
    "dilated": lambda t, x: t.conv(x, 8, (3, 3), gap=2, depthwise=True),
    "multiplier": lambda t, x: t.conv(t.conv(x, 16, (3, 3), depthwise=True), 8),
    "residual": lambda t, x: t.arithmetic("ADD", x, t.conv(x, 8), RELU),
    "batch norm": lambda t, x: t.arithmetic(
        "SUB", t.arithmetic("DIV", x, 1 + t.random.random(8)), 1.0
    ),
    "silu": lambda t, x: t.arithmetic("MUL", t.apply("LOGISTIC", [x]), x),
    "hard swish": lambda t, x: t.apply("HARD_SWISH", [x]),
    "written hard swish": lambda t, x: t.arithmetic("MUL", hard_gate(t, x), x),
    "limits": lambda t, x: t.apply("MINIMUM", [t.apply("MAXIMUM", [x, -0.5]), 1.5]),
    "max pool": lambda t, x: t.pool("MAX", x, (3, 2), 2, same=True),
    "padded pool": lambda t, x: t.pool(
        "MAX", t.pad(t.apply("RELU", [x]), [1, 1], [1, 1]), (3, 3), 2, False
    ),
    "average pool": lambda t, x: (
        t.pool("AVERAGE", x, (2, 1), 1, same=False) if t.shape(x)[1] > 1 else x
    ),
    "excite": excite,
    "shuffle": shuffle,
    "halves": halves,
    "channels first": channels_first,
}
HEADS = {
    "mean": lambda t, x, n: t.dense(t.mean(x), n),
    "flatten": lambda t, x, n: t.dense(
        t.dense(t.reshape(x, 1, int(np.prod(t.shape(x)))), 6, RELU), n
    ),
    "maximum": lambda t, x, n: t.reshape(t.conv(t.mean(x, True, "REDUCE_MAX"), n), 1, n),
    "sum": lambda t, x, n: t.dense(t.arithmetic("MUL", t.mean(x, kind="SUM"), 0.01), n),
}
ENDINGS = {
    "logits": lambda t, x: x,
    "softmax": Tflite.softmax,
    "log softmax": lambda t, x: t.apply("LOG", [t.softmax(x)]),
    "sigmoid": lambda t, x: t.apply("LOGISTIC", [x]),
}


def plain(t, path, first=None, outputs=5):
    return t.save(t.softmax(t.dense(t.mean(t.conv(first or t.input, 8, (3, 3))), outputs)), path)


@pytest.mark.parametrize("block", BLOCKS)
def test_each_block_gives_literts_answers(block, tmp_path):
    t = Tflite()
    logits = HEADS["flatten"](t, BLOCKS[block](t, t.conv(t.input, 8, (3, 3), 2)), 5)
    assert_graph_agrees(open_model(t.save(logits, tmp_path / "m.tflite")))


@given(
    blocks=st.lists(st.sampled_from(list(BLOCKS)), max_size=4),
    head=st.sampled_from(list(HEADS)),
    end=st.sampled_from([*((name, 5) for name in ENDINGS), ("logits", 1), ("sigmoid", 1)]),
    sides=st.tuples(st.integers(16, 24), st.integers(16, 24)),
    channels=st.sampled_from(["rgb", "bgr", "grey"]),
    planes=st.booleans(),
    half=st.booleans(),
)
def test_any_network_gives_literts_answers(
    tmp_path_factory, blocks, head, end, sides, channels, planes, half
):
    (ending, outputs), depth, folder = (
        end,
        1 if channels == "grey" else 3,
        tmp_path_factory.mktemp("t"),
    )
    t = Tflite((1, depth, *sides) if planes else (1, *sides, depth), sum(sides), half)
    x = t.conv(t.transpose(t.input, 0, 2, 3, 1) if planes else t.input, 8, (3, 3), 2)
    for block in blocks:
        x = BLOCKS[block](t, x)
    path = t.save(ENDINGS[ending](t, HEADS[head](t, x, outputs)), folder / "m.tflite")
    model = open_model(path, channels=channels, mean=(0.3, 0.5, 0.6), std=(0.2, 0.3, 0.4))
    assert model.ending == ("sigmoid" if end == ("sigmoid", 5) else "softmax")
    assert (model.preprocessing.shape, len(model.labels)) == (sides, max(outputs, 2))
    pixels, scores = assert_graph_agrees(model)
    model.write_wrapped(folder / "wrapped.tflite")
    wrapped = open_exported(folder / "wrapped.tflite")
    np.testing.assert_allclose(wrapped.probabilities(pixels), scores, atol=1e-4)


def test_spelled_out_layers_cost_no_more_than_a_checkpoints(tmp_path):
    """As Keras writes them: normalisation, a turn to BGR, hard-swish and a hard gate."""
    t = Tflite()
    x = t.arithmetic("MUL", t.apply("REVERSE_V2", [t.input, [3]]), 1 / 255)
    x = t.arithmetic("DIV", t.arithmetic("SUB", x, [0.4, 0.45, 0.5]), [0.2, 0.25, 0.3])
    x = excite(t, BLOCKS["written hard swish"](t, t.conv(x, 8, (3, 3), 2)))
    model = open_model(t.save(t.dense(t.mean(x), 5), tmp_path / "m.tflite"))
    assert (model.preprocessing.mean, model.preprocessing.std) == ((0,) * 3, (1 / 255,) * 3)
    assert_graph_agrees(model)
    kinds = Counter(type(node.op).__name__ for node in simplify(model.graph()))
    assert kinds == {"Input": 1, "Shift": 1, "Conv": 3, "HardSwish": 1, "GlobalMean": 2, "Mul": 1}


def test_metadata_gives_the_labels_and_the_normalisation(tmp_path):
    t = Tflite()
    step = {"options_type": "Normalisation", "options": {"mean": [51], "std": [102]}}
    labels = {"files": [{"name": "names.txt", "kind": "AxisLabels"}]}
    stored = flatc.encode(
        {"subgraphs": [{"inputs": [{"steps": [step]}], "outputs": [labels]}]}, SCHEMA
    )
    t.file.model.metadata = [schema.MetadataT("TFLITE_METADATA", add_buffer(t.file.model, stored))]
    path = plain(t, tmp_path / "m.tflite", outputs=3)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("names.txt", "\ufeffrose\r\ntulipán\r\niris\r\n")
    model = open_model(path)
    assert model.labels == ("rose", "tulipán", "iris") and "mean" not in model.assumed
    assert (model.preprocessing.mean, model.preprocessing.std) == ((0.2,) * 3, (0.4,) * 3)
    told = open_model(path, labels=["a", "b", "c"], mean=0.5)
    assert told.labels == ("a", "b", "c") and told.preprocessing.mean == (0.5,) * 3


def test_teachable_machines_settings_and_labels_are_known(tmp_path):
    t = Tflite()
    t.file.subgraph.tensors[t.input].name = "serving_default_sequential_1_input:0"
    t.file.tensor("dense_Dense1/bias", (1,), "float32")
    (tmp_path / "labels.txt").write_text("0 Paper cup\n1 Can\n")
    model = open_model(plain(t, tmp_path / "model_unquant.tflite", outputs=2))
    settings = model.preprocessing
    assert (settings.mean, settings.std, settings.resize) == ((0.5,) * 3, (0.5,) * 3, "crop")
    assert model.labels == ("Paper cup", "Can")


def test_a_division_that_was_folded_into_the_first_filters_is_seen(tmp_path):
    t = Tflite()
    options = schema.Conv2DOptionsT(0, 1, 1)
    weights = t.random.normal(size=(3, 3, 3, 3)) / 5 / 255, np.zeros(3)
    path = plain(t, tmp_path / "m.tflite", t.apply("CONV_2D", [t.input, *weights], options))
    assert open_model(path).preprocessing.std == (1 / 255,) * 3
    assert open_model(plain(Tflite(), path)).preprocessing.std == (1,) * 3


@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 128), ("int8", 0)])
def test_a_quantized_file_answers_but_is_not_exported(dtype, zero, tmp_path):
    expected = open_model(plain(Tflite(), tmp_path / "float.tflite"), mean=128 / 255, std=128 / 255)
    t = Tflite()
    t.input = t.file.tensor("stored", t.shape(t.input), dtype, 1 / 128, zero)
    scores = t.softmax(t.dense(t.mean(t.conv(t.apply("DEQUANTIZE", [t.input]), 8, (3, 3))), 5))
    output = t.file.tensor("scores", (1, 5), dtype, 1 / 256, zero - 128)
    model = open_model(t.save(t.file.operator("QUANTIZE", [scores], output), tmp_path / "q.tflite"))
    pixels = networks.drawn_pixels(3, 0, model.preprocessing)
    model.write_wrapped(tmp_path / "wrapped.tflite")
    for each in (model, open_exported(tmp_path / "wrapped.tflite")):
        np.testing.assert_allclose(
            each.probabilities(pixels), expected.probabilities(pixels), atol=0.003
        )
    with pytest.raises(InputError, match="already quantized"):
        model.network.refuse_unless_float()


def test_weights_behind_the_flatbuffer_are_read(tmp_path):
    t = Tflite()
    logits = t.dense(t.mean(t.conv(t.input, 8)), 5)
    buffer, start = t.file.model.buffers[1], 1 << 14
    data = buffer.data.tobytes()
    t.file.model.buffers[1] = schema.BufferT(offset=start, size=len(data))
    path = t.save(logits, tmp_path / "m.tflite")
    path.write_bytes(struct.pack(f"{start}s", path.read_bytes()) + data)
    assert_graph_agrees(open_model(path))
