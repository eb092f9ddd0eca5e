import pytest
import timm
import torch
import torchvision
from torch import nn

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.errors import InputError
from mobileflower.graph import ops
from mobileflower.graph.execution import run
from mobileflower.graph.importers.pytorch.capture import UnsupportedOperator, capture
from mobileflower.graph.importers.pytorch.lowering import RULES
from tests import networks
from tests.networks import Apply

FAMILIES = [
    "torchvision:shufflenet_v2_x0_5",
    "torchvision:mobilenet_v2",
    "torchvision:mobilenet_v3_small",
    "torchvision:efficientnet_b0",
    "torchvision:resnet18",
    "torchvision:regnet_y_400mf",
    "timm:mobilenetv2_050",
    "timm:mobilenetv3_small_050",
    "timm:mobilenetv4_conv_small_050",
    "timm:tf_efficientnet_b0",
    "timm:tf_efficientnet_lite0",
    "timm:resnet10t",
    "timm:regnetx_002",
]


@pytest.mark.parametrize("name", FAMILIES)
def test_published_networks_keep_their_answers(name):
    library, arch = name.split(":")
    torch.manual_seed(0)
    make = timm.create_model if library == "timm" else torchvision.models.get_model
    preprocessing = Preprocessing(64)
    module = networks.with_statistics(make(arch, num_classes=6), preprocessing)
    pixels = networks.drawn_pixels(2, 500, preprocessing)
    graph = networks.graph_of(module, preprocessing)
    expected = torch.tensor(networks.probabilities_of(module, pixels, preprocessing))
    assert torch.allclose(run(graph, pixels).softmax(1), expected, atol=2e-3)
    assert not any(isinstance(node.op, ops.Select | ops.Clamp) for node in graph)
    convolutions = sum(
        isinstance(m, nn.Conv2d | nn.Linear | nn.AvgPool2d) for m in module.modules()
    )
    # ShuffleNet's slices cut convolutions into pieces.
    convolutions += 33 if "shufflenet" in name else 0
    assert sum(isinstance(node.op, ops.Conv) for node in graph) == convolutions


def _doubled_through_a_view(x):
    x[:, :4].mul_(5)
    return x


@pytest.mark.parametrize(
    ("layer", "named"),
    [
        (nn.GELU, "Layer 1 uses gelu"),
        (lambda: nn.Sequential(nn.ReLU(), nn.GroupNorm(2, 8)), "Layer 1.1 uses group_norm"),
        (lambda: Apply(lambda x: x.transpose(2, 3).relu()), "positions were rearranged"),
        (lambda: Apply(lambda x: x if x[0, 0, 0, 0].item() > 0 else x * 2), "Layer 1 uses local_s"),
        (lambda: nn.ConvTranspose2d(8, 8, 2, 2), "Layer 1 uses convolution that isn't"),
        (lambda: nn.AvgPool2d(3, 1, 1, count_include_pad=False), "windows differ"),
        (lambda: Apply(_doubled_through_a_view), "in place through a view"),
        (lambda: Apply(lambda x: (x[:, :4].clamp_(-99, 99), x)[1]), "in place through a view"),
        (lambda: Apply(lambda x: x.int().float()), "in a way that the graph doesn't reproduce"),
    ],
)
def test_other_operators_are_refused_by_name_and_layer(layer, named):
    with pytest.raises(UnsupportedOperator, match=named):
        capture(networks.around(layer), networks.PREPROCESSING)


def test_a_feature_extractor_is_refused():
    with pytest.raises(InputError, match="one score for each class"):
        capture(nn.Conv2d(3, 4, 3), networks.PREPROCESSING)


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        (nn.Softmax(1), "softmax"),
        (nn.LogSoftmax(1), "softmax"),
        (Apply(lambda x: x.softmax(1).log()), "softmax"),
        (nn.Sigmoid(), "sigmoid"),
    ],
)
def test_a_networks_own_ending_is_not_applied_twice(last, ending):
    module, pixels = networks.around(nn.ReLU), networks.drawn_pixels(3)
    graph = networks.graph_of(nn.Sequential(module, last))
    assert graph.ending == ending
    torch.testing.assert_close(
        run(graph, pixels), run(networks.graph_of(module, ending=ending), pixels)
    )


def test_a_softmax_before_the_end_is_refused():
    module = nn.Sequential(networks.around(nn.ReLU), nn.Softmax(1), nn.Linear(6, 6))
    with pytest.raises(UnsupportedOperator, match="Layer 1 uses softmax before the end"):
        capture(module, networks.PREPROCESSING)


@pytest.mark.parametrize("bounds", [(0, 1), (-1, 1), (-1, 3), (0, 500)])
def test_a_clamp_keeps_bounds_that_equal_its_defaults(bounds):
    graph = capture(networks.around(lambda: nn.Hardtanh(*bounds)), networks.PREPROCESSING)
    assert [node.op.bounds for node in graph if isinstance(node.op, ops.Clamp)] == [bounds]


def test_a_wrong_rule_is_caught_where_no_photo_would_show_it(monkeypatch):
    monkeypatch.setitem(RULES, "hardtanh", lambda build, out, x, *_: RULES["relu"](build, out, x))
    with pytest.raises(UnsupportedOperator, match="hardtanh in a way that"):
        capture(networks.around(lambda: nn.Hardtanh(0, 500)), networks.PREPROCESSING)
