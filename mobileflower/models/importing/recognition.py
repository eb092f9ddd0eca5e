"""Telling which architecture a checkpoint is for."""

import re
from pathlib import Path

from torch import nn

from mobileflower.errors import InputError
from mobileflower.models.architectures.catalogue import ARCHITECTURES
from mobileflower.models.importing.checkpoints import Checkpoint
from mobileflower.models.importing.fitting import Mismatch, network_with
from mobileflower.models.importing.signatures import architectures_like, in_head
from mobileflower.models.importing.twins import likeliest

_OWN_NETWORK = "For a network of your own, pass the nn.Module to mobileflower.export in Python."


def recognise(
    checkpoint: Checkpoint, path: Path, arch: str | None, size: int | None
) -> tuple[nn.Module, str]:
    """The network, holding the checkpoint's weights, and its architecture."""
    alike = architectures_like(checkpoint.weights)
    if arch is None:
        candidates = _named(alike, checkpoint.arch or "") or alike
    else:
        # A short name, such as mobilenet_v2, means either library's network.
        candidates = _named(alike, arch) or [arch]
    if not candidates:
        raise InputError(
            f"{path} has keys and shapes of no known timm or torchvision network. Name it with "
            f"--arch timm:NAME or --arch torchvision:NAME. {_OWN_NETWORK}"
        )
    chosen, *others = likeliest(candidates, checkpoint.weights)
    if others:
        raise InputError(
            f"{path} has the keys and shapes of several networks, which give different answers. "
            f"Say which it was trained as: --arch {' or --arch '.join([chosen, *others[:7]])}."
        )
    try:
        return network_with(checkpoint.weights, chosen, size), chosen
    except Mismatch as mismatch:
        advice = _next_step(checkpoint, chosen, alike)
        raise InputError(f"{path} doesn't fit {chosen}: {mismatch}. {advice}") from mismatch


def _named(architectures: list[str], name: str) -> list[str]:
    """Those that a name without a library stands for."""

    def plain(arch: str) -> str:
        return re.sub(r"^\w+:|\..*|_(100|x1_0)\b|_", "", arch)

    if ":" in name or (name in ARCHITECTURES and ARCHITECTURES[name].around):
        return []
    meanings = {name, ARCHITECTURES[name].backbone} if name in ARCHITECTURES else {name}
    return [arch for arch in architectures if plain(arch) in map(plain, meanings)]


def _next_step(checkpoint: Checkpoint, tried: str, alike: list[str]) -> str:
    if not any(map(in_head, checkpoint.weights)):
        return "Give the weights of a whole classifier, or train one with --weights."
    if not alike:
        return f"Check --arch, and --size for a transformer. {_OWN_NETWORK}"
    if tried.partition(".")[0] not in alike:
        return f"It looks like --arch {alike[0]}."
    return f"Its head is a custom one. {_OWN_NETWORK}"
