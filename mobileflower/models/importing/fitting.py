"""Putting a checkpoint's weights into a network."""

import torch
from torch import nn

from mobileflower.errors import InputError
from mobileflower.models.architectures.blank import Uninitialised
from mobileflower.models.architectures.catalogue import build
from mobileflower.models.importing.checkpoints import Weights
from mobileflower.models.importing.signatures import in_head


class Mismatch(Exception):
    """The first way in which the weights differ from the network's."""


def class_count(weights: Weights) -> int:
    """The outputs of the head's last layer: the one that no other layer of the head reads."""
    layers = [weights[key].shape for key in sorted(weights) if in_head(key)]
    layers = [shape for shape in layers if len(shape) > 1]
    if not layers:
        raise Mismatch("it has no classifier layer")
    unread = [a for a in layers if not any(b is not a and b[1] == a[0] for b in layers)]
    outputs = (unread or layers)[-1][0]
    if outputs < 2:
        raise InputError(
            "The checkpoint has one output, whose softmax is always 1. Train it with an output "
            "for each class."
        )
    return outputs


def network_with(weights: Weights, arch: str, size: int | None) -> nn.Module:
    with Uninitialised():
        module = build(arch, class_count(weights), size=size)
    if hasattr(module, "transform_input"):
        # torchvision turns this on along with Inception's pretrained weights, and doesn't save it.
        vars(module)["transform_input"] = True
    own = {k: t for k, t in module.state_dict().items() if not k.endswith("num_batches_tracked")}
    given = _with_head_renamed(
        {k: t for k, t in weights.items() if not k.endswith("num_batches_tracked")}, own
    )
    if extra := sorted(given.keys() - own.keys()):
        raise Mismatch(f"it has {_some(extra)} that the network lacks")
    if missing := sorted(own.keys() - given.keys()):
        raise Mismatch(f"it lacks {_some(missing)}")
    for key, tensor in own.items():
        if given[key].shape != tensor.shape:
            raise Mismatch(f"its {key} is {list(given[key].shape)}, not {list(tensor.shape)}")
    with torch.no_grad():
        for key, tensor in own.items():
            tensor.copy_(given[key])
    return module


def _with_head_renamed(given: Weights, own: Weights) -> Weights:
    """People put dropout before the head, or take it away, which renames its one layer."""
    theirs, ours = sorted(given.keys() - own.keys()), sorted(own.keys() - given.keys())
    kinds = [[key.rpartition(".")[2] for key in keys] for keys in (theirs, ours)]
    if kinds != [["bias", "weight"]] * 2 or not all(map(in_head, theirs + ours)):
        return given
    renamed = dict(zip(theirs, ours, strict=True))
    return {renamed.get(key, key): tensor for key, tensor in given.items()}


def _some(keys: list[str]) -> str:
    return keys[0] + (f" and {len(keys) - 1} more tensors" if len(keys) > 1 else "")
