"""Each method lowers the error on a network that has the fault it is for."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mobileflower.graph import ops
from mobileflower.graph.execution import run
from mobileflower.models.classifier import Classifier
from mobileflower.quantize.pipeline import Effort, finish, prepare, quantize
from mobileflower.quantize.recovery.escalation import escalate
from mobileflower.quantize.recovery.reconstruction import reconstruct
from mobileflower.quantize.synthesis import synthesise
from mobileflower.quantize.weights.rounding import round_weights
from tests import networks
from tests.networks import unit

CALIBRATION, UNSEEN = networks.drawn_pixels(64), networks.drawn_pixels(32, 100)


def error(graph, quantized):
    return (run(quantized, UNSEEN) - run(graph, UNSEEN)).square().mean().sqrt().item()


def with_loud_channel(activation, loudness):
    """Block 1.1 has one channel far louder than the rest, which the next layer scales back."""
    blocks = [unit(8, 16), unit(16, 16, activation=activation), unit(16, 16, 3, groups=16)]
    module = networks.around(lambda: nn.Sequential(*blocks, unit(16, 16)))
    with torch.no_grad():
        blocks[1][1].weight[0] *= loudness
        blocks[1][1].bias[0] *= loudness
        blocks[2][0].weight[0] /= loudness
    return networks.graph_of(module)


def test_equalising_makes_a_loud_relu_channel_harmless():
    even, loud = with_loud_channel(nn.ReLU, 1), with_loud_channel(nn.ReLU, 50)
    assert error(loud, quantize(loud, CALIBRATION).graph) < 2 * error(
        even, quantize(even, CALIBRATION).graph
    )


@pytest.mark.parametrize("activation", [nn.SiLU, nn.Hardswish])
def test_a_loud_gated_channel_is_blamed_and_then_split(activation):
    graph = with_loud_channel(activation, 100)
    plain = finish(prepare(graph, CALIBRATION, Effort(payback=np.inf)))
    assert max(plain.layer_errors, key=plain.layer_errors.get).startswith("1.1.")

    # A split that removes most of the error is made whatever the budget.
    split = finish(prepare(graph, CALIBRATION, Effort(budget=0)))
    assert [node.name for node in split.graph if node.name.endswith("/gate")] == ["1.1.0/gate"]
    assert error(graph, split.graph) < 0.6 * error(graph, plain.graph)


def test_a_split_that_is_not_decisive_keeps_to_the_budget(monkeypatch):
    monkeypatch.setattr("mobileflower.quantize.ranges.gate_splitting._DECISIVE", 0)
    graph = with_loud_channel(nn.SiLU, 100)
    added = [
        len(prepare(graph, CALIBRATION, Effort(budget=b)).graph) - len(graph) for b in (0, 0.5)
    ]
    assert added == [0, 1]


def test_rounding_in_pieces_is_about_as_good_as_whole(monkeypatch):
    graph = networks.graph_of(
        networks.around(lambda: nn.Sequential(unit(8, 16, 3), unit(16, 16, 3, groups=2)))
    )
    whole = error(graph, quantize(graph, CALIBRATION).graph)
    monkeypatch.setattr("mobileflower.quantize.weights.fitting._WIDEST_PIECE", 20)
    assert whole != error(graph, quantize(graph, CALIBRATION).graph) < 1.5 * whole


def test_a_gate_is_left_whole_where_splitting_would_not_pay():
    graph = with_loud_channel(nn.SiLU, 1)
    assert len(finish(prepare(graph, CALIBRATION, Effort(budget=0.5))).graph) == len(graph)


@given(st.integers(0, 999), st.sampled_from([1, 5]), st.sampled_from([9, 150]))
def test_rounding_with_feedback_beats_rounding_to_nearest(seed, groups, fan_in):
    torch.manual_seed(seed)
    inputs = torch.randn(groups, 2000, 3) @ torch.randn(groups, 3, fan_in)
    inputs += 0.1 * torch.randn_like(inputs)
    weight = torch.rand(groups, 32, fan_in) * 254 - 127
    rounded = round_weights(weight, inputs.mT @ inputs / 2000, 2000)
    assert torch.equal(rounded, rounded.round()) and rounded.abs().max() <= 127
    ours, nearest = ((inputs @ (w - weight).mT).square().mean() for w in (rounded, weight.round()))
    assert ours < 0.6 * nearest


def test_reconstruction_mends_spoiled_biases():
    graph = with_loud_channel(nn.ReLU, 1)
    prepared = prepare(graph, CALIBRATION)
    spoiled = finish(prepared)
    node = spoiled.graph["1.2.0"]
    node.op.bias.add_(0.4 * node.quantization.scale * 3)
    rebuilt, blocks = reconstruct(prepared, spoiled)
    assert blocks
    assert error(graph, rebuilt) < 0.9 * error(graph, spoiled.graph)


def test_escalation_keeps_only_the_guilty_layers_in_float():
    # No scale can help here: the signal rides on a large offset that is then taken away.
    blocks = [unit(8, 16), nn.Conv2d(16, 16, 1), nn.ReLU(), *(unit(16, 16) for _ in range(4))]
    nn.init.constant_(blocks[1].bias, 300)
    graph = networks.graph_of(networks.around(lambda: nn.Sequential(*blocks)))
    better = escalate(graph, CALIBRATION, networks.drawn_pixels(48, 200), max_drop=1)
    in_float = [n.name for n in better.graph if isinstance(n.op, ops.Conv) and not n.op.integer]
    assert in_float == ["1.1", "1.3.0"]
    assert "Kept 1.1, 1.3.0 in float" in better.steps[-1]
    assert error(graph, better.graph) < 0.2 * error(graph, quantize(graph, CALIBRATION).graph)


def test_synthetic_images_calibrate_about_as_well_as_photos(tiny_module):
    preprocessing = networks.Preprocessing(32)
    images = synthesise(Classifier(tiny_module, "tiny", tuple("abc"), preprocessing), steps=60)
    graph = networks.graph_of(tiny_module, preprocessing)
    unseen = networks.drawn_pixels(60, 0, preprocessing)
    noise = np.random.default_rng(0).integers(118, 138, images.shape, dtype=np.uint8)
    exact = run(graph, unseen).softmax(1)
    ours, on_noise = (
        (run(quantize(graph, pixels).graph, unseen).softmax(1) - exact).abs().mean()
        for pixels in (images, noise)
    )
    assert ours < 0.01 and ours < on_noise / 4
