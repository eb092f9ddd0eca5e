import pytest
import torch

from mobileflower.errors import InputError
from mobileflower.graph.execution import run
from mobileflower.graph.storage import load_graph, save_graph
from mobileflower.quantize.pipeline import quantize
from tests import networks

PIXELS = networks.drawn_pixels(8)


@pytest.mark.parametrize("operator", networks.OPERATORS)
def test_a_saved_graph_gives_the_same_scores(operator, tmp_path):
    plain = networks.graph_of(networks.around(networks.OPERATORS[operator]))
    for graph in (plain, quantize(plain, PIXELS).graph):
        save_graph(graph, tmp_path / "graph")
        loaded = load_graph(tmp_path / "graph")
        assert [(n.name, n.shape, n.quantization, n.op.bounds) for n in loaded] == [
            (n.name, n.shape, n.quantization, n.op.bounds) for n in graph
        ]
        torch.testing.assert_close(run(loaded, PIXELS), run(graph, PIXELS), atol=1e-4, rtol=1e-4)


def test_a_cut_graph_is_refused(tmp_path):
    path = tmp_path / "graph"
    save_graph(networks.graph_of(networks.around(torch.nn.ReLU)), path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        load_graph(path)
