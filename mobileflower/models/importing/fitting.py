"""Putting a checkpoint's weights into a network."""

from collections.abc import Iterator

import torch
from torch import nn

from mobileflower.models.architectures.blank import Uninitialised
from mobileflower.models.architectures.catalogue import build
from mobileflower.models.importing.files.checkpoints import Weights
from mobileflower.models.importing.files.unpickling import Inert
from mobileflower.models.importing.heads import Layer, MaxAndMean, Mismatch, layers_in, rebuilt
from mobileflower.models.importing.parts import Parts, children, in_natural_order, stem_key
from mobileflower.models.importing.signatures import in_head
from mobileflower.models.options import Activation


class Altered(Mismatch):
    """The weights fit, but the backbone that was pickled computes something else."""


class _Features(nn.Module):
    """A network up to its pooling, where fastai cuts it."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, photos: torch.Tensor) -> torch.Tensor:
        cut = getattr(self.network, "forward_features", None) or self.network.features
        features: torch.Tensor = cut(photos)  # type: ignore[operator]
        return features


def network_with(
    parts: Parts, modules: dict[str, Inert], arch: str, size: int | None, activation: Activation
) -> nn.Module:
    """`modules` are any that were pickled, and `activation` is for where they don't say."""
    given = layers_in(parts.head)
    mixing = [layer for layer in given if layer.mixes]
    if not mixing:
        raise Mismatch("it has no classifier layer")
    with Uninitialised():
        network = build(arch, max(2, _outputs(mixing)), size=size)
        if parts.grey:
            _make_grey(network)
        own = {k: t for k, t in network.state_dict().items() if "num_batches_tracked" not in k}
        backbone = {key: tensor for key, tensor in own.items() if not in_head(key)}
        _copy(_renamed(parts.backbone, backbone), backbone)
        _check_pickled(network, modules, parts.prefix)
        head = layers_in({key: tensor for key, tensor in own.items() if in_head(key)})
        if {"1.2.running_mean", "1.4.weight"} <= parts.head.keys() and parts.prefix[:2] == "0.":
            return _with_fastai_head(network, given, modules, activation).eval()
        _fit_head(network, head, _in_use(given, parts.prefix), modules, activation)
    return network.eval()


def _outputs(mixing: list[Layer]) -> int:
    """Those of the layer that no other reads."""
    shapes = [layer.shape for layer in mixing]
    unread = [a for a in shapes if not any(b is not a and b[1] == a[0] for b in shapes)]
    return (unread or shapes)[-1][0]


def _make_grey(network: nn.Module) -> None:
    stem = network.get_submodule(stem_key(network.state_dict()).removesuffix(".weight"))
    if not isinstance(stem, nn.Conv2d):
        raise Mismatch("its first layer takes one channel")
    stem.in_channels, stem.weight = 1, nn.Parameter(stem.weight[:, :1].clone())


def _renamed(given: Weights, own: Weights) -> Weights:
    """Each part under the network's name for the part of that layout, taking equals in order."""

    def layout(held: Weights) -> set[tuple[str, torch.Size]]:
        return {(key, tensor.shape) for key, tensor in held.items()}

    theirs, ours = children(given), children(own)
    unclaimed = [name for name in ours if name not in theirs]
    names = {}
    for name in sorted(theirs.keys() - ours.keys(), key=in_natural_order):
        names[name] = next((n for n in unclaimed if layout(ours[n]) == layout(theirs[name])), name)
        unclaimed = [other for other in unclaimed if other != names[name]]
    return {
        f"{names.get(name, name)}.{key}".rstrip("."): tensor
        for name, held in theirs.items()
        for key, tensor in held.items()
    }


def _copy(given: Weights, own: Weights) -> None:
    if extra := sorted(given.keys() - own.keys()):
        raise Mismatch(f"it has {_some(extra)} that the network lacks")
    if missing := sorted(own.keys() - given.keys()):
        raise Mismatch(f"it lacks {_some(missing)}")
    for key, tensor in own.items():
        if given[key].shape != tensor.shape:
            raise Mismatch(f"its {key} is {list(given[key].shape)}, not {list(tensor.shape)}")
        tensor.copy_(given[key])


