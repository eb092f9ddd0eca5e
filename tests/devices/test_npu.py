"""Qualcomm's real compiler and simulator, on small networks. Nothing here needs a network."""

import json
import shutil
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from torch import nn

import mobileflower
from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.devices.npu import compiler, process
from mobileflower.devices.npu.files import is_compiled, write_compiled
from mobileflower.devices.npu.rewrites import fitted
from mobileflower.devices.npu.simulator import simulated
from mobileflower.devices.npu.translation import translate
from mobileflower.devices.runners.android_binaries import QNN_VERSION
from mobileflower.devices.snapdragon import NPU_CHIPS, chip_named
from mobileflower.errors import InputError
from mobileflower.formats.registry import FORMATS
from mobileflower.formats.tflite.builder import Flatbuffer, serialise
from mobileflower.formats.tflite.file import TfliteFile
from mobileflower.graph import ops
from mobileflower.graph.execution import probabilities
from mobileflower.quantize.pipeline import quantize
from mobileflower.quantize.ranges import centring
from tests import networks
from tests.support import assert_one_line_error, cli

needs_qnn = pytest.mark.skipif(not find_spec("onnxruntime_qnn"), reason="x86-64 Linux only")
CALIBRATION, UNSEEN = networks.drawn_pixels(24), networks.drawn_pixels(8, 100)
CHIP, BOTH = chip_named("SM8650"), ("executorch", "onnx")


def graphs(*operators, ending="softmax"):
    """In float and in int8."""
    module = networks.around(lambda: nn.Sequential(*(networks.OPERATORS[n]() for n in operators)))
    graph = networks.graph_of(module, ending=ending)
    return graph, quantize(graph, CALIBRATION).graph


def compiled(graph, folder, targets=("executorch",), chip=CHIP, wide=()):
    labels = tuple("abcdef")[: graph.classes]
    description = replace(networks.description("int8"), labels=labels, ending=graph.ending)
    return write_compiled(graph, description, chip, folder, targets, wide)


def gap(file, graph):
    """The mean difference, as a share of how much the scores differ between photos."""
    expected = probabilities(graph, UNSEEN)
    with simulated([file]) as (model,):
        return np.abs(model.probabilities(UNSEEN) - expected).mean() / expected.std(0).mean()


@pytest.fixture(scope="module")
def small():
    return graphs("hard swish", "strided", "max pool", "squeeze and excite")


@pytest.fixture(scope="module")
def files(small, tmp_path_factory):
    return compiled(small[1], tmp_path_factory.mktemp("npu"), BOTH)


@needs_qnn
def test_both_files_hold_our_integers_and_the_usual_labels(small, files):
    assert [file.name for file in files] == ["model.SM8650.pte", "model.SM8650.onnx"]
    assert all(map(is_compiled, files))
    for file in files:
        assert gap(file, small[1]) < 0.1
    with simulated(files) as models:
        assert np.array_equal(*(model.probabilities(UNSEEN) for model in models))
        for model in models:
            assert (model.labels, model.preprocessing) == (tuple("abcdef"), networks.PREPROCESSING)
            assert (model.place, model.structure().partitions) == ("simulated NPU (SM8650)", 1)
            assert min(model.cost.bytes_moved, model.cost.estimated_cycles) > 1000


@needs_qnn
def test_files_with_different_binaries_do_not_share_answers(small, files, tmp_path):
    other = graphs("relu")[1]
    (onnx,) = compiled(other, tmp_path, ["onnx"])
    with simulated([files[0], onnx]) as (_, model):
        np.testing.assert_allclose(
            model.probabilities(UNSEEN), probabilities(other, UNSEEN), atol=0.03
        )


@needs_qnn
def test_sixteen_bits_come_closer_to_float_even_with_biases_that_fill_32_bits(tmp_path):
    def body():
        nearly_dead = nn.Conv2d(8, 8, 3)
        nearly_dead.weight.data[:3] *= 1e-6
        nearly_dead.bias.data[:3] = 1
        return nn.Sequential(nearly_dead, nn.ReLU(), networks.unit(8, 8))

    exact = networks.graph_of(networks.around(body))
    int8 = quantize(exact, CALIBRATION).graph
    biases = [node.op.integer.bias for node in int8 if isinstance(node.op, ops.Conv)]
    assert np.abs(np.concatenate(biases)).max() > 2**23
    narrow = gap(compiled(int8, tmp_path)[0], exact)
    (wide,) = compiled(int8, tmp_path, wide=[node.name for node in int8])
    assert gap(wide, exact) < narrow


@needs_qnn
@pytest.mark.slow
@pytest.mark.parametrize("every", [0, 2], ids=["8 bits", "mixed"])
@pytest.mark.parametrize(
    ("operators", "ending", "soc"),
    [
        (("dilated", "grouped"), "sigmoid", "888"),
        (("uneven kernel", "signed max pool", "add", "depth multiplier"), "open", "888"),
        (("max pool", "shuffle", "average pool", "concatenate unlike"), "softmax", "8 Gen 1"),
        (("lone batch norm", "channel attention", "spatial attention", "slice"), "open", "8 Elite"),
        (("hardtanh", "tensorflow padding", "subtract", "flatten"), "softmax", "SM8850"),
    ],
)
def test_every_operator_and_ending_runs(operators, ending, soc, every, tmp_path):
    _, int8 = graphs(*operators, ending=ending)
    wide = [node.name for node in int8][::every] if every else ()
    (file,) = compiled(int8, tmp_path, chip=chip_named(soc), wide=wide)
    assert gap(file, int8) < 0.25


