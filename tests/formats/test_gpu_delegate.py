"""Every .tflite against LiteRT's own rules for its GPU delegate."""

import pytest
from ai_edge_litert._pywrap_analyzer_wrapper import ModelAnalyzer

from mobileflower.formats.tflite import writer
from mobileflower.graph.graph import Graph
from mobileflower.quantize.pipeline import quantize
from tests import networks

PIXELS = networks.drawn_pixels(4)


def objections(graph, precision, folder):
    path = folder / f"{precision}.tflite"
    writer.write(graph, networks.description(precision), path)
    report = ModelAnalyzer(str(path), True, True)
    found = [line.strip() for line in report.splitlines() if "GPU COMPATIBILITY WARNING" in line]
    assert found or "looks compatible with GPU delegate" in report
    return found


@pytest.mark.parametrize("name", networks.OPERATORS)
def test_the_delegate_takes_every_operator(name, tmp_path):
    graph = networks.graph_of(networks.around(networks.OPERATORS[name]))
    assert not objections(graph, "float16", tmp_path)
    assert not objections(quantize(graph, PIXELS).graph, "int8", tmp_path)


@pytest.mark.parametrize("ending", ["sigmoid", "open"])
def test_the_delegate_takes_every_ending(ending, tmp_path):
    graph = Graph(networks.graph_of(networks.around(networks.OPERATORS["relu"])), ending=ending)
    assert not objections(quantize(graph, PIXELS).graph, "int8", tmp_path)
