"""Small networks that exercise one operator, or one family's blocks, and ways to run them."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.formats.description import Description
from mobileflower.graph.importers.pytorch.capture import capture
from mobileflower.graph.passes.pipeline import simplify
from mobileflower.models.classifier import normalised
from tests.support import draw_flower

CLASSES = 6
PREPROCESSING = Preprocessing(24)


class Apply(nn.Module):
    """`function(x, *layers)` as a module."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def unit(inputs, outputs, kernel=1, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


def shuffled(x, groups=2):
    count, _, height, width = x.shape
    return x.view(count, groups, -1, height, width).transpose(1, 2).reshape(x.shape)


def shuffle_unit(channels):
    half = channels // 2
    branch = nn.Sequential(unit(half, half), unit(half, half, 3, groups=half), unit(half, half))
    return Apply(lambda x, f: shuffled(torch.cat([x[:, :half], f(x.chunk(2, 1)[1])], 1)), branch)


def excitation(gate):
    layers = nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 4, 1), nn.ReLU(), nn.Conv2d(4, 8, 1), gate
    return Apply(lambda x, f: f(x) * x, nn.Sequential(*layers))


def _spatial_attention(x, conv):
    return x * conv(torch.cat([x.mean(1, True), x.max(1, True).values], 1)).sigmoid()


def _channel_attention(x, mix):
    pooled = mix(x.mean((2, 3))) + mix(functional.adaptive_max_pool2d(x, 1).flatten(1))
    return x * pooled.sigmoid()[:, :, None, None].expand_as(x)


OPERATORS = {
    "convolution": lambda: nn.Conv2d(8, 8, 3, padding=1),
    "strided": lambda: nn.Conv2d(8, 8, 3, 2, 1),
    "uneven kernel": lambda: nn.Conv2d(8, 8, (1, 3), (2, 1), (0, 1)),
    "dilated": lambda: nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8),
    "depthwise": lambda: nn.Conv2d(8, 8, 5, 2, 2, groups=8),
    "depth multiplier": lambda: nn.Conv2d(8, 16, 3, groups=8),
    "grouped": lambda: nn.Conv2d(8, 12, 3, padding=1, groups=2),
    "tensorflow padding": lambda: nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(8, 8, 3, 2)),
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "hardtanh": nn.Hardtanh,
    "unit hardtanh": lambda: nn.Hardtanh(0, 1),
    "sigmoid": nn.Sigmoid,
    "hard sigmoid": nn.Hardsigmoid,
    "silu": nn.SiLU,
    "hard swish": nn.Hardswish,
    "written hard swish": lambda: Apply(lambda x: x * functional.relu6(x + 3) / 6),
    "lone batch norm": lambda: nn.Sequential(nn.SiLU(), nn.BatchNorm2d(8), nn.ReLU()),
    "lone relu": lambda: Apply(lambda x: x + x.relu()),
    "add": lambda: Apply(lambda x, f: (x + f(x)).relu(), unit(8, 8, 3, activation=nn.Identity)),
    "subtract": lambda: Apply(lambda x, f: x - f(x), unit(8, 8)),
    "max pool": lambda: nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
    "signed max pool": lambda: nn.MaxPool2d(3, 2, 1),
    "overhanging max pool": lambda: nn.MaxPool2d(3, 2, ceil_mode=True),
    "average pool": lambda: nn.AvgPool2d(3, 2, 1),
    "flatten": lambda: nn.Sequential(
        nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(72, 8), nn.Unflatten(1, (8, 1, 1))
    ),
    "concatenate unlike": lambda: Apply(
        lambda x, f: torch.cat([x, f(x), x.sigmoid()], 1), unit(8, 4)
    ),
    "slice": lambda: Apply(lambda x: x[:, 2:7].sigmoid()),
    "shuffle": lambda: nn.Sequential(nn.ReLU(), *(shuffle_unit(8) for _ in range(3))),
    "squeeze and excite": lambda: excitation(nn.Sigmoid()),
    "hard squeeze and excite": lambda: excitation(nn.Hardsigmoid()),
    "channel attention": lambda: Apply(_channel_attention, nn.Linear(8, 8)),
    "spatial attention": lambda: Apply(_spatial_attention, nn.Conv2d(2, 1, 7, padding=3)),
}


def drawn_pixels(count, first_seed=0, preprocessing=PREPROCESSING):
    return np.stack([preprocessing.fit(draw_flower(n % 3, first_seed + n)) for n in range(count)])


def around(make_body, seed=0):
    """A stem of 8 channels, the body, and a head, with real BatchNorm statistics."""
    torch.manual_seed(seed)
    stem = unit(3, 8, 3, 2, activation=nn.Identity)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LazyBatchNorm1d(), nn.LazyLinear(CLASSES)
    return with_statistics(nn.Sequential(stem, make_body(), *head))


def with_statistics(module, preprocessing=PREPROCESSING):
    inputs = normalised(torch.tensor(drawn_pixels(12, 500, preprocessing)), preprocessing)
    with torch.no_grad():
        module.train()(inputs[:2])
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.momentum = 1.0
                layer.weight.uniform_(0.5, 1.5)
                layer.bias.uniform_(-0.5, 0.5)
        module(inputs)
    return module.eval()


def graph_of(module, preprocessing=PREPROCESSING, ending="softmax"):
    return simplify(capture(module, preprocessing, ending))


def probabilities_of(module, pixels, preprocessing=PREPROCESSING):
    with torch.no_grad():
        return module(normalised(torch.tensor(pixels), preprocessing)).softmax(1).numpy()


def description(precision, preprocessing=PREPROCESSING):
    return Description("test", tuple("abcdef"), preprocessing, precision)
