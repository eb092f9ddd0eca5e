"""Each rewrite keeps the float result, on networks of randomly chosen blocks."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mobileflower.graph import ops
from mobileflower.graph.execution import run
from mobileflower.graph.importers.pytorch.capture import capture
from mobileflower.graph.passes.pipeline import PASSES
from mobileflower.quantize.activations import activations_by_output
from mobileflower.quantize.observing import observe
from mobileflower.quantize.ranges.equalising import equalise
from mobileflower.quantize.ranges.gate_splitting import split_gates
from mobileflower.quantize.ranges.placing import separate_unlike_inputs
from tests import networks
from tests.networks import Apply, excitation, shuffle_unit, shuffled, unit

PIXELS = networks.drawn_pixels(4)
BLOCKS = [
    *(lambda a=a: unit(8, 8, activation=a) for a in (nn.ReLU, nn.ReLU6, nn.SiLU, nn.Hardswish)),
    lambda: unit(8, 8, 3, groups=8, activation=nn.ReLU6),
    lambda: unit(8, 8, 3, groups=2),
    lambda: nn.BatchNorm2d(8),
    lambda: nn.Sequential(nn.SiLU(), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3, padding=1)),
    lambda: nn.MaxPool2d(3, 1, 1),
    lambda: shuffle_unit(8),
    lambda: Apply(lambda x: shuffled(x, 4)),
    lambda: Apply(lambda x, f: x + f(shuffled(x)), unit(8, 8, activation=nn.Identity)),
    # The convolution has two readers, so neither the scale nor the clamp may fold into it.
    lambda: Apply(lambda x, f, g: g(y := f(x)) + y.relu(), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)),
    lambda: Apply(lambda x, f: f(f(x).relu() * 2), nn.Conv2d(8, 8, 1)),
    lambda: excitation(nn.Hardsigmoid()),
    networks.OPERATORS["spatial attention"],
    networks.OPERATORS["channel attention"],
]
modules = st.builds(
    lambda blocks, seed: networks.around(lambda: nn.Sequential(*(b() for b in blocks)), seed),
    st.lists(st.sampled_from(BLOCKS), min_size=2, max_size=7),
    st.integers(0, 999),
)


def assert_same_answers(graph, module, rewrite):
    expected = torch.tensor(networks.probabilities_of(module, PIXELS))
    assert torch.allclose(run(graph, PIXELS).softmax(1), expected, atol=1e-3), rewrite


@given(modules)
def test_every_pass_keeps_the_float_result(module):
    graph = capture(module, networks.PREPROCESSING)
    for rewrite in (*PASSES, separate_unlike_inputs):
        graph = rewrite(graph)
        assert_same_answers(graph, module, rewrite.__name__)
    assert not any(isinstance(node.op, ops.Select) or len(node.inputs) > 4 for node in graph)


@given(modules)
def test_splitting_gates_and_equalising_keep_the_float_result(module):
    graph = networks.graph_of(module)
    gated = [
        found.source.name
        for found in activations_by_output(graph).values()
        if isinstance(found.source.op, ops.Conv)
        and found.source.op.bounds == ops.UNBOUNDED
        and not isinstance(found.output.op, ops.Sigmoid)
    ]
    graph, seen = split_gates(graph, observe(graph, PIXELS, 4), gated)
    assert_same_answers(graph, module, "split_gates")
    assert_same_answers(equalise(graph, seen)[0], module, "equalise")


def test_a_shuffle_unit_takes_one_slice_from_each_source():
    units = 3
    body = [nn.ReLU(), unit(8, 32), *(shuffle_unit(32) for _ in range(units))]
    graph = networks.graph_of(networks.around(lambda: nn.Sequential(*body, unit(32, 8))))
    for node in graph:
        if isinstance(node.op, ops.Slice):
            assert isinstance(graph[node.inputs[0]].op, ops.Conv)
    assert sum(isinstance(node.op, ops.Slice) for node in graph) <= sum(range(units + 2))
