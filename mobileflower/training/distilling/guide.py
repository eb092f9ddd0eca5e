"""A trained CNN whose feature maps a student imitates, position by position.

A teacher gives one vector for each photo, which is too little to shape random weights from a few
thousand photos. A guide gives a target for every position of every view, at three depths.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

import torch
from torch import nn
from torch.nn import functional

from mobileflower.errors import InputError
from mobileflower.models.architectures.catalogue import (
    build,
    default_preprocessing,
    is_architecture,
)
from mobileflower.models.classifier import Classifier, normalised
from mobileflower.models.loading import load_classifier

_PROBE, _STRIDES = 224, (8, 16, 32)
_WEIGHT = 8


class Guide(nn.Module):
    def __init__(self, name: str, student: Classifier) -> None:
        """`name` is an architecture or a run folder."""
        super().__init__()
        guide = _loaded(name)
        self.network, self.preprocessing = guide.module.requires_grad_(False), guide.preprocessing
        self.layers, widths = _stage_ends(guide)
        self.student_layers, student_widths = _stage_ends(student)
        self.projections = nn.ModuleList(map(nn.Linear, student_widths, widths, strict=False))

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def loss(self, views: torch.Tensor, student_maps: Sequence[torch.Tensor]) -> torch.Tensor:
        with torch.no_grad(), outputs_of(self.layers) as maps:
            self.network(normalised(views, self.preprocessing))
        distances = []
        for project, given, wanted in zip(self.projections, student_maps, maps, strict=True):
            # Standardised, so that a few loud channels aren't all that is learnt.
            wanted = functional.batch_norm(wanted.float(), None, None, training=True, eps=1e-3)
            wanted = functional.interpolate(wanted, given.shape[2:]).movedim(1, -1)
            cosine = functional.cosine_similarity(project(given.movedim(1, -1)), wanted, dim=-1)
            distances.append(1 - cosine.mean())
        return _WEIGHT * torch.stack(distances).sum()


@contextmanager
def outputs_of(layers: Sequence[nn.Module]) -> Iterator[list[torch.Tensor]]:
    """Copies of what the layers give, since the next layer may work in place."""
    outputs: list[torch.Tensor] = []
    with ExitStack() as hooks:
        for layer in layers:
            hook = layer.register_forward_hook(lambda _, __, out: outputs.append(out.clone()))
            hooks.enter_context(hook)
        yield outputs


def _loaded(name: str) -> Classifier:
    if not is_architecture(name):
        return load_classifier(Path(name).expanduser())
    return Classifier(build(name, 2, pretrained=True), name, ("", ""), default_preprocessing(name))


@torch.no_grad()
def _stage_ends(classifier: Classifier) -> tuple[list[nn.Module], list[int]]:
    """For each stride, the last of the outermost layers that give such a map, and its width."""
    found: dict[int, tuple[int, nn.Module, int]] = {}

    def note(depth: int, layer: nn.Module, _: object, output: object) -> None:
        if isinstance(output, torch.Tensor) and output.dim() == 4:
            stride = round(_PROBE / output.shape[2])
            if stride not in found or depth <= found[stride][0]:
                found[stride] = depth, layer, output.shape[1]

    with ExitStack() as hooks:
        for name, layer in classifier.module.named_modules():
            hooks.enter_context(layer.register_forward_hook(partial(note, name.count("."))))
        with suppress(RuntimeError, AssertionError):  # A ViT takes only its own size.
            classifier.module.eval()(torch.zeros(1, 3, _PROBE, _PROBE))
    if not found.keys() >= set(_STRIDES):
        raise InputError(
            f"--guide pairs feature maps at strides 8, 16 and 32, which {classifier.arch} lacks. "
            "Use convolutional networks such as mobilenet_v4_small, or leave it out."
        )
    return [found[stride][1] for stride in _STRIDES], [found[stride][2] for stride in _STRIDES]