def _check_pickled(network: nn.Module, modules: dict[str, Inert], prefix: str) -> None:
    """People remove a pooling or change a stride, which only a pickled module shows."""
    for name, layer in network.named_modules():
        pickled = modules.get(prefix + name)
        if pickled is None or in_head(name):
            continue
        own, theirs = type(layer).__name__, type(pickled).__name__
        if isinstance(layer, nn.Conv2d | nn.MaxPool2d | nn.ReLU) and own != theirs:
            raise Altered(f"its {name} is {theirs}, not {own}")
        for setting in ("stride", "dilation"):
            if isinstance(layer, nn.Conv2d) and pickled.get(setting) != getattr(layer, setting):
                raise Altered(f"its {name} has another {setting}")


def _some(keys: list[str]) -> str:
    return keys[0] + (f" and {len(keys) - 1} more tensors" if len(keys) > 1 else "")


def _in_use(layers: list[Layer], prefix: str) -> list[Layer]:
    """A wrapped backbone's own head comes first. A wrapper may leave it in place, but unused."""
    inner = [layer for layer in layers if layer.name.startswith(prefix)]
    outer = [layer for layer in layers if not layer.name.startswith(prefix)]
    if inner and outer and outer[0].shape[-1] != inner[-1].shape[0]:
        inner.pop()
    return inner + outer


def _fit_head(
    network: nn.Module,
    own: list[Layer],
    given: list[Layer],
    modules: dict[str, Inert],
    activation: Activation,
) -> None:
    """As it is, or with its last layer replaced, or replaced whole."""
    if not own:
        raise Mismatch("the network has no head")
    by_name = {layer.name: layer for layer in given}
    # The same names prove the same head, however they were ordered.
    if by_name.keys() == {layer.name for layer in own}:
        given = [by_name[layer.name] for layer in own]
    kept = len(own) - 1
    if len(given) > kept and _layouts(given[:kept]) == _layouts(own[:kept]):
        _copy_layers(given[:kept], own[:kept])
        if _layouts(given[kept:]) == _layouts(own[kept:]):
            _copy_layers(given[kept:], own[kept:])
            return
        place, features, before = own[-1].name, own[-1].shape[1], []
        replaceable = isinstance(network.get_submodule(place), nn.Linear)
        given = given[kept:]
    else:
        place, features, before = own[0].name.partition(".")[0], own[0].shape[-1], [nn.Flatten()]
        replaceable = isinstance(network.get_submodule(place), nn.Sequential)
    if not replaceable:
        raise Mismatch(f"its head doesn't fit in place of the network's {place}")
    head = rebuilt(given, features, modules, activation)
    network.set_submodule(place, nn.Sequential(*before, *head))


def _layouts(layers: list[Layer]) -> list[dict[str, torch.Size]]:
    return [{kind: tensor.shape for kind, tensor in layer.tensors.items()} for layer in layers]


def _copy_layers(given: list[Layer], own: list[Layer]) -> None:
    for theirs, ours in zip(given, own, strict=True):
        _copy(theirs.tensors, ours.tensors)


def _with_fastai_head(
    network: nn.Module, given: list[Layer], modules: dict[str, Inert], activation: Activation
) -> nn.Module:
    if not hasattr(network, "forward_features") and not hasattr(network, "features"):
        raise Mismatch("it has fastai's head, and where fastai cut the network isn't known")
    layers = [layer for layer in given if layer.name.startswith("1.")]
    features = _Features(network)
    channels = next(_convolutions(network)).in_channels
    with torch.no_grad():
        width = features(torch.zeros(1, channels, 96, 96)).shape[1]
    both = layers[0].shape[0] == 2 * width
    head = rebuilt(layers, width * (1 + both), modules, activation)
    return nn.Sequential(
        features, MaxAndMean() if both else nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head
    )


def _convolutions(network: nn.Module) -> Iterator[nn.Conv2d]:
    return (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