@needs_qnn
def test_bench_estimates_and_gates(export_folder, files, tmp_path):
    out = shutil.copytree(export_folder, tmp_path / "out")
    npu = "--device", "emulated", "--accelerator", "npu"
    result = cli("bench", out, files[1], *npu, "--soc", "8 gen 2", "--max-cycles", 10)

    assert_one_line_error(result, 1, "model.tflite takes an estimated", "model.SM8650.onnx takes")
    assert "estimated cycles" in result.stdout and "not a phone's latency" in result.stdout
    (row,) = json.loads((out / "bench.json").read_text())["measurements"]
    assert (row["npu"]["soc"], row["delegation"], row["timing"]) == ("SM8550", "whole", None)
    assert f"{row['npu']['estimated_cycles']:,}" in result.stdout
    assert_one_line_error(cli("bench", files[0], "--device", "emulated"), 2, "compiled for an NPU")


@needs_qnn
def test_what_the_npu_refuses_is_named(small, tmp_path):
    file = tmp_path / "odd.tflite"
    FORMATS["tflite"].write(small[1], networks.description("int8"), file)
    assert compiler.tflite_coverage(file).whole
    # The NPU's pools take four dimensions, and the second operator has no rule.
    odd = Flatbuffer()
    shape = 1, 2, 2, 2, 2
    values = [odd.tensor(name, shape, "int8", 0.1) for name in "abcd"]
    odd.operator("MAX_POOL_2D", values[:1], values[1], schema.Pool2DOptionsT(1, 1, 1, 1, 1))
    odd.operator("LOG_SOFTMAX", values[1:2], values[2])
    odd.operator("RELU", values[2:3], values[3])
    odd.subgraph.inputs, odd.subgraph.outputs = values[:1], values[3:]
    file.write_bytes(serialise(odd.model))

    (row,) = mobileflower.bench(file, device="emulated", accelerator="npu").measurements

    assert (row.delegation, row.npu.taken, row.npu.estimated_cycles) == ("part", 1, None)
    with pytest.raises(InputError, match=r"1 of 3 .*TFLite LOG_SOFTMAX, PoolMax2d\)"):
        compiler.estimated_cycles(file)


@needs_qnn
def test_a_compiled_file_that_is_cut_short_is_blamed(files, tmp_path):
    for file in files:
        half = tmp_path / file.name
        half.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        result = cli("bench", half, "--device", "emulated", "--accelerator", "npu")
        assert_one_line_error(result, 2, "cut short")


@needs_qnn
def test_the_phone_gets_the_qnn_that_compiled_the_files():
    assert process.qnn_version() == QNN_VERSION


def test_idioms_for_xnnpack_are_undone(small, tmp_path):
    FORMATS["tflite"].write(small[1], networks.description("int8"), tmp_path / "model.tflite")
    written = translate(TfliteFile(tmp_path / "model.tflite"))
    before, after = ([each.kind for each in n.operators] for n in (written, fitted(written)))
    assert before.count("Pad") > 1 and "Pad" not in after and after.count("Reshape") == 1
    assert "HardSwish" in after and "HardSwish" not in before
    assert written.floats and not fitted(written).floats


@needs_qnn
def test_three_means_join_the_first_biases(tmp_path, monkeypatch):
    monkeypatch.setattr(centring, "_gap_error", lambda *_: np.inf)
    large = Preprocessing(96)
    pixels = networks.drawn_pixels(8, preprocessing=large)
    module = networks.with_statistics(networks.around(nn.ReLU), large)
    int8 = quantize(networks.graph_of(module, large), pixels).graph
    description = networks.description("int8", large)
    FORMATS["tflite"].write(int8, description, portable := tmp_path / "model.tflite")

    (file,) = write_compiled(int8, description, CHIP, tmp_path, ["executorch"])

    with simulated([file, portable]) as (folded, written):
        assert folded.cost.estimated_cycles < 0.8 * written.cost.estimated_cycles
        expected = probabilities(int8, pixels)
        assert np.abs(folded.probabilities(pixels) - expected).mean() < 0.1 * expected.std(0).mean()


def test_without_the_extra_or_on_another_platform(tflite, monkeypatch):
    command = "bench", tflite, "--device", "emulated", "--accelerator", "npu"
    monkeypatch.setattr(process.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(process.sys, "platform", "linux")
    monkeypatch.setattr(process, "find_spec", lambda name: None)
    assert_one_line_error(cli(*command), 3, "extra `npu`")
    monkeypatch.setattr(process.platform, "machine", lambda: "aarch64")
    assert_one_line_error(cli(*command), 3, "only for x86-64 Linux")


def test_chips_go_by_part_or_marketing_name():
    for chip in NPU_CHIPS:
        assert chip_named(chip.part.lower()) == chip_named(f"Snapdragon {chip.name}") == chip
    spellings = {"8gen3": "SM8650", "SM8650-AB": "SM8650", "8 plus gen 1": "SM8475"}
    spellings |= {"Snapdragon 888+": "SM8350", "Snapdragon 8 Elite for Galaxy": "SM8750"}
    assert {name: chip_named(name).part for name in spellings} == spellings
    with pytest.raises(InputError, match=r"865 or 870 .* no NPU"):
        chip_named("870")
    with pytest.raises(InputError, match=r"'Tensor G3'.*SM8650 \(8 Gen 3\)"):
        chip_named("Tensor G3")
