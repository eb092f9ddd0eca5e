"""Rebuilding a head that isn't the architecture's own: a deeper one, or fastai's.

A state dict records a head's layers, but not the activations between them. A pickled head does.
Otherwise a gap in an `nn.Sequential`'s numbering shows where one may stand.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from mobileflower.models.importing.files.checkpoints import Weights
from mobileflower.models.importing.files.unpickling import Inert
from mobileflower.models.importing.parts import in_natural_order
from mobileflower.models.options import Activation

ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "hardswish": nn.Hardswish,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "none": nn.Identity,
}
_PICKLED = {kind.__name__: kind for kind in (*ACTIVATIONS.values(), nn.ReLU6, nn.Mish, nn.SELU)}
_IDLE = ("Dropout", "Dropout1d", "AlphaDropout", "Flatten", "Sequential", "Identity")


class Mismatch(Exception):
    """The first way in which the weights differ from the network's."""


@dataclass(frozen=True)
class Layer:
    name: str
    tensors: Weights

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensors.get("weight", next(iter(self.tensors.values()))).shape)

    @property
    def mixes(self) -> bool:
        """As opposed to normalising."""
        return len(self.shape) > 1


class GuessedActivation(nn.Module):
    """One that the checkpoint doesn't record, so that others can be tried in its place."""

    def __init__(self, name: Activation) -> None:
        super().__init__()
        self.function = ACTIVATIONS[name]()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.function(features)
        return result


class MaxAndMean(nn.Module):
    """fastai's pooling."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        pools = nn.functional.adaptive_max_pool2d, nn.functional.adaptive_avg_pool2d
        return torch.cat([pool(features, 1) for pool in pools], 1)


def layers_in(head: Weights) -> list[Layer]:
    """In the order that they were saved in, but for safetensors, which sorts them as text."""
    groups: dict[str, Weights] = defaultdict(dict)
    for key, tensor in head.items():
        name, _, kind = key.rpartition(".")
        groups[name][kind] = tensor
    names = sorted(groups, key=in_natural_order) if list(head) == sorted(head) else list(groups)
    layers = [Layer(name, groups[name]) for name in names]
    # A loss's class weights may lie beside the network.
    return [layer for layer in layers if layer.mixes or len(layer.tensors) > 1]


def rebuilt(
    layers: list[Layer], features: int, modules: dict[str, Inert], activation: Activation
) -> nn.Sequential:
    """The `layers` one after another, taking this many `features`."""
    built: list[nn.Module] = []
    for index, layer in enumerate(layers):
        if layer.shape[-1] != features:
            raise Mismatch(f"its {layer.name} takes {layer.shape[-1]} values, not {features}")
        features = layer.shape[0]
        built.append(_filled(layer, modules.get(layer.name, {})))
        if index + 1 < len(layers):
            between = _pickled_between(layer.name, layers[index + 1].name, modules)
            guessed = [GuessedActivation(activation)] * _may_be_activated(layers, index)
            built += guessed if between is None else between
    return nn.Sequential(*built)


def _filled(layer: Layer, pickled: dict[str, float]) -> nn.Module:
    kinds, width, epsilon = set(layer.tensors), layer.shape[0], pickled.get("eps", 1e-5)
    module: nn.Module
    if len(layer.shape) == 2 and kinds <= {"weight", "bias"}:
        module = nn.Linear(layer.shape[1], width, bias="bias" in kinds)
    elif not layer.mixes and kinds == {"weight", "bias", "running_mean", "running_var"}:
        module = nn.BatchNorm1d(width, epsilon)
    elif not layer.mixes and kinds == {"weight", "bias"}:
        module = nn.LayerNorm(width, epsilon)
    else:
        raise Mismatch(f"its {layer.name} is no linear layer, BatchNorm or LayerNorm")
    module.load_state_dict(layer.tensors, strict=False)
    return module


def _pickled_between(first: str, second: str, modules: dict[str, Inert]) -> list[nn.Module] | None:
    """None unless one pickled `nn.Sequential` holds both, since only that fixes the order."""
    holder = first.rpartition(".")[0]
    if not _is_sequential(holder, modules) or second.rpartition(".")[0] != holder:
        return None
    names = list(modules)
    between = []
    for name in names[names.index(first) + 1 : names.index(second)]:
        kind = type(modules[name]).__name__
        if kind in _IDLE:
            continue
        if kind not in _PICKLED:
            raise Mismatch(f"its {name} is a {kind}")
        settings = {key: modules[name].get(key) for key in ("negative_slope", "approximate")}
        between.append(_PICKLED[kind](**{k: v for k, v in settings.items() if v is not None}))
    return between


def _is_sequential(name: str, modules: dict[str, Inert]) -> bool:
    return type(modules.get(name)).__name__ == "Sequential"


def _may_be_activated(layers: list[Layer], index: int) -> bool:
    """Whether this is the first gap since the last linear layer, and another is to come."""
    mixing = [at for at, layer in enumerate(layers) if layer.mixes]
    start = max((at for at in mixing if at <= index), default=None)
    if start is None or index >= mixing[-1]:
        return False
    gaps = [_has_gap(*pair) for pair in pairwise(layers[start : index + 2])]
    return gaps[-1] and not any(gaps[:-1])


def _has_gap(layer: Layer, following: Layer) -> bool:
    (holder, _, number), (next_holder, _, next_number) = (
        each.name.rpartition(".") for each in (layer, following)
    )
    if next_number.isdecimal():
        same = holder == next_holder and number.isdecimal()
        return int(next_number) > (int(number) + 1 if same else 0)
    if "running_mean" in following.tensors:
        # Named layers leave no gaps, but a BatchNorm after a ReLU has seen nothing negative.
        return bool(following.tensors["running_mean"].min() >= 0)
    return following.mixes


def ends_in_sigmoid(last: Layer, modules: dict[str, Inert]) -> bool:
    """Whether a pickled head says so."""
    holder, names = last.name.rpartition(".")[0], list(modules)
    if not _is_sequential(holder, modules) or last.name not in modules:
        return False
    after = (name for name in names[names.index(last.name) :] if name.startswith(holder))
    return any(type(modules[name]).__name__ == "Sigmoid" for name in after)


def use_activation(network: nn.Module, name: Any) -> nn.Module:
    """In place of each guessed one."""
    for layer in network.modules():
        if isinstance(layer, GuessedActivation):
            layer.function = ACTIVATIONS[name]()
    return network
