"""Every operator on ExecuTorch and ONNX Runtime, against PyTorch and against the .tflite."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import mobileflower
from mobileflower.errors import InputError
from mobileflower.formats.registry import FORMATS, open_exported
from mobileflower.quantize.pipeline import finish, prepare, quantize
from tests import networks, support

CALIBRATION, UNSEEN = networks.drawn_pixels(24), networks.drawn_pixels(12, 100)
TARGETS = ("executorch", "onnx")
BODIES = {
    **networks.OPERATORS,
    "long concatenation": lambda: networks.Apply(
        lambda x, *units: torch.cat([unit(x) for unit in units], 1),
        *(networks.unit(8, width) for width in range(1, 9)),
    ),
    "sparse max pool": lambda: nn.MaxPool2d(2, 3),
    "one-pixel max pool": lambda: nn.MaxPool2d(1, 2),
}


def saved(graph, target, folder, precision="int8", **facts):
    path = folder / f"{precision}{FORMATS[target].suffix}"
    description = replace(networks.description(precision), **facts)
    FORMATS[target].write(graph, description, path)
    return path


def gap(path, expected):
    """The mean difference, as a share of how much the probabilities differ between photos."""
    given = open_exported(path).probabilities(UNSEEN)
    return np.abs(given - expected).mean() / expected.std(0).mean()


@pytest.fixture(scope="module")
def int8_graph():
    module = networks.around(networks.OPERATORS["silu"])
    return quantize(networks.graph_of(module), CALIBRATION).graph


@pytest.mark.parametrize("name", BODIES)
def test_operator_gives_the_same_answers_in_every_format(name, tmp_path):
    module = networks.around(BODIES[name])
    graph, expected = networks.graph_of(module), networks.probabilities_of(module, UNSEEN)
    quantized = quantize(graph, CALIBRATION).graph
    on_litert = open_exported(saved(quantized, "tflite", tmp_path)).probabilities(UNSEEN)
    for target in TARGETS:
        assert gap(saved(graph, target, tmp_path, "float32"), expected) < 1e-3, target
        assert gap(saved(quantized, target, tmp_path), expected) < 0.2, target
        assert gap(tmp_path / f"int8{FORMATS[target].suffix}", on_litert) < 0.1, target


@pytest.mark.parametrize("target", TARGETS)
def test_half_precision_and_layers_kept_in_float(target, tmp_path):
    body = lambda: nn.Sequential(  # noqa: E731
        networks.unit(8, 8, 3, groups=8),
        networks.unit(8, 8, 3, groups=2),
        networks.excitation(nn.Sigmoid()),
    )
    module = networks.around(body)
    graph, expected = networks.graph_of(module), networks.probabilities_of(module, UNSEEN)
    assert 1e-4 < gap(saved(graph, target, tmp_path, "float16"), expected) < 0.03
    prepared = prepare(graph, CALIBRATION)
    middle = [node.name for node in prepared.graph if node.layer.startswith("1")]
    assert gap(saved(finish(prepared, middle).graph, target, tmp_path), expected) < 0.15


@pytest.mark.parametrize("target", TARGETS)
def test_labels_and_preprocessing_travel_in_the_same_bytes(target, int8_graph, tmp_path):
    labels = ('say "inf,"', "back\\slash", "œillet", "菊", "🌼", "</b>")
    content = saved(int8_graph, target, tmp_path, labels=labels).read_bytes()
    path = saved(int8_graph, target, tmp_path, labels=labels)
    model = open_exported(path)
    assert (model.labels, model.preprocessing) == (labels, networks.PREPROCESSING)
    assert model.structure().operators > 4
    assert path.read_bytes() == content


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("share", [0, 0.001, 0.3, 0.9])
def test_a_truncated_file_is_refused_quietly(target, share, int8_graph, tmp_path, capfd):
    path = saved(int8_graph, target, tmp_path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="cut short"):
        open_exported(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("target", TARGETS)
def test_strided_pixels_and_other_thread_counts_change_nothing(target, int8_graph, tmp_path):
    path = saved(int8_graph, target, tmp_path)
    first = open_exported(path, threads=1)
    expected = first.probabilities(UNSEEN)
    planar = np.ascontiguousarray(UNSEEN.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(open_exported(path, threads=3).probabilities(planar), expected)
    np.testing.assert_array_equal(first.probabilities(UNSEEN), expected)


def test_one_export_gives_three_files_that_agree(tiny_module, photo_folder, tmp_path):
    report = mobileflower.export(
        tiny_module, targets=list(FORMATS), calibration=photo_folder, size=32, out=tmp_path
    )
    assert [file.file for file in report.files] == ["model.tflite", "model.pte", "model.onnx"]
    assert report.agreement == 100
    for file in report.files[1:]:
        photos = [photo_folder / name / "0.jpg" for name in support.CLASSES]
        answers = mobileflower.predict(tmp_path / file.file, photos)
        assert tuple(answer.top[0].label for answer in answers) == support.CLASSES
