"""Networks whose answers are known: each output measures how much of one colour a photo has."""

from dataclasses import replace

import torch
from torch import nn

from mobileflower.data.photos.preprocessing import Preprocessing
from mobileflower.formats.description import Description
from mobileflower.formats.registry import FORMATS
from mobileflower.models.classifier import Classifier
from tests.support import CLASSES

_WEIGHTS = {"buttercup": (1, 1, -1), "cornflower": (-0.5, -0.5, 2), "poppy": (2, -2, 0)}
_GROUND = {"buttercup": 1.0, "cornflower": 0.8, "poppy": 0.6}


def write_colour_model(path, labels=CLASSES, ending="softmax", blind_to=(), shape=(32, 32)):
    """A float .tflite. An "open" one turns away the photos that have none of its colours."""
    kinds = [next(kind for kind in CLASSES if kind[:4] == label[:4].lower()) for label in labels]
    colours = nn.Conv2d(3, len(kinds), 1)
    colours.weight.data = torch.tensor([_WEIGHTS[kind] for kind in kinds]).float()[..., None, None]
    colours.bias.data = -torch.tensor([_GROUND[kind] for kind in kinds])
    gains = 2000 * torch.diag(torch.tensor([float(kind not in blind_to) for kind in kinds]))
    gains = torch.cat([gains, gains.sum(0, keepdim=True)]) if ending == "open" else gains
    head = nn.Linear(len(kinds), len(gains))
    head.weight.data, head.bias.data = gains, -4 - (gains.sum(1) == 0).float()
    module = nn.Sequential(colours, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head).eval()
    raw = replace(Preprocessing(shape[0], (0, 0, 0), (1, 1, 1)), width=shape[1])
    graph = Classifier(module, "colours", tuple(labels), raw, ending=ending).graph()
    FORMATS["tflite"].write(
        graph, Description("colours", tuple(labels), raw, "float32", ending), path
    )
    return path
